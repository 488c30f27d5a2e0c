#include "httpd/manager/listing.h"

#include "formats/json.h"
#include "httpd/members/members.h"

#define AT_A_TIME 32

json_t *ballast_history_of(const ballast_view_t *view, int seconds)
{
    ballast_balancer_t *record = view->local->roster->balancer;
    ballast_sample_t samples[BALLAST_HISTORY_SECONDS];
    apr_time_t now = ballast_now();
    apr_time_t last = apr_time_now() - apr_time_usec(now) - APR_USEC_PER_SEC;
    ballast_balancer_lock(ballast.board, record);
    ballast_history_read(&record->history, now, samples);
    apr_time_t born = record->born;
    ballast_balancer_unlock(ballast.board, record);
    return ballast_json_history(samples + BALLAST_HISTORY_SECONDS - seconds, seconds, last, born);
}

typedef struct {
    const ballast_sink_t *sink;
    const ballast_listing_t *listing;
    ballast_member_settings_t first; /* of the first member that was sent */
    int sent;
} work_t;

static bool is_wanted(const ballast_listing_t *listing, const ballast_glance_t *member)
{
    char id[17];
    if (listing->ids) {
        apr_snprintf(id, sizeof id, "%016" APR_UINT64_T_HEX_FMT, member->id);
    }
    return !listing->ids || strstr(listing->ids, id);
}

static void send_some(work_t *work, apr_pool_t *pool, const ballast_balancer_snapshot_t *whole,
                      const int *indexes, int count)
{
    ballast_balancer_snapshot_t some =
        ballast_snapshot_some(pool, ballast.board, whole, indexes, count);
    if (!work->listing->watch) {
        ballast_members_show_parameters(pool, &some);
    }
    json_t *list = json_array();
    for (int i = 0; i < some.count; i++) {
        const ballast_member_snapshot_t *member = &some.members[i];
        bool is_first = !work->sent && !i;
        work->first = is_first ? member->live : work->first;
        json_array_append_new(
            list, ballast_json_brief_member(
                      pool, member, work->listing->watch && !is_first ? &work->first : NULL));
    }
    ballast_put(work->sink, work->sent && some.count ? "," : "");
    ballast_json_write_inside(work->sink, list);
    work->sent += some.count;
}

static void send_members(const request_rec *r, work_t *work,
                         const ballast_balancer_snapshot_t *balancer)
{
    apr_pool_t *scratch;
    apr_pool_create(&scratch, r->pool);
    int indexes[AT_A_TIME];
    int count = 0;
    work->sent = 0;
    ballast_put(work->sink, "\"members\":[");
    for (int i = 0; i < balancer->count && !r->connection->aborted; i++) {
        if (is_wanted(work->listing, &balancer->glances[i])) {
            indexes[count++] = i;
        }
        if (count == AT_A_TIME || (count && i == balancer->count - 1)) {
            send_some(work, scratch, balancer, indexes, count);
            apr_pool_clear(scratch);
            count = 0;
        }
    }
    ballast_put(work->sink, "]");
    apr_pool_destroy(scratch);
}

static void send_balancer(const ballast_manager_t *manager, work_t *work,
                          const ballast_balancer_snapshot_t *balancer)
{
    const ballast_listing_t *listing = work->listing;
    ballast_put(work->sink, "{");
    if (listing->shape != BALLAST_AS_MEMBERS) {
        json_t *head = ballast_json_balancer(manager->r->pool, balancer);
        if (listing->watch) {
            json_object_set_new(
                head, "history",
                ballast_history_of(ballast_manager_view(manager, balancer->ref), listing->watch));
        }
        ballast_json_write_inside(work->sink, head);
        ballast_put(work->sink, listing->content == BALLAST_WITHOUT_MEMBERS ? "" : ",");
    }
    if (listing->content == BALLAST_WITH_MEMBERS) {
        send_members(manager->r, work, balancer);
    } else if (listing->content == BALLAST_WITH_FIGURES) {
        ballast_json_write_figures(work->sink, balancer);
    }
    ballast_put(work->sink, "}");
}

void ballast_send_listing(const ballast_manager_t *manager, const ballast_sink_t *sink,
                          const ballast_listing_t *listing)
{
    work_t work = {sink, listing, .sent = 0};
    bool is_list = listing->shape == BALLAST_AS_BALANCERS;
    ballast_put(sink, is_list ? "{\"balancers\":[" : "");
    for (int i = 0; i < listing->count; i++) {
        ballast_put(sink, i ? "," : "");
        send_balancer(manager, &work, &listing->balancers[i]);
    }
    ballast_put(sink, is_list ? "]}\n" : "\n");
}
