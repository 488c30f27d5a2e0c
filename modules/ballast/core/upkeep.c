#include "core/upkeep.h"

#include "core/diagnosis.h"
#include "core/edit/draft.h"
#include "core/edit/records.h"
#include "core/health.h"
#include "core/lease.h"
#include "core/queue.h"

#define HALF_LIFE apr_time_from_sec(10)

static void halve_recent_figures(ballast_roster_t *roster)
{
    for (int i = 0; i < roster->count; i++) {
        ballast_candidate_t *candidate = &roster->members[i]->candidate;
        candidate->recent_bytes /= 2;
        candidate->recent_sticky_bytes /= 2;
        roster->members[i]->health.tally.attempts /= 2;
        roster->members[i]->health.tally.errors /= 2;
    }
}

static void keep_balancer(ballast_roster_t *roster, apr_time_t now)
{
    ballast_balancer_t *balancer = roster->balancer;
    ballast_roster_lock(roster, now);
    if (now - balancer->decayed >= HALF_LIFE) {
        balancer->decayed = now;
        halve_recent_figures(roster);
    }
    ballast_health_find_hangs(roster, now);
    ballast_queue_serve(roster, now);
    ballast_diagnose(roster, now);
    ballast_roster_unlock(roster);
}

bool ballast_upkeep(ballast_board_t *board)
{
    apr_time_t now = board->host.now();
    apr_time_t due = board->header->next_upkeep;
    if (now < due || !atomic_compare_exchange_strong(&board->header->next_upkeep, &due,
                                                     now + BALLAST_UPKEEP_EVERY * 9 / 10)) {
        return false;
    }
    ballast_reclaim_orphans(board);
    board->header->first_free_lease = 0;
    for (apr_uint32_t slot = 0; slot < ballast_balancer_slots(board); slot++) {
        keep_balancer(&board->rosters[slot], now);
    }
    ballast_edit_lock(board);
    ballast_records_sweep(board);
    ballast_edit_unlock(board);
    return true;
}
