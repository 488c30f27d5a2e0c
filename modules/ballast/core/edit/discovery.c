#include "core/edit/discovery.h"

#include "core/edit/draft.h"
#include "core/events.h"
#include "core/text.h"

void ballast_discovery_report(ballast_board_t *board, ballast_ref_t balancer, int index,
                              ballast_discovery_report_t report)
{
    ballast_edit_lock(board);
    ballast_discovery_t *record = &board->balancers[balancer.slot].discoveries[index];
    if (board->header->configuration == board->configuration) {
        bool was_failing = *record->error;
        apr_time_t empty = record->empty ? record->empty : board->host.now();
        record->empty = report.is_empty ? empty : 0;
        record->succeeded = report.answered ? board->host.calendar() : record->succeeded;
        record->failures += report.error != NULL;
        BALLAST_COPY(record->error, report.error ? report.error : "");
        if (was_failing != (report.error != NULL)) {
            record->failing_since = board->host.calendar();
            char why[sizeof record->error];
            apr_snprintf(why, sizeof why, "%s %.*s: %s", ballast_rules_of(record->source)->name,
                         100, record->target,
                         was_failing ? "It has a good answer again." : report.error);
            ballast_event_record(board,
                                 (ballast_event_text_t){balancer.slot, NULL, report.who,
                                                        "discovery", was_failing ? "failing" : "ok",
                                                        was_failing ? "ok" : "failing", why});
        }
    }
    ballast_edit_unlock(board);
}

apr_interval_time_t ballast_discovery_empty_for(ballast_board_t *board, ballast_ref_t balancer,
                                                int index)
{
    ballast_edit_lock(board);
    const ballast_discovery_t *record = &board->balancers[balancer.slot].discoveries[index];
    bool has_members = false;
    for (apr_uint32_t slot = 0; !has_members && slot < ballast_member_slots(board); slot++) {
        const ballast_member_t *member = &board->members[slot];
        has_members = member->balancer == balancer.slot && member->presence == BALLAST_PRESENT &&
                      member->origin.discovery == record->id;
    }
    apr_interval_time_t span = record->empty ? board->host.now() - record->empty : 0;
    ballast_edit_unlock(board);
    return has_members ? span : -1;
}
