/* Work that one process of the newest configuration does for the whole server. */
#ifndef BALLAST_ROLE_H
#define BALLAST_ROLE_H

#include "httpd/runtime.h"

/* Takes the role if it is free or its holder has gone silent, or keeps it: call this several times
 * a second. With `insists` it takes the role from any other. Returns whether this process has it.
 */
bool ballast_role_hold(ballast_role_t role, bool insists);

void ballast_role_give_up(ballast_role_t role);

#endif
