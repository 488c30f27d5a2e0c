/* A look at how a member's answer begins, before mod_proxy_http reads it. Nothing here blocks. */
#ifndef BALLAST_ASYNC_PEEK_H
#define BALLAST_ASYNC_PEEK_H

#include "httpd/async/link.h"

#define BALLAST_PEEK_NOTHING 0
#define BALLAST_PEEK_CLOSED (-1)
#define BALLAST_PEEK_GARBLED (-2)
#define BALLAST_PEEK_PARTIAL (-3) /* mod_ssl shows no more until that much has been taken */

/* The status with which a member's answer begins, or one of those. It takes nothing. */
int ballast_link_peek_status(ballast_link_t *link);

/* The same, but it takes and drops interim answers, such as 103 Early Hints. */
int ballast_link_peek_final_status(ballast_link_t *link);

#endif
