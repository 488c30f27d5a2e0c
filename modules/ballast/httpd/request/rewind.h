/* Putting a request back as it was: before its first attempt, or when an answer was dropped. */
#ifndef BALLAST_REWIND_H
#define BALLAST_REWIND_H

#include "httpd/mod_proxy/base.h"

#define BALLAST_SAVED_TABLES 6

/* What transports change in a request_rec. */
typedef struct {
    apr_table_t *tables[BALLAST_SAVED_TABLES], *contents[BALLAST_SAVED_TABLES];
    const char *status_line, *content_type;
    char *path_info;
    int status, no_cache;
    apr_off_t sent_bodyct, clength, read_length;
    apr_time_t mtime;
} ballast_saved_t;

void ballast_request_save(request_rec *r, ballast_saved_t *saved);

/* The first puts back the response's status and headers. The second puts back the request's
 * headers and variables too. */
void ballast_response_restore(request_rec *r, const ballast_saved_t *saved);
void ballast_request_restore(request_rec *r, const ballast_saved_t *saved);

/* httpd notes the end of a response when it is offered to a filter, even if that drops it. */
void ballast_forget_end_of_response(request_rec *r);

#endif
