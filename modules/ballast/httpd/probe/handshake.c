#include "httpd/probe/handshake.h"

#include "core/text.h"

#include <apr_optional_hooks.h>
#include <http_ssl.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#define MOST_NAMES 3

static _Thread_local ballast_handshake_t *watched;

static const char *text_of(const ASN1_STRING *string)
{
    return ballast_text_printable(
        watched->pool,
        apr_psprintf(watched->pool, "%.*s",
                     ASN1_STRING_length(string) < 64 ? ASN1_STRING_length(string) : 64,
                     (const char *)ASN1_STRING_get0_data(string)));
}

static const char *names_of(X509 *certificate)
{
    const char *names = NULL;
    GENERAL_NAMES *all = X509_get_ext_d2i(certificate, NID_subject_alt_name, NULL, NULL);
    for (int i = 0, count = 0; i < sk_GENERAL_NAME_num(all) && count <= MOST_NAMES; i++) {
        const GENERAL_NAME *each = sk_GENERAL_NAME_value(all, i);
        if (each->type == GEN_DNS) {
            const char *name = count++ < MOST_NAMES ? text_of(each->d.dNSName) : "...";
            names = names ? apr_pstrcat(watched->pool, names, ", ", name, NULL) : name;
        }
    }
    GENERAL_NAMES_free(all);
    X509_NAME *subject = X509_get_subject_name(certificate);
    int common = X509_NAME_get_index_by_NID(subject, NID_commonName, -1);
    if (!names && common >= 0) {
        names = text_of(X509_NAME_ENTRY_get_data(X509_NAME_get_entry(subject, common)));
    }
    return names ? names : "no name";
}

static void note_flaw(const char *flaw)
{
    watched->flaws =
        watched->flaws ? apr_pstrcat(watched->pool, watched->flaws, ", and ", flaw, NULL) : flaw;
}

static void examine(const SSL *ssl)
{
    const unsigned char *protocol;
    unsigned length = 0;
    SSL_get0_alpn_selected(ssl, &protocol, &length);
    watched->flaws = watched->is_http2 && !length ? "it does not offer HTTP/2" : NULL;
    X509 *certificate = SSL_get_peer_certificate(ssl);
    if (!certificate) {
        note_flaw("it has no certificate");
        return;
    }
    if (X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0) {
        note_flaw("its certificate has expired");
    } else if (X509_cmp_current_time(X509_get0_notBefore(certificate)) > 0) {
        note_flaw("its certificate is not valid yet");
    }
    if (X509_check_host(certificate, watched->name, 0, X509_CHECK_FLAG_ALWAYS_CHECK_SUBJECT,
                        NULL) != 1) {
        note_flaw(apr_psprintf(watched->pool,
                               "its certificate lacks the name %s (it has %s; see probehost)",
                               watched->name, names_of(certificate)));
    }
    X509_free(certificate);
}

static const char *error_of(const SSL *ssl, unsigned long error)
{
    switch (ERR_GET_REASON(error)) {
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
        return apr_pstrcat(watched->pool, "its certificate is not trusted: ",
                           X509_verify_cert_error_string(SSL_get_verify_result(ssl)), NULL);
    case SSL_R_WRONG_VERSION_NUMBER:
    case SSL_R_PACKET_LENGTH_TOO_LONG:
        return "it does not speak TLS";
    default:
        return ERR_reason_error_string(error);
    }
}

static void observe(const SSL *ssl, int where, int value)
{
    if (!watched) {
        return;
    }
    if (where & SSL_CB_HANDSHAKE_DONE) {
        examine(ssl);
    } else if (where == SSL_CB_READ_ALERT && value >> 8 == SSL3_AL_FATAL) {
        watched->alert = (value & 0xff) == SSL_AD_CERTIFICATE_REQUIRED
                             ? "certificate required"
                             : SSL_alert_desc_string_long(value);
    } else if (where == SSL_CB_CONNECT_EXIT && value <= 0 && ERR_peek_last_error()) {
        watched->error = error_of(ssl, ERR_peek_last_error());
    }
}

/* mod_ssl may have been built with another OpenSSL, whose structures ours must not touch. */
static int before_handshake(conn_rec *c, SSL *ssl, int is_outgoing)
{
    const char *library = watched && is_outgoing ? ap_ssl_var_lookup(c->pool, c->base_server, c,
                                                                     NULL, "SSL_VERSION_LIBRARY")
                                                 : NULL;
    const char *version = library ? strchr(library, '/') : NULL;
    if (version && strstr(OpenSSL_version(OPENSSL_VERSION), version + 1)) {
        SSL_set_info_callback(ssl, observe);
    }
    return OK;
}

/* Not every distribution installs the header that declares this hook. */
void ballast_handshake_register(void)
{
    apr_optional_hook_add("pre_handshake", (void (*)(void))before_handshake, NULL, NULL,
                          APR_HOOK_MIDDLE);
}

void ballast_handshake_watch(ballast_handshake_t *handshake)
{
    watched = handshake;
}

const char *ballast_handshake_failure(const ballast_handshake_t *handshake)
{
    const char *cause = handshake->error ? handshake->error : handshake->flaws;
    if (handshake->alert) {
        cause = apr_psprintf(handshake->pool, "it sent the alert \"%s\"", handshake->alert);
    }
    return apr_pstrcat(handshake->pool, "the TLS handshake failed", cause ? ": " : "", cause, NULL);
}
