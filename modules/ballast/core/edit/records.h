/* Finding, making and freeing the scoreboard's records. Everything here needs the edit lock. */
#ifndef BALLAST_RECORDS_H
#define BALLAST_RECORDS_H

#include "core/scoreboard.h"

/* The records in use, by name. It is good until the edit lock is released. */
typedef struct ballast_index ballast_index_t;

ballast_index_t *ballast_index_create(apr_pool_t *pool, ballast_board_t *board);

/* Finds a leaving balancer too. NULL if there is none. */
ballast_balancer_t *ballast_balancer_find(const ballast_index_t *index,
                                          ballast_balancer_name_t name);

/* Of ballast_member_t *: all that ballast_member_find() would find in a balancer. */
const apr_array_header_t *ballast_members_of(const ballast_index_t *index, apr_uint32_t balancer);

/* Finds leaving and removed members too. NULL if there is none. */
ballast_member_t *ballast_member_find(const ballast_index_t *index, apr_uint32_t balancer,
                                      const char *url);

/* Readies a free slot and enters it in the index; it stays free until given a presence.
 * NULL if the scoreboard is full. */
ballast_member_t *ballast_member_prepare(ballast_board_t *board, ballast_index_t *index,
                                         apr_uint32_t balancer, const char *url);

/* Frees leaving members whose requests have ended, and what left or was dropped long ago. */
void ballast_records_sweep(ballast_board_t *board);

#endif
