#include "core/edit/rebase.h"

#include "core/values.h"

#include <apr_strings.h>
#include <string.h>

/* Why an override cannot stay; or NULL, and then it is written to `next`. */
static const char *reason_to_drop(const ballast_drafter_t *drafter,
                                  const ballast_balancer_t *balancer,
                                  const ballast_rebase_t *settings, const ballast_field_t *field,
                                  void *next)
{
    if (drafter->drops_edits) {
        return BALLAST_PERSIST_OFF;
    }
    if (!settings->overrides_win && !*balancer->fleet.name &&
        (!ballast_value_equal(field, settings->configured, settings->planned) ||
         settings->moved_variants & ballast_field_bit(settings->table, field))) {
        return BALLAST_CONFIGURATION_WINS;
    }
    const char *value = ballast_value_text(drafter->pool, field, settings->live);
    const ballast_problem_t *problem = ballast_drafter_validate(drafter, balancer, field, value);
    problem = problem ? problem : ballast_value_parse(drafter->pool, field, value, next);
    return problem ? problem->detail : NULL;
}

void ballast_rebase(ballast_drafter_t *drafter, const ballast_balancer_t *balancer,
                    const ballast_rebase_t *settings)
{
    const ballast_fields_t *table = settings->table;
    apr_pool_t *pool = drafter->pool;
    apr_uint32_t slot = ballast_balancer_slot(drafter->board, balancer);
    union {
        ballast_member_settings_t member;
        ballast_balancer_settings_t balancer;
    } room;
    void *next = memcpy(&room, settings->planned, table->size);
    ballast_field_set_t kept = 0;
    for (const ballast_field_t *field = table->fields; field < table->fields + table->count;
         field++) {
        if (!(*settings->overridden & ballast_field_bit(table, field))) {
            continue;
        }
        const char *value = ballast_value_text(pool, field, settings->live);
        const char *why = reason_to_drop(drafter, balancer, settings, field, next);
        if (why) {
            ballast_drafter_tell(
                drafter, (ballast_event_text_t){slot, settings->member, NULL, field->name, value,
                                                ballast_value_text(pool, field, next), why});
        } else {
            kept |= ballast_field_bit(table, field);
            ballast_drafter_keep(drafter, slot, settings->member,
                                 field->internal ? apr_psprintf(pool, "the %s", field->name)
                                                 : apr_psprintf(pool, "%s=%s", field->name, value));
        }
    }
    memcpy(settings->configured, settings->planned, table->size);
    memcpy(settings->live, next, table->size);
    *settings->overridden = kept;
}
