#include "core/text.h"

#include <apr_lib.h>
#include <apr_siphash.h>
#include <string.h>

apr_uint64_t ballast_hash(const char *text)
{
    static const unsigned char key[APR_SIPHASH_KSIZE] = "mod_ballast ids";
    return apr_siphash24(text, strlen(text), key);
}

/* The length of the printable character at `text`, or 0 if there is none. */
static int printable_length(const char *text)
{
    static const apr_uint32_t lowest[] = {0, 0x20, 0xa0, 0x800, 0x10000};
    const unsigned char *byte = (const unsigned char *)text;

    if (byte[0] < 0x80) {
        return byte[0] >= 0x20 && byte[0] != 0x7f;
    }
    if (byte[0] < 0xc0 || byte[0] >= 0xf8) {
        return 0;
    }
    int length = 2 + (byte[0] >= 0xe0) + (byte[0] >= 0xf0);
    apr_uint32_t code = byte[0] & (0x7fU >> length);
    for (int i = 1; i < length; i++) {
        if ((byte[i] & 0xc0) != 0x80) {
            return 0;
        }
        code = code << 6 | (byte[i] & 0x3fU);
    }
    bool surrogate = code >= 0xd800 && code <= 0xdfff;
    bool barred_from_xml = code == 0xfffe || code == 0xffff;
    return code < lowest[length] || code > 0x10ffff || surrogate || barred_from_xml ? 0 : length;
}

bool ballast_text_is_printable(const char *text)
{
    int length;
    while ((length = printable_length(text)) > 0) {
        text += length;
    }
    return !*text;
}

const char *ballast_text_printable(apr_pool_t *pool, const char *text)
{
    static const char replacement[3] = {'\xef', '\xbf', '\xbd'};
    if (ballast_text_is_printable(text)) {
        return text;
    }
    char *result = apr_palloc(pool, strlen(text) * sizeof replacement + 1);
    char *out = result;
    while (*text) {
        int length = printable_length(text);
        apr_size_t size = length ? (apr_size_t)length : sizeof replacement;
        memcpy(out, length ? text : replacement, size);
        out += size;
        text += length ? length : 1;
    }
    *out = '\0';
    return result;
}

static int hex_value(char digit)
{
    return apr_isdigit(digit) ? digit - '0' : apr_tolower(digit) - 'a' + 10;
}

char *ballast_percent_decode(apr_pool_t *pool, const char *text, apr_size_t length)
{
    char *result = apr_palloc(pool, length + 1);
    char *out = result;
    for (apr_size_t i = 0; i < length; i++) {
        char c = text[i];
        if (c == '%' && i + 2 < length && apr_isxdigit(text[i + 1]) && apr_isxdigit(text[i + 2])) {
            c = (char)(hex_value(text[i + 1]) * 16 + hex_value(text[i + 2]));
            i += 2;
        }
        if (!c) {
            return NULL;
        }
        *out++ = c;
    }
    *out = '\0';
    return result;
}

const char *ballast_text_quoted(apr_pool_t *pool, const char *text)
{
    char *word = apr_palloc(pool, 2 * strlen(text) + sizeof "\"\"");
    char *out = word;
    *out++ = '"';
    for (; *text; text++) {
        if (*text == '"' || *text == '\\') {
            *out++ = '\\';
        }
        *out++ = *text;
    }
    memcpy(out, "\"", sizeof "\"");
    return word;
}
