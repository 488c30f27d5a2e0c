#include "httpd/fleet/figures.h"

#include "core/text.h"
#include "formats/json.h"
#include "httpd/config/fleet_line.h"

#define MOST (APR_INT64_C(1) << 40) /* that is believed of any figure */

static const char *key_of(apr_pool_t *pool, ballast_balancer_name_t name, apr_uint64_t step)
{
    return ballast_text_printable(
        pool, apr_psprintf(pool, "%s/%s %" APR_UINT64_T_HEX_FMT, name.vhost, name.name, step));
}

static json_t *write_side(const ballast_tallies_t *side)
{
    json_t *numbers = json_pack("[IIII]", (json_int_t)side->requests, (json_int_t)side->errors,
                                (json_int_t)side->refusals, (json_int_t)side->overdue);
    for (int bin = 0; bin < BALLAST_LATENCY_BINS; bin++) {
        json_array_append_new(numbers, json_integer((json_int_t)side->bins[bin]));
    }
    return numbers;
}

static json_t *write_summary(const ballast_summary_t *side)
{
    return json_pack("[IIIII]", (json_int_t)side->requests, (json_int_t)side->errors,
                     (json_int_t)side->refusals, (json_int_t)side->p50, (json_int_t)side->p95);
}

static apr_int64_t number_at(const json_t *numbers, int index)
{
    json_int_t number = json_integer_value(json_array_get(numbers, (size_t)index));
    return number > 0 && number < MOST ? number : 0;
}

static ballast_tallies_t read_side(const json_t *numbers)
{
    ballast_tallies_t side = {(apr_uint64_t)number_at(numbers, 0),
                              (apr_uint64_t)number_at(numbers, 1),
                              .refusals = (apr_uint64_t)number_at(numbers, 2),
                              .overdue = (apr_uint64_t)number_at(numbers, 3)};
    for (int bin = 0; bin < BALLAST_LATENCY_BINS; bin++) {
        side.bins[bin] = (apr_uint64_t)number_at(numbers, 4 + bin);
    }
    return side;
}

static ballast_summary_t read_summary(const json_t *numbers)
{
    return (ballast_summary_t){
        number_at(numbers, 0) % BALLAST_MOST_SHOWN, number_at(numbers, 1) % BALLAST_MOST_SHOWN,
        number_at(numbers, 2) % BALLAST_MOST_SHOWN, number_at(numbers, 3) % BALLAST_MOST_SHOWN,
        number_at(numbers, 4) % BALLAST_MOST_SHOWN};
}

json_t *ballast_figures_report(apr_pool_t *pool)
{
    json_t *rollouts = NULL;
    for (int i = 0; i < ballast.locals->nelts; i++) {
        const ballast_local_balancer_t *local =
            APR_ARRAY_IDX(ballast.locals, i, ballast_local_balancer_t *);
        if (local->roster->balancer->canary.state != BALLAST_RUNNING) {
            continue;
        }
        const ballast_situation_t *situation = ballast_situation(pool, local->roster);
        const ballast_canary_t *canary = &situation->canary;
        json_t *item = json_pack("{s[oo]}", "figures", write_side(&canary->reported.canary),
                                 write_side(&canary->reported.rest));
        if (strcmp(situation->rollout.leader, ballast.fleet->server) == 0) {
            json_object_set_new(
                item, "standing",
                json_pack("[ooo]", write_summary(&canary->standing.canary),
                          write_summary(&canary->standing.rest),
                          ballast_json_text(pool, BALLAST_DUP(pool, canary->standing.reason))));
        }
        rollouts = rollouts ? rollouts : json_object();
        json_object_set_new(rollouts, key_of(pool, situation->name, canary->step), item);
    }
    return rollouts;
}

static json_t *read_reports(ballast_etcd_t *etcd, const char *key)
{
    json_t *reply =
        ballast_etcd_transact(etcd, NULL, json_pack("[o]", ballast_etcd_get(key, false)));
    ballast_etcd_keep_leased(ballast_etcd_found(reply, 0));
    return reply;
}

/* A new reference to one field of what a report has on the step, or NULL. */
static json_t *field_of(apr_pool_t *pool, const json_t *pair, const ballast_situation_t *situation,
                        const char *name)
{
    json_auto_t *report = json_loads(ballast_etcd_value(pool, pair), 0, NULL);
    const json_t *item = json_object_get(json_object_get(report, "rollouts"),
                                         key_of(pool, situation->name, situation->canary.step));
    return json_incref(json_object_get(item, name));
}

bool ballast_figures_gather(apr_pool_t *pool, ballast_etcd_t *etcd,
                            const ballast_situation_t *situation, ballast_comparison_t *sum)
{
    json_auto_t *reply = read_reports(etcd, BALLAST_REPORTS);
    const char *own = ballast_report_key(pool);
    size_t i;
    const json_t *pair;
    json_array_foreach (ballast_etcd_found(reply, 0), i, pair) {
        json_auto_t *sides = field_of(pool, pair, situation, "figures");
        if (strcmp(ballast_etcd_key(pool, pair), own) != 0) {
            ballast_comparison_add(sum,
                                   &(ballast_comparison_t){read_side(json_array_get(sides, 0)),
                                                           read_side(json_array_get(sides, 1))});
        }
    }
    return reply != NULL;
}

bool ballast_figures_ask_leader(apr_pool_t *pool, ballast_etcd_t *etcd,
                                const ballast_situation_t *situation, ballast_standing_t *standing)
{
    json_auto_t *reply = read_reports(
        etcd, apr_pstrcat(pool, BALLAST_REPORTS, situation->rollout.leader, "/", NULL));
    size_t i;
    const json_t *pair;
    json_array_foreach (ballast_etcd_found(reply, 0), i, pair) {
        json_auto_t *given = field_of(pool, pair, situation, "standing");
        const char *reason = json_string_value(json_array_get(given, 2));
        if (reason) {
            standing->canary = read_summary(json_array_get(given, 0));
            standing->rest = read_summary(json_array_get(given, 1));
            BALLAST_COPY(standing->reason, reason);
        }
    }
    return !reply || json_array_size(ballast_etcd_found(reply, 0)) > 0;
}
