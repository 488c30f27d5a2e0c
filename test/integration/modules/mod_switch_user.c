/* Serves each request as another user, in the way of mod_ruid2: a child keeps the capability to
 * change its user, and turns it on, in its own thread only, for the moment of each change. */
#include <httpd.h>

#include <apr_strings.h>
#include <http_config.h>
#include <http_protocol.h>
#include <linux/capability.h>
#include <mpm_common.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef OTHER_USER
#define OTHER_USER 54321
#endif

static uid_t usual_user;

static void set_effective(unsigned effective)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2] = {{effective, CAP_TO_MASK(CAP_SETUID), 0}};
    if (syscall(SYS_capset, &header, sets) != 0) {
        abort();
    }
}

static void become(uid_t user)
{
    set_effective(CAP_TO_MASK(CAP_SETUID));
    if (setuid(user) != 0) {
        abort();
    }
    set_effective(0);
}

static int keep_capabilities(apr_pool_t *pool, server_rec *server)
{
    (void)pool;
    (void)server;
    return prctl(PR_SET_KEEPCAPS, 1) == 0 ? OK : errno;
}

static apr_status_t switch_back(void *unused)
{
    (void)unused;
    become(usual_user);
    return APR_SUCCESS;
}

static int switch_user(request_rec *r)
{
    usual_user = getuid();
    become(OTHER_USER);
    apr_pool_cleanup_register(r->pool, NULL, switch_back, apr_pool_cleanup_null);
    apr_table_setn(r->err_headers_out, "X-User", apr_itoa(r->pool, (int)getuid()));
    return DECLINED;
}

static void register_hooks(apr_pool_t *pool)
{
    (void)pool;
    ap_hook_drop_privileges(keep_capabilities, NULL, NULL, APR_HOOK_FIRST);
    ap_hook_post_read_request(switch_user, NULL, NULL, APR_HOOK_MIDDLE);
}

AP_DECLARE_MODULE(switch_user) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};
