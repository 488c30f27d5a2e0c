/* A number that differs between two builds unless they can share a scoreboard. */
#ifndef BALLAST_LAYOUT_H
#define BALLAST_LAYOUT_H

/* Every type whose values stand in the scoreboard. The build takes a checksum of their definitions.
 */
#include "core/ruling.h"
#include "core/state.h"
#include "httpd/members/extension.h"

apr_uint32_t ballast_layout(void);

#endif
