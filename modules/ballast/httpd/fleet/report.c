#include "httpd/fleet/report.h"

#include "core/closing.h"
#include "core/state.h"
#include "core/text.h"
#include "formats/json.h"
#include "httpd/fleet/document.h"
#include "httpd/fleet/figures.h"

#define MOST_ITEMS 1000 /* in each list */

typedef struct {
    const char *url, *hold;
    apr_uint32_t slot, busy;
    apr_uint64_t sticky;
    bool is_up;
} sighting_t;

typedef struct {
    apr_pool_t *pool;
    json_t *members, *problems, *unknown, *configured;
    int local_edits;
    bool is_partial; /* a member that a wait depends on is left out */
} work_t;

static const char *hold_of(const ballast_member_settings_t *live)
{
    return live->stopped    ? "stopped"
           : live->disabled ? "disabled"
           : live->draining ? "draining"
                            : "";
}

/* A member that is out, quiet and well needs no mention. One with local edits always gets it, since
 * those may keep it in service while the fleet takes it out. One that has left this server may
 * still have requests. */
static void look_at(work_t *work, const ballast_member_t *member, apr_array_header_t *sightings)
{
    work->local_edits +=
        __builtin_popcountll(member->local.fields) + (member->local.membership != 0);
    bool is_present = member->presence == BALLAST_PRESENT;
    if (!(is_present || member->candidate.busy) || ballast_rules_of(member->source)->is_local) {
        return;
    }
    const char *hold = is_present ? hold_of(&member->live) : "disabled";
    bool is_up = !is_present || !ballast_failed_its_check(&member->health);
    apr_uint64_t sticky = strcmp(hold, "draining") == 0 ? member->counters.sticky : 0;
    if (member->local.fields || (*hold && (member->candidate.busy || sticky || !is_up))) {
        APR_ARRAY_PUSH(sightings, sighting_t) =
            (sighting_t){BALLAST_DUP(work->pool, member->url),
                         hold,
                         ballast_member_slot(ballast.board, member),
                         member->candidate.busy,
                         sticky,
                         is_up};
    }
}

static json_t *item_of(apr_pool_t *pool, const ballast_balancer_plan_t *balancer)
{
    return json_pack("{so so}", "vhost", ballast_json_text(pool, balancer->vhost), "balancer",
                     ballast_json_text(pool, balancer->name));
}

static void add_members(work_t *work, const ballast_local_balancer_t *local)
{
    ballast_board_t *board = ballast.board;
    ballast_balancer_t *balancer = local->roster->balancer;
    apr_array_header_t *sightings = apr_array_make(work->pool, 0, sizeof(sighting_t));
    ballast_balancer_lock(board, balancer);
    work->local_edits += __builtin_popcountll(balancer->local.fields);
    for (apr_uint32_t slot = 0; slot < ballast_member_slots(board); slot++) {
        const ballast_member_t *member = &board->members[slot];
        if (member->balancer == local->plan.ref.slot && member->presence != BALLAST_FREE) {
            look_at(work, member, sightings);
        }
    }
    ballast_balancer_unlock(board, balancer);
    const apr_uint32_t *closed =
        sightings->nelts ? ballast_count_closed(work->pool, board, balancer) : NULL;
    for (int i = 0; i < sightings->nelts; i++) {
        const sighting_t *seen = &APR_ARRAY_IDX(sightings, i, sighting_t);
        apr_uint32_t gone = closed ? closed[seen->slot] : 0;
        apr_uint32_t busy = *seen->hold && seen->busy > gone ? seen->busy - gone : 0;
        if (json_array_size(work->members) >= MOST_ITEMS) {
            work->is_partial |= busy || strcmp(seen->hold, "disabled") != 0;
            continue;
        }
        json_t *item = item_of(work->pool, &local->plan);
        json_auto_t *rest = json_pack(
            "{so ss si sI sb}", "url", ballast_json_text(work->pool, seen->url), "hold", seen->hold,
            "busy", (int)busy, "sticky", (json_int_t)seen->sticky, "up", seen->is_up);
        json_object_update(item, rest);
        json_array_append_new(work->members, item);
    }
}

static void add_notes(const work_t *work, const ballast_local_balancer_t *local,
                      const json_t *texts, json_t *list, const char *key)
{
    for (size_t i = 0; i < json_array_size(texts) && json_array_size(list) < MOST_ITEMS; i++) {
        json_t *item = item_of(work->pool, &local->plan);
        json_object_set(item, key, json_array_get(texts, i));
        json_array_append_new(list, item);
    }
}

/* A balancer that is unknown has no URL. */
static void add_strangers(const work_t *work, json_t *strangers)
{
    const char *key;
    json_t *unused;
    json_object_foreach (strangers, key, unused) {
        const char *vhost = key + strnlen(key, strlen(BALLAST_DOCUMENTS));
        const char *slash = strrchr(vhost, '/');
        if (slash && strlen(vhost) < BALLAST_VHOST_SIZE + BALLAST_NAME_SIZE &&
            json_array_size(work->unknown) < MOST_ITEMS) {
            json_t *item =
                item_of(work->pool,
                        &(ballast_balancer_plan_t){
                            .vhost = apr_pstrmemdup(work->pool, vhost, (apr_size_t)(slash - vhost)),
                            .name = slash + 1});
            json_object_set_new(item, "url", json_string(""));
            json_array_append_new(work->unknown, item);
        }
    }
}

char *ballast_report_write(apr_pool_t *pool, const ballast_report_t *report)
{
    work_t work = {pool, json_array(), json_array(), .unknown = json_array(),
                   .configured = json_array()};
    for (int i = 0; i < ballast.locals->nelts; i++) {
        const ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        const json_t *notes = json_array_get(report->notes, (size_t)i);
        add_members(&work, local);
        add_notes(&work, local, json_object_get(notes, "problems"), work.problems, "detail");
        add_notes(&work, local, json_object_get(notes, "unknown"), work.unknown, "url");
        add_notes(&work, local, json_object_get(notes, "configured"), work.configured, "url");
    }
    add_strangers(&work, report->strangers);
    json_auto_t *whole =
        json_pack("{sI si sb so so so so so*}", "revision", (json_int_t)report->revision,
                  "localedits", work.local_edits, "partial", work.is_partial, "members",
                  work.members, "problems", work.problems, "unknown", work.unknown, "configured",
                  work.configured, "rollouts", ballast_figures_report(pool));
    return json_dumps(whole, JSON_COMPACT);
}
