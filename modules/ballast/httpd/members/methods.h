/* The methods that `lbmethod=` can name: ours, plug-ins, and those written for mod_proxy_balancer.
 */
#ifndef BALLAST_HTTPD_METHODS_H
#define BALLAST_HTTPD_METHODS_H

#include "httpd/runtime.h"

/* Offers every method to mod_proxy's parser. Run in pre_config, after all modules have registered
 * theirs. Returns an error message or NULL. */
const char *ballast_methods_register(apr_pool_t *pool);

/* Adds the foreign methods, once the configuration has been read. */
void ballast_methods_complete(apr_pool_t *pool);

/* NULL if there is none. */
const ballast_lbmethod_t *ballast_method_named(const char *name);

/* The method in force, given the view's settings of this moment. */
const ballast_lbmethod_t *ballast_view_method(const ballast_view_t *view,
                                              const ballast_balancer_settings_t *settings);

/* Sorted; ends with NULL. */
const char *const *ballast_method_names(apr_pool_t *pool);

/* The method as mod_proxy knows it, for mod_status. */
proxy_balancer_method *ballast_method_provider(const ballast_lbmethod_t *method);

/* Must precede a choice for this request, and tells a foreign method's adapter what it is about. */
void ballast_method_prepare(request_rec *r, const ballast_view_t *view,
                            const ballast_lbmethod_t *method);

/* Lets a foreign method account for a request that followed its route. Hold a lease on the member.
 */
void ballast_method_note_sticky(request_rec *r, ballast_member_t *member);

#endif
