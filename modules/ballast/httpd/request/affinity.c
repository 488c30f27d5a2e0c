#include "httpd/request/affinity.h"

#include "core/affinity.h"
#include "core/text.h"
#include "httpd/config/keys.h"

apr_uint64_t ballast_request_key(request_rec *r, const ballast_view_t *view)
{
    const char *text = view->configured.hashkey;
    const char *key = *text ? ballast_key_evaluate(r, view, "hashkey", text)
                            : apr_pstrcat(r->pool, r->hostname ? r->hostname : "", r->uri, NULL);
    return *key ? ballast_hash(key) : 0;
}

static ballast_signer_t signer_of(const ballast_view_t *view)
{
    const ballast_balancer_t *record = view->local->roster->balancer;
    const ballast_secret_t *secret = ballast_keyfile_secret(view->configured.affinitykeyfile);
    return secret
               ? ballast_signer(secret->bytes, secret->length, view->local->plan.name)
               : ballast_signer(record->secret, sizeof record->secret - 1, view->local->plan.name);
}

apr_uint64_t ballast_request_affinity(const request_rec *r, const ballast_view_t *view,
                                      const char *cookie)
{
    ballast_signer_t signer = signer_of(view);
    return ballast_affinity_read(&signer, apr_table_get(r->headers_in, "Cookie"), cookie);
}

/* A client that lies in X-Forwarded-Proto only loses its own affinity. */
static bool is_secure(const request_rec *r)
{
    const char *forwarded = apr_table_get(r->headers_in, "X-Forwarded-Proto");
    return strcmp(ap_http_scheme(r), "https") == 0 ||
           (forwarded && ap_cstr_casecmpn(forwarded, "https", 5) == 0);
}

const char *ballast_affinity_cookie(request_rec *r, const ballast_view_t *view,
                                    const ballast_balancer_settings_t *settings,
                                    apr_uint64_t member)
{
    ballast_signer_t signer = signer_of(view);
    const char *name = settings->affinitycookie;
    const char *value = ballast_affinity_write(
        r->pool, &signer, apr_table_get(r->headers_in, "Cookie"), name, member);

    /* Browsers refuse SameSite=None without Secure. */
    bool secure = is_secure(r) || strcmp(settings->affinitysamesite, "None") == 0;
    return apr_pstrcat(r->pool, name, "=", value,
                       "; Path=/; HttpOnly; SameSite=", settings->affinitysamesite,
                       secure ? "; Secure" : "", NULL);
}
