/* Members from a file. */
#ifndef BALLAST_DISCOVERY_FILE_H
#define BALLAST_DISCOVERY_FILE_H

#include "httpd/discovery/lookup.h"

/* Blocks. */
void ballast_look_in_file(ballast_lookup_t *lookup);

#endif
