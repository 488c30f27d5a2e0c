/* The thread that wakes strands at their deadlines, and when a word in shared memory changes. */
#ifndef BALLAST_ASYNC_ALARM_H
#define BALLAST_ASYNC_ALARM_H

#include "async/strand.h"

/* Whoever changes a word that a strand may watch then calls ballast_word_ring() on `bell`.
 * Returns 0 or an error number. */
int ballast_alarm_start(ballast_word_t *bell, bool (*patrol)(void));

/* Wakes the strand at this time or a few milliseconds later, instead of at an earlier deadline. */
void ballast_alarm_set(ballast_strand_t *strand, apr_time_t deadline);

/* Wakes the strand when `*word` ceases to be `value`. NULL ends that. */
void ballast_alarm_watch(ballast_strand_t *strand, ballast_word_t *word, apr_uint32_t value);

/* Has `patrol` called every few milliseconds, until it returns false. */
void ballast_alarm_patrol(void);

#endif
