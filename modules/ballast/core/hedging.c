#include "core/hedging.h"

#include <math.h>

#define BUCKETS_PER_DOUBLING 8
#define FEWEST_SAMPLES 20
#define SHORTEST_DELAY apr_time_from_msec(1)

/* The counts are halved when about this many of them lie beyond the delay. */
#define TAIL_SAMPLES 100
#define SAMPLES_BETWEEN_UPDATES 10

#define BUDGET_SECONDS 10

/* When this many requests are overdue, and this share of all, every member is slow. */
#define OVERLOAD_SECONDS 2
#define OVERLOAD_COUNT 50
#define OVERLOAD_PERCENT 25

#define QUICK_PERCENT 25

/* The correlation that counts as crowding, over this many requests; over fewer, chance is wider. */
#define CROWDED_CORRELATION 0.2F
#define CROWDING_SAMPLES 1000
#define STANDARD_ERRORS 4

/* The time that `percent` of them exceed at most. */
static apr_interval_time_t find_time(const ballast_hedging_t *hedging, apr_int64_t percent)
{
    apr_int64_t beyond = 0;
    int bucket = BALLAST_HEDGE_BUCKETS - 1;
    while (bucket > 0 && (beyond += hedging->counts[bucket]) * 100 <= hedging->total * percent) {
        bucket--;
    }
    return llround(exp2((double)(bucket + 1) / BUCKETS_PER_DOUBLING));
}

static void note_crowding(ballast_hedging_t *hedging, bool is_quick, apr_uint32_t load)
{
    __typeof__(hedging->crowding) *moments = &hedging->crowding;
    moments->samples += moments->samples < CROWDING_SAMPLES;
    float weight = 1.0F / (float)moments->samples;
    float more_load = (float)load - moments->load;
    float more_quick = (float)is_quick - moments->quick;
    moments->load += weight * more_load;
    moments->quick += weight * more_quick;
    moments->load_variance =
        (1 - weight) * (moments->load_variance + weight * more_load * more_load);
    moments->covariance = (1 - weight) * (moments->covariance + weight * more_load * more_quick);
}

bool ballast_members_are_crowded(const ballast_hedging_t *hedging)
{
    const __typeof__(hedging->crowding) *moments = &hedging->crowding;
    float least = fmaxf(CROWDED_CORRELATION, STANDARD_ERRORS / sqrtf((float)moments->samples + 1));
    float spread = sqrtf(moments->load_variance * moments->quick * (1 - moments->quick));
    return spread > 0.01F && -moments->covariance > least * spread;
}

static void halve(ballast_hedging_t *hedging)
{
    hedging->total = 0;
    for (int bucket = 0; bucket < BALLAST_HEDGE_BUCKETS; bucket++) {
        hedging->total += hedging->counts[bucket] /= 2;
    }
}

void ballast_hedging_note(ballast_hedging_t *hedging, const ballast_balancer_settings_t *settings,
                          apr_interval_time_t latency, apr_uint32_t load)
{
    if (hedging->quick) {
        note_crowding(hedging, latency < hedging->quick, load);
    }
    int bucket = latency > 1 ? (int)(log2((double)latency) * BUCKETS_PER_DOUBLING) : 0;
    hedging->counts[bucket < BALLAST_HEDGE_BUCKETS ? bucket : BALLAST_HEDGE_BUCKETS - 1]++;
    if (++hedging->total >= FEWEST_SAMPLES && ++hedging->fresh >= SAMPLES_BETWEEN_UPDATES) {
        hedging->fresh = 0;
        apr_interval_time_t delay = find_time(hedging, settings->hedge);
        hedging->delay = delay > SHORTEST_DELAY ? delay : SHORTEST_DELAY;
        hedging->quick = find_time(hedging, 100 - QUICK_PERCENT);
        if (hedging->total * settings->hedge >= TAIL_SAMPLES * 100) {
            halve(hedging);
        }
    }
}

apr_interval_time_t ballast_hedging_delay(const ballast_hedging_t *hedging,
                                          const ballast_balancer_settings_t *settings)
{
    if (!settings->hedge) {
        return 0;
    }
    return settings->hedgeafter == BALLAST_AUTO ? hedging->delay : settings->hedgeafter;
}

bool ballast_hedging_allows(ballast_history_t *history, const ballast_balancer_settings_t *settings,
                            apr_time_t now)
{
    ballast_history_at(history, now)->overdue++;
    ballast_sample_t lately = ballast_history_sum(history, OVERLOAD_SECONDS, now);
    ballast_sample_t recent = ballast_history_sum(history, BUDGET_SECONDS, now);
    bool is_overloaded =
        lately.overdue >= OVERLOAD_COUNT &&
        lately.overdue * APR_INT64_C(100) > lately.requests * (OVERLOAD_PERCENT + settings->hedge);
    return !is_overloaded &&
           (recent.hedges + APR_INT64_C(1)) * 100 <= recent.requests * settings->hedge;
}
