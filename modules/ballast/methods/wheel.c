/* Rotation and sampling in a large pool. The candidates lie on a wheel, each on an arc as long as
 * its weight. A stride that shares no factor with the wheel's length visits every position once in
 * a round, and one near the golden section spreads each arc's visits evenly over that round. */
#include "methods.h"

#include <stdlib.h>

typedef struct {
    apr_uint64_t length, stride;
    apr_uint64_t *ends; /* of each arc */
    int *guide;         /* the arc at each of `count` even steps round the wheel */
} wheel_t;

static apr_uint64_t common_factor(apr_uint64_t a, apr_uint64_t b)
{
    while (b) {
        apr_uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static apr_uint64_t stride_for(apr_uint64_t length)
{
    apr_uint64_t stride = (apr_uint64_t)((double)length * 0.6180339887498949) + 1;
    while (common_factor(stride, length) != 1) {
        stride++;
    }
    return stride % length;
}

static wheel_t *build(const ballast_choice_t *choice)
{
    size_t count = (size_t)choice->count;
    wheel_t *wheel = malloc(sizeof *wheel + count * (sizeof *wheel->ends + sizeof *wheel->guide));
    if (!wheel) {
        return NULL;
    }
    wheel->ends = (apr_uint64_t *)(wheel + 1);
    wheel->guide = (int *)(wheel->ends + count);
    apr_uint64_t unit = choice->candidates[0]->weight;
    for (size_t i = 1; i < count; i++) {
        unit = common_factor(unit, choice->candidates[i]->weight);
    }
    wheel->length = 0;
    for (size_t i = 0; i < count; i++) {
        wheel->length += choice->candidates[i]->weight / unit;
        wheel->ends[i] = wheel->length;
    }
    if (!wheel->length) {
        free(wheel);
        return NULL;
    }
    for (size_t step = 0, arc = 0; step < count; step++) {
        while (arc < count - 1 && wheel->ends[arc] <= step * wheel->length / count) {
            arc++;
        }
        wheel->guide[step] = (int)arc;
    }
    wheel->stride = wheel->length > count ? stride_for(wheel->length) : 1;
    return wheel;
}

static const wheel_t *wheel_of(const ballast_choice_t *choice)
{
    if (!*choice->cache) {
        *choice->cache = build(choice);
    }
    return *choice->cache;
}

static int arc_at(const wheel_t *wheel, apr_uint64_t count, apr_uint64_t position)
{
    if (wheel->length == count) {
        return (int)position;
    }
    int arc = wheel->guide[position * count / wheel->length];
    while (wheel->ends[arc] <= position) {
        arc++;
    }
    return arc;
}

int ballast_next_in_turn(const ballast_choice_t *choice)
{
    const wheel_t *wheel = wheel_of(choice);
    apr_uint64_t count = (apr_uint64_t)choice->count;
    apr_uint64_t turn = (*choice->turn)++;
    return wheel ? arc_at(wheel, count, turn % wheel->length * wheel->stride % wheel->length)
                 : (int)(turn % count);
}

void ballast_draw_samples(const ballast_choice_t *choice, ballast_sample_set_t *samples)
{
    const wheel_t *wheel = wheel_of(choice);
    for (int i = 0; i < BALLAST_SAMPLES; i++) {
        apr_uint64_t draw = ballast_mix(choice->random + (apr_uint64_t)i) >> 32;
        samples->indexes[i] =
            i && wheel ? arc_at(wheel, (apr_uint64_t)choice->count, draw * wheel->length >> 32)
                       : ballast_next_in_turn(choice);
        samples->candidates[i] = choice->candidates[samples->indexes[i]];
    }
}
