/* mod_proxy's own declarations. Include this instead of mod_proxy.h.
 *
 * This folder holds what mod_ballast assumes about mod_proxy beyond its documented hooks. The rest
 * needs higher layers: members/ keeps the workers that mod_proxy_hcheck walks, and
 * transport/async_http.c fills in a connection's record. */
#ifndef BALLAST_MOD_PROXY_BASE_H
#define BALLAST_MOD_PROXY_BASE_H

#include <mod_proxy.h>
#include <stdbool.h>

/* configure tests for what older releases lack, since distributions backport. */
#ifndef HAVE_PROXY_NAME_EX
#define name_ex name
#undef PROXY_WORKER_EXT_NAME_SIZE
#define PROXY_WORKER_EXT_NAME_SIZE PROXY_WORKER_MAX_NAME_SIZE
#endif

/* NULL before 2.4.62, and declared in no installed header. */
int ap_proxy_canon_url(request_rec *r);

/* Weak, so that the module loads without mod_proxy and can say what is missing. */
#pragma weak proxy_module
#pragma weak proxy_hcmethods
#pragma weak proxy_hook_canon_handler
#pragma weak proxy_hook_pre_request
#pragma weak proxy_hook_scheme_handler
#pragma weak proxy_run_canon_handler
#pragma weak proxy_run_scheme_handler
#pragma weak ap_proxy_acquire_connection
#pragma weak ap_proxy_backend_broke
#pragma weak ap_proxy_buckets_lifetime_transform
#pragma weak ap_proxy_canon_netloc
#pragma weak ap_proxy_canon_url
#pragma weak ap_proxy_check_connection
#pragma weak ap_proxy_define_balancer
#pragma weak ap_proxy_define_worker_ex
#pragma weak ap_proxy_determine_address
#pragma weak ap_proxy_get_balancer
#pragma weak ap_proxy_initialize_worker
#pragma weak ap_proxy_location_reverse_map
#pragma weak ap_proxy_port_of_scheme
#pragma weak ap_proxy_release_connection
#pragma weak ap_proxy_share_worker
#pragma weak ap_proxy_should_override
#pragma weak ap_proxy_show_hcmethod
#pragma weak ap_proxy_worker_name

APLOG_USE_MODULE(ballast);

#endif
