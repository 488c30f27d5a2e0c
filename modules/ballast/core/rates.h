/* `ratelimit`: its syntax, and the table of what each key has used.
 *
 * A key has one number, the time until which its requests have paid in advance (the generic cell
 * rate algorithm). The table has a fixed size. A new key takes the place of the one nearby that
 * owes least, so a flood of keys forgets itself first, and no key is ever charged for another.
 */
#ifndef BALLAST_RATES_H
#define BALLAST_RATES_H

#include <apr_time.h>
#include <stdatomic.h>
#include <stdbool.h>

#define BALLAST_RATE_SETS 8192
#define BALLAST_RATE_WAYS 8

/* All balancers share the table, and no lock covers them all. If two write an entry at once, its
 * words no longer fit together, and it belongs to no key. */
typedef struct {
    _Atomic apr_uint64_t check; /* the key, exclusive-or `due` */
    _Atomic apr_uint64_t due;   /* nanoseconds, times two; plus 1 if it has been refused */
} ballast_rate_entry_t;

typedef struct {
    _Alignas(64) ballast_rate_entry_t sets[BALLAST_RATE_SETS][BALLAST_RATE_WAYS];
} ballast_rates_t;

typedef struct {
    apr_int64_t interval; /* nanoseconds that one request costs; 0 for no limit */
    apr_int64_t burst;
} ballast_rate_t;

bool ballast_tidy_rate(char *text);

/* `burst` is negative for one second's worth. */
ballast_rate_t ballast_rate_of(const char *text, apr_int64_t burst);

/* Charges one request and returns 0, or returns how long the key must wait. Calls for one key must
 * not overlap. */
apr_interval_time_t ballast_rates_charge(ballast_rates_t *rates, apr_uint64_t key,
                                         ballast_rate_t rate, apr_time_t now);

#endif
