#include "httpd/async/peek.h"

#include "httpd/async/input.h"

#include <apr_date.h>

#define PLAIN_START "HTTP/1.1 200"
#define BEFORE_STATUS strlen("HTTP/1.1 ")
#define MOST_INTERIM_BYTES 65536

/* Returns how many bytes it got, or BALLAST_PEEK_CLOSED. */
static int read_some(ballast_link_t *link, ap_input_mode_t mode, char *bytes, apr_size_t length)
{
    link->peeked =
        link->peeked ? link->peeked : apr_brigade_create(link->c->pool, link->c->bucket_alloc);
    apr_status_t status = ballast_link_read_arrived(link, link->peeked, mode, (apr_off_t)length);
    apr_brigade_flatten(link->peeked, bytes, &length);
    apr_brigade_cleanup(link->peeked);
    return status == APR_SUCCESS          ? (int)length
           : APR_STATUS_IS_EAGAIN(status) ? 0
                                          : BALLAST_PEEK_CLOSED;
}

int ballast_link_peek_status(ballast_link_t *link)
{
    char line[] = PLAIN_START;
    int length = read_some(link, AP_MODE_SPECULATIVE, line, strlen(PLAIN_START));
    if (length <= 0) {
        return length;
    }
    if (!apr_date_checkmask(line, "HTTP/1.# ###") || line[BEFORE_STATUS] == '0') {
        return BALLAST_PEEK_GARBLED;
    }
    return length < (int)strlen(PLAIN_START) ? BALLAST_PEEK_PARTIAL
                                             : (int)apr_atoi64(line + BEFORE_STATUS);
}

/* A byte at a time, so that nothing after the blank line is taken. */
static int skip_interim(ballast_link_t *link)
{
    char byte;
    int length = read_some(link, AP_MODE_READBYTES, &byte, 1);
    link->interim.bytes += length > 0;
    if (length > 0 && byte != '\r') {
        link->interim.is_open = byte != '\n' || link->interim.has_text;
        link->interim.has_text = byte != '\n';
    }
    return length;
}

int ballast_link_peek_final_status(ballast_link_t *link)
{
    for (int skipped = 0; skipped < MOST_INTERIM_BYTES; skipped++) {
        if (!link->interim.is_open) {
            int status = ballast_link_peek_status(link);
            if (!ap_is_HTTP_INFO(status)) {
                return status;
            }
            link->interim.is_open = true;
        }
        int length = skip_interim(link);
        if (length <= 0) {
            return length;
        }
    }
    return BALLAST_PEEK_GARBLED;
}
