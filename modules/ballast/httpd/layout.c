#include "httpd/layout.h"

#include "checksum.h"
#include "core/text.h"

/* The first release numbered its layout by hand, as 1. */
#define DERIVED 0x80000000U

static apr_uint64_t mix_in(apr_uint64_t digest, apr_uint64_t value)
{
    return digest * 1000003 + value;
}

/* A field's place in its table is its bit among the overrides. */
static apr_uint64_t mix_in_order(apr_uint64_t digest, const ballast_fields_t *table)
{
    for (int i = 0; i < table->count; i++) {
        digest = mix_in(digest, ballast_hash(table->fields[i].name));
    }
    return digest;
}

/* The sizes cover what the definitions take from the compiler, APR and mod_proxy. */
apr_uint32_t ballast_layout(void)
{
    const apr_size_t sizes[] = {sizeof(ballast_header_t), sizeof(ballast_balancer_t),
                                sizeof(ballast_member_t), sizeof(ballast_lease_t),
                                BALLAST_EXTENSION_SIZE};
    apr_uint64_t digest = BALLAST_TYPES_CHECKSUM;
    for (int i = 0; i < BALLAST_COUNT_OF(sizes); i++) {
        digest = mix_in(digest, sizes[i]);
    }
    digest = mix_in_order(mix_in_order(digest, &ballast_member_fields), &ballast_balancer_fields);
    return (apr_uint32_t)(digest ^ digest >> 32) | DERIVED;
}
