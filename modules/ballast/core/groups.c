#include "core/groups.h"

#include "core/text.h"

#include <string.h>

apr_uint64_t ballast_group_id(const char *name)
{
    char bounded[BALLAST_GROUP_SIZE];
    BALLAST_COPY(bounded, name);
    return *bounded ? ballast_hash(bounded) : 0;
}

/* A group that was taken back stays closed until it is given a share again. */
static void close_failed_group(ballast_grouping_t *grouping, const ballast_split_t *split,
                               const char *record, bool is_halted)
{
    char group[BALLAST_GROUP_SIZE];
    ballast_rollout_state_t state = ballast_rollout_head(record, group);
    int part = state ? ballast_split_find(split, group) : -1;
    if (part >= 0 &&
        (state == BALLAST_RUNNING ? is_halted
                                  : ballast_rollout_shuts(record) && !split->parts[part].share)) {
        grouping->closed[grouping->closed_count++] = ballast_group_id(group);
    }
}

ballast_grouping_t ballast_grouping_of(const ballast_balancer_settings_t *settings, bool is_halted)
{
    char text[BALLAST_SPLIT_SIZE];
    BALLAST_COPY(text, settings->split);
    ballast_split_t split = ballast_split_read(text);
    BALLAST_COPY(text, settings->closedgroups);
    ballast_split_t closed = ballast_group_list_read(text);

    ballast_grouping_t grouping = {.count = split.count, .closed_count = closed.count};
    for (int i = 0; i < closed.count; i++) {
        grouping.closed[i] = ballast_group_id(closed.parts[i].group);
    }
    BALLAST_COPY(text, settings->rollout);
    close_failed_group(&grouping, &split, text, is_halted);
    for (int i = 0; i < split.count; i++) {
        const ballast_part_t *part = &split.parts[i];
        ballast_scope_t scope = strcmp(part->group, BALLAST_OTHERS) == 0
                                    ? BALLAST_UNNAMED
                                    : ballast_group_id(part->group);
        grouping.parts[i].scope = scope;
        grouping.parts[i].share = ballast_group_is_closed(&grouping, scope) ? 0 : part->share;
    }
    return grouping;
}

bool ballast_scope_includes(const ballast_grouping_t *grouping, ballast_scope_t scope,
                            apr_uint64_t group)
{
    if (scope > BALLAST_UNNAMED) {
        return group == scope;
    }
    for (int i = 0; scope == BALLAST_UNNAMED && i < grouping->count; i++) {
        if (grouping->parts[i].scope == group) {
            return false;
        }
    }
    return !ballast_group_is_closed(grouping, group);
}

ballast_scope_t ballast_scope_of(const ballast_grouping_t *grouping, apr_uint64_t group)
{
    ballast_scope_t shared = grouping->count ? BALLAST_UNNAMED : BALLAST_ALL_OPEN;
    return ballast_scope_includes(grouping, shared, group) ? shared : group;
}

/* The index that the number falls to, among weights of which some is above 0. */
static int weighted(const apr_uint32_t *weights, int count, apr_uint64_t number)
{
    apr_uint64_t total = 0;
    for (int i = 0; i < count; i++) {
        total += weights[i];
    }
    int index = 0;
    for (number %= total ? total : 1; index < count - 1 && number >= weights[index]; index++) {
        number -= weights[index];
    }
    return index;
}

int ballast_parts_pick(const ballast_grouping_t *grouping, ballast_parts_t parts,
                       apr_uint64_t number)
{
    apr_uint32_t shares[BALLAST_MOST_PARTS] = {0};
    for (int i = 0; i < grouping->count; i++) {
        shares[i] = parts >> i & 1 ? grouping->parts[i].share : 0;
    }
    return weighted(shares, grouping->count, number);
}

/* A round is as short as the shares allow: 20 requests for 95 and 5. */
static void begin_round(const ballast_grouping_t *grouping, apr_uint32_t *tickets)
{
    apr_uint32_t unit = 0;
    for (int i = 0; i < grouping->count; i++) {
        for (apr_uint32_t share = grouping->parts[i].share; share;) {
            apr_uint32_t rest = unit % share;
            unit = share;
            share = rest;
        }
    }
    for (int i = 0; unit && i < grouping->count; i++) {
        tickets[i] = grouping->parts[i].share / unit;
    }
}

int ballast_parts_deal(const ballast_grouping_t *grouping, ballast_parts_t parts,
                       apr_uint32_t tickets[BALLAST_MOST_PARTS], apr_uint64_t random)
{
    bool any_left = false;
    for (int i = 0; i < grouping->count; i++) {
        any_left |= parts >> i & 1 && tickets[i];
    }
    if (!any_left) {
        begin_round(grouping, tickets);
    }

    /* The part that is furthest behind in the round, so that its requests are spread over it. */
    apr_uint32_t left[BALLAST_MOST_PARTS] = {0};
    int chosen = 0;
    double most = 0;
    for (int i = 0; i < grouping->count; i++) {
        left[i] = parts >> i & 1 ? tickets[i] : 0;
        double behind = left[i] ? (left[i] - 0.5) / grouping->parts[i].share : 0;
        chosen = behind > most ? i : chosen;
        most = behind > most ? behind : most;
    }
    chosen = random ? weighted(left, grouping->count, random) : chosen;
    tickets[chosen]--;
    return chosen;
}
