/* What a server tells its fleet about itself: the revision that it has applied, what it could not
 * apply, and what is in flight on members that are being taken out. */
#ifndef BALLAST_FLEET_REPORT_H
#define BALLAST_FLEET_REPORT_H

#include "httpd/runtime.h"

#include <jansson.h>

/* The follower's part of it. */
typedef struct {
    apr_int64_t revision;

    /* For each of ballast.locals, the arrays "problems", "unknown" and "configured" of texts. */
    json_t *notes;
    json_t *strangers; /* has the keys of the documents whose balancers this server lacks */
} ballast_report_t;

/* The whole report, for the caller to free. */
char *ballast_report_write(apr_pool_t *pool, const ballast_report_t *report);

#endif
