/* Laying the scoreboard out in a block of memory, and checking that it still is one. */
#ifndef BALLAST_BOARD_H
#define BALLAST_BOARD_H

#include "core/scoreboard.h"

apr_size_t ballast_board_size(const ballast_capacity_t *capacity);

/* Makes a handle on `memory`, which has ballast_board_size() bytes. New memory must be zeroed and
 * needs ballast_board_format() once; pages that are never used stay untouched. */
ballast_board_t *ballast_board_open(apr_pool_t *pool, void *memory,
                                    const ballast_capacity_t *capacity, const ballast_host_t *host);
void ballast_board_format(ballast_board_t *board);

/* Whether the memory still looks like a scoreboard. The first takes no lock; the second looks at
 * every record, under the edit lock. */
bool ballast_header_is_sound(const ballast_board_t *board);
bool ballast_board_is_sound(ballast_board_t *board);

#endif
