#include "core/source.h"

#define DISCOVERED(kind)                                                                           \
    {                                                                                              \
        .name = (kind), .keeps_removal = true, .saves_overrides = true, .tells_of_joins = true,    \
        .tells_of_leaves = true                                                                    \
    }

static const ballast_source_rules_t rules[BALLAST_SOURCES] = {
    [BALLAST_SOURCE_NONE] = {.name = "none"},
    [BALLAST_SOURCE_CONFIG] = {.name = "config",
                               .keeps_removal = true,
                               .saves_overrides = true,
                               .takes_over = true,
                               .tells_of_leaves = true},
    [BALLAST_SOURCE_API] = {.name = "api",
                            .is_edit = true,
                            .saves_overrides = true,
                            .tells_of_joins = true,
                            .tells_of_leaves = true},
    [BALLAST_SOURCE_SPAWN] = {.name = "spawn", .is_local = true},
    [BALLAST_SOURCE_DNS] = DISCOVERED("dns"),
    [BALLAST_SOURCE_SRV] = DISCOVERED("srv"),
    [BALLAST_SOURCE_FILE] = DISCOVERED("file"),
};

const ballast_source_rules_t *ballast_rules_of(apr_uint32_t source)
{
    return &rules[source < BALLAST_SOURCES ? source : BALLAST_SOURCE_NONE];
}
