/* The thread that moves rollouts on and takes them back. One child runs it, while any is running.
 */
#ifndef BALLAST_JUDGE_H
#define BALLAST_JUDGE_H

#include <stdbool.h>

/* Both are for the tick thread. `insists` is as for ballast_role_hold(). */
void ballast_judge_step(bool insists);
void ballast_judge_resign(void);

#endif
