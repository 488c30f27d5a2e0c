#include "core/affinity.h"

#include "core/text.h"

#include <apr_lib.h>
#include <string.h>

#define TOKEN_LENGTH 36
#define MOST_TOKENS 8

ballast_signer_t ballast_signer(const char *secret, apr_size_t length, const char *balancer)
{
    static const unsigned char first[APR_SIPHASH_KSIZE] = "affinity key, 1";
    static const unsigned char second[APR_SIPHASH_KSIZE] = "affinity key, 2";
    ballast_signer_t signer = {.balancer = ballast_hash(balancer)};
    apr_siphash24_auth(signer.key, secret, length, first);
    apr_siphash24_auth(signer.key + APR_SIPHASH_DSIZE, secret, length, second);
    return signer;
}

/* Byte by byte, so that servers of either byte order agree. */
static apr_uint64_t keyed(const ballast_signer_t *signer, char purpose, apr_uint64_t value)
{
    unsigned char message[17] = {(unsigned char)purpose};
    for (int i = 0; i < 8; i++) {
        message[1 + i] = (unsigned char)(signer->balancer >> 8 * i);
        message[9 + i] = (unsigned char)(value >> 8 * i);
    }
    return apr_siphash24(message, sizeof message, signer->key);
}

static apr_uint64_t from_hex(const char *digits, int count)
{
    apr_uint64_t value = 0;
    for (int i = 0; i < count; i++) {
        value = value << 4 |
                (apr_uint64_t)(apr_isdigit(digits[i]) ? digits[i] - '0' : digits[i] - 'a' + 10);
    }
    return value;
}

static bool is_token(const char *text)
{
    return strspn(text, "0123456789abcdef") == TOKEN_LENGTH;
}

static bool is_ours(const ballast_signer_t *signer, const char *token)
{
    return from_hex(token, 4) == (signer->balancer & 0xffff);
}

/* The value of the next cookie with this name, from `at` on. */
static const char *find_cookie(const char *at, const char *name)
{
    apr_size_t length = strlen(name);
    for (; at && *at; at += strcspn(at, ";,")) {
        at += strspn(at, ";, \t");
        if (strncmp(at, name, length) == 0 && at[length] == '=') {
            return at + length + 1 + (at[length + 1] == '"');
        }
    }
    return NULL;
}

static const char *next_token(const char *token)
{
    return token[TOKEN_LENGTH] == '.' ? token + TOKEN_LENGTH + 1 : "";
}

apr_uint64_t ballast_affinity_read(const ballast_signer_t *signer, const char *cookies,
                                   const char *name)
{
    for (const char *value = cookies; (value = find_cookie(value, name));
         value += strcspn(value, ";,")) {
        for (const char *token = value; is_token(token); token = next_token(token)) {
            apr_uint64_t signature = from_hex(token + 4, 16);
            apr_uint64_t member = is_ours(signer, token)
                                      ? from_hex(token + 20, 16) ^ keyed(signer, 'e', signature)
                                      : 0;
            if (member && keyed(signer, 's', member) == signature) {
                return member;
            }
        }
    }
    return 0;
}

const char *ballast_affinity_write(apr_pool_t *pool, const ballast_signer_t *signer,
                                   const char *cookies, const char *name, apr_uint64_t member)
{
    apr_uint64_t signature = keyed(signer, 's', member);
    const char *value = apr_psprintf(
        pool, "%04x%016" APR_UINT64_T_HEX_FMT "%016" APR_UINT64_T_HEX_FMT,
        (unsigned)(signer->balancer & 0xffff), signature, member ^ keyed(signer, 'e', signature));
    const char *token = find_cookie(cookies, name);
    for (int count = 1; token && is_token(token) && count < MOST_TOKENS;
         token = next_token(token)) {
        if (!is_ours(signer, token)) {
            value = apr_psprintf(pool, "%s.%.*s", value, TOKEN_LENGTH, token);
            count++;
        }
    }
    return value;
}
