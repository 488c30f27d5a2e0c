#include "core/rollout.h"

#include "core/text.h"
#include "core/values.h"

#include <stddef.h>
#include <string.h>

#define ITEM(key, member, kind)                                                                    \
    {                                                                                              \
        .name = (key), .type = BALLAST_##kind, .offset = offsetof(ballast_rollout_t, member),      \
        .size = sizeof(((ballast_rollout_t *)0)->member), .initial = "", .max = APR_INT64_MAX      \
    }
#define SIDE(side)                                                                                 \
    ITEM(#side ".requests", standing.side.requests, COUNT),                                        \
        ITEM(#side ".errors", standing.side.errors, COUNT),                                        \
        ITEM(#side ".4xx", standing.side.refusals, COUNT),                                         \
        ITEM(#side ".p50", standing.side.p50, DURATION),                                           \
        ITEM(#side ".p95", standing.side.p95, DURATION)

/* After the state and the group, as key=value. The last may have spaces. */
static const ballast_field_t items[] = {
    ITEM("shut", is_shut, FLAG),
    ITEM("steps", steps, TEXT),
    ITEM("step", step, COUNT),
    ITEM("interval", interval, DURATION),
    ITEM("wasclosed", was_closed, FLAG),
    ITEM("started", started, TEXT),
    ITEM("leader", leader, TEXT),
    ITEM("others", others, TEXT),
    SIDE(canary),
    SIDE(rest),
    ITEM("reason", standing.reason, TEXT),
};
static const ballast_fields_t table = {items, BALLAST_COUNT_OF(items), sizeof(ballast_rollout_t)};

const char *const ballast_rollout_state_names[BALLAST_ROLLOUT_STATES] = {"", "running", "promoted",
                                                                         "rolled-back", "aborted"};

ballast_rollout_state_t ballast_rollout_head(const char *text, char group[BALLAST_GROUP_SIZE])
{
    *group = '\0';
    for (ballast_rollout_state_t state = BALLAST_RUNNING; state < BALLAST_ROLLOUT_STATES; state++) {
        apr_size_t length = strlen(ballast_rollout_state_names[state]);
        if (strncmp(text, ballast_rollout_state_names[state], length) == 0 && text[length] == ' ') {
            apr_cpystrn(group, text + length + 1, BALLAST_GROUP_SIZE);
            group[strcspn(group, " ")] = '\0';
            return ballast_tidy_group(group) && *group ? state : BALLAST_NO_ROLLOUT;
        }
    }
    return BALLAST_NO_ROLLOUT;
}

bool ballast_rollout_shuts(const char *text)
{
    static const char third_word[] = " shut=On ";
    const char *group = strchr(text, ' ');
    return group &&
           strncmp(group + 1 + strcspn(group + 1, " "), third_word, strlen(third_word)) == 0;
}

int ballast_steps_read(apr_pool_t *pool, const char *text, apr_uint32_t shares[BALLAST_MOST_STEPS],
                       const char **fault)
{
    int count = 0;
    *fault = NULL;
    while (!*fault && *(text += strspn(text, ", "))) {
        const char *step = apr_pstrndup(pool, text, strcspn(text, ", "));
        apr_uint32_t share = 0;
        if (!ballast_share_read(&text, &share) || !share) {
            *fault = apr_psprintf(
                pool,
                "The step \"%.32s\" is no share above 0 and up to 100, with at most two decimals.",
                step);
        } else if (count && share <= shares[count - 1]) {
            *fault =
                apr_psprintf(pool, "The step %.32s is no larger than the one before it.", step);
        } else if (!count && share == BALLAST_WHOLE) {
            *fault = "The first step must be below 100, or there is nothing to compare with.";
        } else if (count == BALLAST_MOST_STEPS) {
            *fault = "There may be at most " APR_STRINGIFY(BALLAST_MOST_STEPS) " steps.";
        } else {
            shares[count++] = share;
        }
    }
    *fault = *fault || count ? *fault : "There must be at least one step.";
    return *fault ? 0 : count;
}

/* Keys that a later release has added are passed over. */
static bool read_items(apr_pool_t *pool, const char *text, ballast_rollout_t *rollout)
{
    while (*(text += strspn(text, " "))) {
        apr_size_t key = strcspn(text, "= ");
        const ballast_field_t *item = ballast_field_named(&table, apr_pstrndup(pool, text, key));
        apr_size_t length = item == &items[table.count - 1] ? strlen(text) : strcspn(text, " ");
        if (item && text[key] == '=' &&
            ballast_value_parse(pool, item, apr_pstrndup(pool, text + key + 1, length - key - 1),
                                rollout)) {
            return false;
        }
        text += length;
    }
    return true;
}

ballast_rollout_t ballast_rollout_read(apr_pool_t *pool, const char *text)
{
    ballast_rollout_t rollout = {0};
    apr_uint32_t shares[BALLAST_MOST_STEPS];
    const char *fault;
    rollout.state = ballast_rollout_head(text, rollout.group);
    if (!rollout.state || !read_items(pool, text, &rollout) || rollout.step < 1 ||
        rollout.step > ballast_steps_read(pool, rollout.steps, shares, &fault)) {
        return (ballast_rollout_t){0};
    }
    ballast_split_t others = ballast_split_read(rollout.others);
    bool fits = others.count && others.count < BALLAST_MOST_PARTS &&
                ballast_split_find(&others, rollout.group) < 0;
    return fits ? rollout : (ballast_rollout_t){0};
}

const char *ballast_rollout_text(apr_pool_t *pool, const ballast_rollout_t *rollout)
{
    const char *text =
        apr_pstrcat(pool, ballast_rollout_state_names[rollout->state], " ", rollout->group, NULL);
    for (int i = 0; i < table.count; i++) {
        text = apr_pstrcat(pool, text, " ", items[i].name, "=",
                           ballast_value_text(pool, &items[i], rollout), NULL);
    }
    return text;
}

apr_uint32_t ballast_rollout_share(apr_pool_t *pool, const ballast_rollout_t *rollout)
{
    apr_uint32_t shares[BALLAST_MOST_STEPS] = {0};
    const char *fault;
    ballast_steps_read(pool, rollout->steps, shares, &fault);
    return shares[rollout->step - 1];
}

const char *ballast_rollout_split(apr_pool_t *pool, const ballast_rollout_t *rollout,
                                  apr_uint32_t share)
{
    ballast_split_t split = ballast_split_read(rollout->others);
    ballast_split_scale(&split, BALLAST_WHOLE - share);
    split.parts[split.count].share = share;
    BALLAST_COPY(split.parts[split.count].group, rollout->group);
    split.count++;
    return ballast_split_text(pool, &split);
}

static apr_int64_t bounded(apr_uint64_t count)
{
    return count < BALLAST_MOST_SHOWN ? (apr_int64_t)count : BALLAST_MOST_SHOWN;
}

static ballast_summary_t summary_of(const ballast_tallies_t *side)
{
    return (ballast_summary_t){bounded(side->requests), bounded(side->errors),
                               bounded(side->refusals), ballast_side_percentile(side, 50),
                               ballast_side_percentile(side, 95)};
}

ballast_standing_t ballast_standing_of(const ballast_comparison_t *figures, const char *reason)
{
    ballast_standing_t standing = {summary_of(&figures->canary), summary_of(&figures->rest), ""};
    BALLAST_COPY(standing.reason, reason);
    return standing;
}

const char *ballast_rollout_title(apr_pool_t *pool, const ballast_rollout_t *rollout)
{
    if (rollout->state == BALLAST_RUNNING) {
        return apr_psprintf(pool, "%s at %s%%", rollout->group,
                            ballast_share_text(pool, ballast_rollout_share(pool, rollout)));
    }
    return apr_pstrcat(pool, rollout->group, rollout->state ? " " : "",
                       ballast_rollout_state_names[rollout->state], NULL);
}

static const char *side_text(apr_pool_t *pool, const ballast_summary_t *side)
{
    const char *refusals =
        side->refusals ? apr_psprintf(pool, ", %d 4xx", (int)side->refusals) : "";
    const char *latency = side->p50 ? apr_psprintf(pool, ", median %.0f ms, p95 %.0f ms",
                                                   (double)side->p50 / 1e3, (double)side->p95 / 1e3)
                                    : "";
    return apr_psprintf(pool, "%d requests, %d errors%s%s", (int)side->requests, (int)side->errors,
                        refusals, latency);
}

const char *ballast_rollout_account(apr_pool_t *pool, const ballast_rollout_t *rollout)
{
    const ballast_standing_t *standing = &rollout->standing;
    if (!standing->canary.requests && !standing->rest.requests) {
        return *standing->reason ? apr_pstrdup(pool, standing->reason) : NULL;
    }
    return apr_psprintf(pool, "%s; %s: %s; the rest: %s", standing->reason, rollout->group,
                        side_text(pool, &standing->canary), side_text(pool, &standing->rest));
}
