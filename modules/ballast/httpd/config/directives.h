/* Our directives, and those of mod_proxy's that we watch. They only record lines. */
#ifndef BALLAST_DIRECTIVES_H
#define BALLAST_DIRECTIVES_H

#include "httpd/mod_proxy/base.h"

extern const command_rec ballast_directives[];

/* Starts a new configuration. Must run before mod_proxy's pre_config. */
void ballast_directives_begin(apr_pool_t *scratch);

#endif
