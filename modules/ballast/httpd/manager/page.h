/* The classic manager: its page, its XML and its form. */
#ifndef BALLAST_MANAGER_PAGE_H
#define BALLAST_MANAGER_PAGE_H

#include "httpd/manager/context.h"

int ballast_page_handle(ballast_manager_t *manager);

/* Applies a classic form that another module submits, with no nonce. Returns an HTTP status, or OK.
 */
int ballast_page_submit(ballast_manager_t *manager, const apr_table_t *fields);

#endif
