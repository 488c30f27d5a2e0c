/* byhash: the same key goes to the same member, on every server.
 *
 * Each member has POINTS places on a ring, and each key has PROBES. The member with the least
 * distance from a probe forward to one of its points, divided by its weight, wins. That depends on
 * no other member, so one that leaves moves only its own keys. Shares vary by about
 * 1 / sqrt(2 * POINTS * PROBES), or 3%; one probe would need a ring 16 times the size for that.
 */
#include "methods.h"

#include <stdlib.h>

#define POINTS 64
#define PROBES 8

/* So few requests in flight are no hot spot, whatever the mean. */
#define NEVER_SPILL_BELOW 5

typedef struct {
    apr_uint32_t place;
    int candidate;
} point_t;

/* The ring is cut into as many equal sectors as it has points, which are kept by sector. */
typedef struct {
    apr_uint32_t size, heaviest;
    apr_uint32_t *first; /* the index of each sector's first point, and `size` after the last */
    point_t points[];
} ring_t;

typedef struct {
    int candidate;
    double distance;
} nearest_t;

static apr_uint32_t place_of(apr_uint64_t seed, int number)
{
    return (apr_uint32_t)ballast_mix(seed + (apr_uint64_t)number);
}

static apr_uint32_t sector_of(const ring_t *ring, apr_uint32_t place)
{
    return (apr_uint32_t)((apr_uint64_t)place * ring->size >> 32);
}

static ring_t *build(const ballast_choice_t *choice)
{
    apr_uint32_t size = (apr_uint32_t)choice->count * POINTS;
    ring_t *ring = calloc(1, sizeof *ring + size * sizeof(point_t) + (size + 1) * sizeof size);
    if (!ring) {
        return NULL;
    }
    ring->size = size;
    ring->first = (apr_uint32_t *)(ring->points + size);
    for (apr_uint32_t n = 0; n < size; n++) {
        const ballast_candidate_t *candidate = choice->candidates[n / POINTS];
        ring->heaviest = candidate->weight > ring->heaviest ? candidate->weight : ring->heaviest;
        ring->first[sector_of(ring, place_of(candidate->id, (int)(n % POINTS)))]++;
    }
    for (apr_uint32_t sector = 1; sector <= size; sector++) {
        ring->first[sector] += ring->first[sector - 1];
    }
    for (apr_uint32_t n = 0; n < size; n++) {
        point_t point = {place_of(choice->candidates[n / POINTS]->id, (int)(n % POINTS)),
                         (int)(n / POINTS)};
        ring->points[--ring->first[sector_of(ring, point.place)]] = point;
    }
    return ring;
}

static int has_room(const ballast_choice_t *choice, const ballast_candidate_t *candidate)
{
    apr_uint64_t busy = candidate->busy;
    return (!candidate->limit || busy < candidate->limit) &&
           (!choice->key_bound || busy < NEVER_SPILL_BELOW ||
            busy * choice->total_weight * 100 <
                (choice->total_busy + 1) * candidate->weight * choice->key_bound);
}

static void consider(const ballast_choice_t *choice, const ring_t *ring, point_t point,
                     apr_uint32_t probe, nearest_t *nearest)
{
    double gap = (apr_uint32_t)(point.place - probe);

    /* Without this variable, a 32-bit x86 would keep more digits, and break ties in another way. */
    double reach = nearest->distance * ring->heaviest;
    if (gap > reach) {
        return;
    }
    const ballast_candidate_t *candidate = choice->candidates[point.candidate];
    double distance = gap / candidate->weight;
    if (has_room(choice, candidate) &&
        (distance < nearest->distance ||
         (distance == nearest->distance &&
          candidate->id < choice->candidates[nearest->candidate]->id))) {
        *nearest = (nearest_t){point.candidate, distance};
    }
}

/* All probes advance together, a sector at a time, until none can come any nearer. */
static int search(const ballast_choice_t *choice, const ring_t *ring)
{
    apr_uint32_t probes[PROBES];
    for (int i = 0; i < PROBES; i++) {
        probes[i] = place_of(choice->key, i);
        __builtin_prefetch(&ring->first[sector_of(ring, probes[i])]);
    }
    nearest_t nearest = {BALLAST_CHOOSE_NONE, 0x1p33};
    double width = 0x1p32 / ring->size;
    for (apr_uint32_t step = 0;
         step < ring->size && (step - 1.0) * width <= nearest.distance * ring->heaviest; step++) {
        for (int i = 0; i < PROBES; i++) {
            apr_uint32_t sector = sector_of(ring, probes[i]) + step;
            sector -= sector < ring->size ? 0 : ring->size;
            for (apr_uint32_t n = ring->first[sector]; n < ring->first[sector + 1]; n++) {
                consider(choice, ring, ring->points[n], probes[i], &nearest);
            }
        }
    }
    return nearest.candidate;
}

static int choose(const ballast_choice_t *choice)
{
    if (choice->key && !*choice->cache) {
        *choice->cache = build(choice);
    }
    int found =
        choice->key && *choice->cache ? search(choice, *choice->cache) : BALLAST_CHOOSE_NONE;
    if (found >= 0) {
        return found;
    }

    /* Requests without a key would otherwise all go to one member. */
    return choice->count <= BALLAST_SMALL_POOL
               ? ballast_cheapest(choice, NULL, NULL)
               : (int)((*choice->turn)++ % (apr_uint64_t)choice->count);
}

const ballast_lbmethod_t ballast_byhash = {
    .version = BALLAST_LBMETHOD_VERSION, .name = "byhash", .choose = choose, .wants_key = 1};
