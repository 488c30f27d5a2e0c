/* A DNS reply, as the answer to each type of query. */
#include "fuzz.h"

#include "core/syntax.h"
#include "formats/dns_reply.h"

void fuzz(const char *bytes, apr_size_t length)
{
    static const int types[] = {ns_t_a, ns_t_aaaa, ns_t_srv};
    for (int i = 0; i < BALLAST_COUNT_OF(types); i++) {
        ballast_dns_reply_t reply;
        bool readable = ballast_dns_reply_read(rig.pool, (const unsigned char *)bytes, (int)length,
                                               types[i], &reply);
        for (int j = 0; readable && j < reply.answers->nelts; j++) {
            const ballast_record_t *record = &APR_ARRAY_IDX(reply.answers, j, ballast_record_t);
            ballast_member_settings_t settings = rig.plan.member_defaults;
            ballast_srv_settings(reply.answers, record, &settings);
            CHECK(record->type == types[i] && ballast_tidy_host((char *)record->value));
            CHECK(settings.loadfactor >= 1 && settings.loadfactor <= 10000 && settings.lbset <= 99);
        }
    }
}
