#include "httpd/request/screening.h"

#include "core/admission.h"
#include "httpd/config/keys.h"
#include "httpd/config/rules.h"

#define LOG_EVERY apr_time_from_sec(10)
#define IPV6_PREFIX_BYTES 8

static bool holds(request_rec *r, const ballast_view_t *view, const ballast_rule_t *rule)
{
    const char *error = NULL;
    int result = ap_expr_exec(r, rule->condition, &error);
    if (error) {
        ap_log_rerror(
            APLOG_MARK, APLOG_ERR, 0, r,
            "%s: the expression on line %u of %s cannot be evaluated, so it does not hold: %s",
            BALLAST_LABEL(&view->local->plan), rule->condition->line_number,
            rule->condition->filename, error);
    }
    return result > 0 && !error;
}

void ballast_apply_rules(request_rec *r, const ballast_view_t *view, ballast_criteria_t *criteria)
{
    for (int i = 0; view->rules && i < view->rules->nelts; i++) {
        const ballast_rule_t *rule = &APR_ARRAY_IDX(view->rules, i, ballast_rule_t);
        if (rule->group && !criteria->group && holds(r, view, rule)) {
            criteria->group = rule->group_id;
        } else if (!rule->group && !criteria->priority && holds(r, view, rule)) {
            criteria->priority = rule->priority;
        }
    }
}

/* Sets `*length` to 0 for a request without a key. */
static const void *key_of(request_rec *r, const ballast_view_t *view, apr_size_t *length)
{
    const apr_sockaddr_t *address = r->useragent_addr;
    if (!*view->configured.ratekey && address->family == APR_INET6 &&
        !IN6_IS_ADDR_V4MAPPED(&address->sa.sin6.sin6_addr)) {
        *length = IPV6_PREFIX_BYTES;
        return address->ipaddr_ptr;
    }
    const char *key = *view->configured.ratekey
                          ? ballast_key_evaluate(r, view, "ratekey", view->configured.ratekey)
                          : r->useragent_ip;
    *length = strlen(key);
    return key;
}

bool ballast_is_over_rate(request_rec *r, const ballast_view_t *view,
                          ballast_reservation_t *reservation)
{
    apr_size_t length;
    const void *key = key_of(r, view, &length);
    apr_interval_time_t wait = length ? ballast_charge_rate(reservation, key, length) : 0;
    if (!wait) {
        return false;
    }
    apr_table_setn(r->subprocess_env, "BALLAST_OVER_RATE", "1");
    if (reservation->criteria.settings->ratedryrun) {
        bool aloud = ballast_is_due(&view->local->next_dry_run_log, LOG_EVERY);
        ap_log_rerror(APLOG_MARK, aloud ? APLOG_NOTICE : APLOG_INFO, 0, r,
                      "%s: the request is over ratelimit, and is served because of ratedryrun.",
                      BALLAST_LABEL(&view->local->plan));
        return false;
    }
    apr_table_setn(r->err_headers_out, "Retry-After",
                   apr_off_t_toa(r->pool, apr_time_sec(wait + APR_USEC_PER_SEC - 1)));
    return true;
}
