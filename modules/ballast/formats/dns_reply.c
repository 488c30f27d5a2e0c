#include "formats/dns_reply.h"

#include "core/text.h"

#include <apr_lib.h>
#include <arpa/inet.h>
#include <resolv.h>
#include <string.h>

#define AUTHORITATIVE 0x04 /* in the header's third byte */
#define RECURSES 0x80      /* in its fourth */
#define SRV_NUMBERS_SIZE 6
#define HIGHEST_LBSET 99
#define HIGHEST_FACTOR 100

static const char *lowered(apr_pool_t *pool, const char *name)
{
    char *copy = apr_pstrdup(pool, strcmp(name, ".") == 0 ? "" : name);
    for (char *at = copy; *at; at++) {
        *at = (char)apr_tolower(*at);
    }
    return copy;
}

static bool read_srv(apr_pool_t *pool, const ns_msg *message, const ns_rr *raw,
                     ballast_record_t *record)
{
    const unsigned char *data = ns_rr_rdata(*raw);
    char target[BALLAST_HOST_SIZE];
    if (ns_rr_rdlen(*raw) <= SRV_NUMBERS_SIZE ||
        dn_expand(ns_msg_base(*message), ns_msg_end(*message), data + SRV_NUMBERS_SIZE, target,
                  sizeof target) < 0) {
        return false;
    }
    record->priority = (int)ns_get16(data);
    record->weight = (int)ns_get16(data + 2);
    record->port = (int)ns_get16(data + 4);
    record->value = lowered(pool, target);
    return !record->value[strspn(record->value, "abcdefghijklmnopqrstuvwxyz0123456789-_.")];
}

static bool read_address(apr_pool_t *pool, const ns_rr *raw, ballast_record_t *record)
{
    bool is_six = record->type == ns_t_aaaa;
    return ns_rr_rdlen(*raw) == (is_six ? NS_IN6ADDRSZ : NS_INADDRSZ) &&
           (record->value = inet_ntop(is_six ? AF_INET6 : AF_INET, ns_rr_rdata(*raw),
                                      apr_palloc(pool, INET6_ADDRSTRLEN), INET6_ADDRSTRLEN));
}

static bool read_section(apr_pool_t *pool, ns_msg *message, ns_sect section, int type,
                         ballast_dns_reply_t *reply)
{
    for (int i = 0; i < ns_msg_count(*message, section); i++) {
        ns_rr raw;
        if (ns_parserr(message, section, i, &raw) < 0) {
            return false;
        }
        ballast_record_t record = {.type = (int)ns_rr_type(raw),
                                   .owner = lowered(pool, ns_rr_name(raw))};
        bool is_address = record.type == ns_t_a || record.type == ns_t_aaaa;
        bool is_wanted = section == ns_s_an ? record.type == type : is_address && type == ns_t_srv;
        if ((is_wanted || section == ns_s_an) && ns_rr_ttl(raw) < reply->ttl) {
            reply->ttl = ns_rr_ttl(raw);
        }
        if (!is_wanted) {
            continue;
        }
        if (is_address ? !read_address(pool, &raw, &record)
                       : !read_srv(pool, message, &raw, &record)) {
            return false;
        }
        APR_ARRAY_PUSH(section == ns_s_an ? reply->answers : reply->extras, ballast_record_t) =
            record;
    }
    return true;
}

bool ballast_dns_reply_read(apr_pool_t *pool, const unsigned char *bytes, int length, int type,
                            ballast_dns_reply_t *reply)
{
    *reply = (ballast_dns_reply_t){0, apr_array_make(pool, 4, sizeof(ballast_record_t)),
                                   apr_array_make(pool, 0, sizeof(ballast_record_t)),
                                   APR_UINT32_MAX, false};
    ns_msg message;
    if (ns_initparse(bytes, length, &message) < 0) {
        return false;
    }
    reply->code = bytes[3] & 0x0f;
    reply->is_referral = reply->code == ns_r_noerror && !ns_msg_count(message, ns_s_an) &&
                         !(bytes[2] & AUTHORITATIVE) && !(bytes[3] & RECURSES);

    /* dnsmasq garbles their names in a long reply. They can be asked for instead. */
    if (!read_section(pool, &message, ns_s_ar, type, reply)) {
        apr_array_clear(reply->extras);
    }
    return read_section(pool, &message, ns_s_an, type, reply);
}

/* The priority's place among the different ones. */
static int rank_of(const apr_array_header_t *records, int priority)
{
    const ballast_record_t *all = (const ballast_record_t *)records->elts;
    int rank = 0;
    for (int above = priority; above >= 0 && rank < HIGHEST_LBSET; rank += above >= 0) {
        int next = -1;
        for (int i = 0; i < records->nelts; i++) {
            next = all[i].priority < above && all[i].priority > next ? all[i].priority : next;
        }
        above = next;
    }
    return rank;
}

/* Numbers that fit are taken as they are. A weight of 0 means very little beside other weights, and
 * an equal share among its like. */
void ballast_srv_settings(const apr_array_header_t *records, const ballast_record_t *record,
                          ballast_member_settings_t *settings)
{
    const ballast_record_t *all = (const ballast_record_t *)records->elts;
    int heaviest = 0;
    int last = 0;
    for (int i = 0; i < records->nelts; i++) {
        last = all[i].priority > last ? all[i].priority : last;
        heaviest = all[i].priority == record->priority && all[i].weight > heaviest ? all[i].weight
                                                                                   : heaviest;
    }
    apr_int64_t hundredths = heaviest > HIGHEST_FACTOR
                                 ? record->weight * 100 * HIGHEST_FACTOR / heaviest
                                 : (heaviest ? record->weight : 1) * 100;
    settings->loadfactor = hundredths ? hundredths : 1;
    settings->lbset = last > HIGHEST_LBSET ? rank_of(records, record->priority) : record->priority;
    BALLAST_COPY(settings->route, record->value);
    settings->route[strcspn(settings->route, ".")] = '\0';
}
