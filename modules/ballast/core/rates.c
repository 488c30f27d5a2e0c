#include "core/rates.h"

#include <apr_cstr.h>
#include <apr_lib.h>
#include <apr_strings.h>
#include <string.h>

#define MOST_REQUESTS 1000000
#define SECOND APR_INT64_C(1000000000)

/* Returns the seconds of the period, or 0 if the text is no rate. */
static int read_rate(const char *text, apr_int64_t *count)
{
    apr_size_t digits = strspn(text, "0123456789");
    *count = digits < 8 ? apr_strtoi64(text, NULL, 10) : 0;
    if (!digits || *count < 1 || *count > MOST_REQUESTS || text[digits] != '/' ||
        !text[digits + 1] || text[digits + 2]) {
        return 0;
    }
    int unit = apr_tolower(text[digits + 1]);
    return unit == 's' ? 1 : unit == 'm' ? 60 : unit == 'h' ? 3600 : 0;
}

bool ballast_tidy_rate(char *text)
{
    apr_int64_t count;
    if (apr_cstr_casecmp(text, "none") == 0 || apr_cstr_casecmp(text, "off") == 0 ||
        strcmp(text, "0") == 0) {
        *text = '\0';
    }
    for (char *at = text; *at; at++) {
        *at = (char)apr_tolower(*at);
    }
    return !*text || read_rate(text, &count);
}

ballast_rate_t ballast_rate_of(const char *text, apr_int64_t burst)
{
    apr_int64_t count;
    int seconds = read_rate(text, &count);
    if (!seconds) {
        return (ballast_rate_t){0};
    }
    return (ballast_rate_t){(seconds * SECOND + count - 1) / count,
                            burst < 0 ? (count + seconds - 1) / seconds : burst};
}

/* What would be lost with the entry. A key that is being refused is the last to go. */
static apr_uint64_t worth(apr_uint64_t due, apr_uint64_t now)
{
    return due / 2 <= now ? 0 : due / 2 | (due & 1) << 63;
}

apr_interval_time_t ballast_rates_charge(ballast_rates_t *rates, apr_uint64_t key,
                                         ballast_rate_t rate, apr_time_t now)
{
    ballast_rate_entry_t *set = rates->sets[(key >> 32) % BALLAST_RATE_SETS];
    ballast_rate_entry_t *entry = set;
    apr_uint64_t time = (apr_uint64_t)now * 1000;
    apr_uint64_t least = APR_UINT64_MAX;
    apr_uint64_t own = 0;
    for (int way = 0; !own && way < BALLAST_RATE_WAYS; way++) {
        apr_uint64_t due = atomic_load_explicit(&set[way].due, memory_order_relaxed);
        own = (atomic_load_explicit(&set[way].check, memory_order_relaxed) ^ due) == key ? due : 0;
        if (own || worth(due, time) < least) {
            least = worth(due, time);
            entry = &set[way];
        }
    }
    apr_uint64_t owed = own / 2 > time ? own / 2 - time : 0;
    apr_uint64_t credit = (apr_uint64_t)((rate.burst - 1) * rate.interval);
    apr_uint64_t due =
        owed > credit ? own | 1 : 2 * (time + owed + (apr_uint64_t)rate.interval) + (own & 1);
    atomic_store_explicit(&entry->due, due, memory_order_relaxed);
    atomic_store_explicit(&entry->check, key ^ due, memory_order_relaxed);
    return owed > credit ? (apr_interval_time_t)((owed - credit + 999) / 1000) : 0;
}
