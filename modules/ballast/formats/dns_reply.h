/* The records in a DNS reply, and the members that SRV records stand for. No I/O. */
#ifndef BALLAST_DNS_REPLY_H
#define BALLAST_DNS_REPLY_H

#include "core/fields.h"

#include <arpa/nameser.h>

typedef struct {
    int type;          /* ns_t_a, ns_t_aaaa or ns_t_srv */
    const char *owner; /* in lower case, without a dot at the end */
    const char *value; /* an address, or for SRV a name of that kind: empty for "." */
    int priority, weight, port;
} ballast_record_t;

typedef struct {
    int code;                    /* such as ns_r_noerror */
    apr_array_header_t *answers; /* of ballast_record_t: those of the type that was asked for */
    apr_array_header_t *extras;  /* the addresses that came along with them */
    apr_uint32_t ttl;            /* the shortest of them all, or APR_UINT32_MAX */
    bool is_referral; /* the server has no answer, as it neither owns the name nor looks it up */
} ballast_dns_reply_t;

/* False if the bytes are no DNS reply, or name a target that cannot be a host. */
bool ballast_dns_reply_read(apr_pool_t *pool, const unsigned char *bytes, int length, int type,
                            ballast_dns_reply_t *reply);

/* Gives `settings` the route, load factor and lbset of one of the SRV `records`. */
void ballast_srv_settings(const apr_array_header_t *records, const ballast_record_t *record,
                          ballast_member_settings_t *settings);

#endif
