#include "httpd/members/validate.h"

#include "httpd/members/methods.h"

const char *const *ballast_check_methods(apr_pool_t *pool)
{
    if (!ballast.has_hcheck) {
        return NULL;
    }
    apr_array_header_t *names = apr_array_make(pool, 16, sizeof(char *));
    for (const proxy_hcmethods_t *method = proxy_hcmethods; method->name; method++) {
        if (method->implemented) {
            APR_ARRAY_PUSH(names, const char *) = method->name;
        }
    }
    APR_ARRAY_PUSH(names, const char *) = NULL;
    return (const char *const *)names->elts;
}

static ballast_problem_t *one_of(apr_pool_t *pool, const ballast_field_t *field, const char *value,
                                 const char *const *names)
{
    const char *list = NULL;
    for (; *names; names++) {
        if (strcmp(*names, value) == 0) {
            return NULL;
        }
        list = list ? apr_pstrcat(pool, list, ", ", *names, NULL) : *names;
    }
    return ballast_problem(pool, BALLAST_INVALID, field->name, "%s must be one of %s, not \"%s\".",
                           field->name, list, value);
}

/* mod_proxy_hcheck looks in the request's virtual host, which need not be one of the balancer's. */
static bool is_expression(const request_rec *r, ballast_ref_t balancer, const char *name)
{
    APR_OPTIONAL_FN_TYPE(hc_valid_expr) *is_valid = APR_RETRIEVE_OPTIONAL_FN(hc_valid_expr);
    const ballast_local_balancer_t *local = ballast_local_at(balancer);
    request_rec elsewhere = *r;
    for (int i = 0; local && i < local->servers->nelts; i++) {
        elsewhere.server = APR_ARRAY_IDX(local->servers, i, server_rec *);
        if (is_valid(&elsewhere, name)) {
            return true;
        }
    }
    return false;
}

ballast_problem_t *ballast_validate(apr_pool_t *pool, void *context, ballast_ref_t balancer,
                                    const ballast_field_t *field, const char *value)
{
    if (strcmp(field->name, "lbmethod") == 0) {
        return one_of(pool, field, value, ballast_method_names(pool));
    }
    if (strncmp(field->name, "hc", 2) == 0 && !ballast.has_hcheck) {
        return ballast_problem(pool, BALLAST_INVALID, field->name,
                               "%s needs mod_proxy_hcheck, which is not loaded.", field->name);
    }
    if (strcmp(field->name, "hcmethod") == 0) {
        return one_of(pool, field, value, ballast_check_methods(pool));
    }
    if (strcmp(field->name, "hcexpr") == 0 && *value && context &&
        !is_expression(context, balancer, value)) {
        return ballast_problem(
            pool, BALLAST_INVALID, field->name,
            "hcexpr must be empty or name a ProxyHCExpr of the balancer's server, not \"%s\".",
            value);
    }
    return NULL;
}
