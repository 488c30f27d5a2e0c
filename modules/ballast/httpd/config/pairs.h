/* The key=value words of our directives. */
#ifndef BALLAST_PAIRS_H
#define BALLAST_PAIRS_H

#include "httpd/mod_proxy/base.h"

/* Returns an error or NULL. The texts last as long as the configuration. */
typedef const char *ballast_pair_fn(cmd_parms *cmd, void *context, const char *key,
                                    const char *value);

/* Hands on each pair, of which there must be one. Returns the first error, with the directive's
 * name before it, or NULL. */
const char *ballast_each_pair(cmd_parms *cmd, const char *arguments, ballast_pair_fn *take,
                              void *context);

#endif
