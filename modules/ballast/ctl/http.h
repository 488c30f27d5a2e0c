/* One HTTP exchange with the manager, limited in time and size. It follows no redirect and uses no
 * proxy, so credentials go only to the address that the operator named. */
#ifndef BALLAST_CTL_HTTP_H
#define BALLAST_CTL_HTTP_H

#include "options.h"

#include <stddef.h>

typedef struct {
    const char *address; /* the manager's */
    const char *method;
    const char *path; /* below the manager's address, escaped, with any query */
    const char *type, *body;
} request_t;

typedef struct {
    long status;
    const char *type, *location, *body; /* never NULL, and valid until the next exchange */
    bool was_sent;                      /* so the server may have acted on it */
} response_t;

/* Checks the addresses, and must come before the rest. The options must last until http_close(). */
outcome_t http_open(const options_t *options);
void http_close(void);

/* CTL_OK for an answer of any status. A signal cuts a GET short, but never a change, whose result
 * would then be unknown. */
outcome_t http_exchange(request_t request, response_t *response);

/* The text as a segment of a path or a value in a query. The caller frees it. */
char *http_escape(const char *text);

#endif
