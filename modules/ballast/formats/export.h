/* The lines of httpd's configuration that would make a balancer's edits permanent. */
#ifndef BALLAST_EXPORT_H
#define BALLAST_EXPORT_H

#include "core/snapshot.h"

/* Of const char *; empty if there are no edits. What no line can say is in comments. The members
 * need their `parameters`. `defaults` are the settings that a line need not repeat. */
apr_array_header_t *ballast_export(apr_pool_t *pool, const ballast_balancer_snapshot_t *balancer,
                                   const ballast_member_settings_t *defaults);

#endif
