/* What this layer keeps in the scoreboard beside each member. Core never reads it. */
#ifndef BALLAST_MEMBERS_EXTENSION_H
#define BALLAST_MEMBERS_EXTENSION_H

#include "httpd/mod_proxy/sizes.h"
#include "httpd/runtime.h"

/* See addresses.h. The balancer's lock guards `list`. */
typedef struct {
    ballast_word_t version;          /* moves when `list` changes; 0 while it is empty */
    ballast_word_t failing;          /* the last lookup failed */
    _Atomic apr_time_t asked, pause; /* when the last lookup began; when the next may */
    char list[200];                  /* as many as fit, as text, separated by spaces */
} ballast_addresses_t;

typedef struct {
    apr_uint32_t generation;    /* of the member that it mirrors */
    apr_uint32_t configuration; /* that gave it its connection parameters */
    apr_uint64_t revision;      /* of the settings that it shows */
    unsigned told;              /* the status as we last wrote it */
    ballast_addresses_t addresses;
    proxy_worker_shared shared;
} ballast_extension_t;

#define BALLAST_EXTENSION_SIZE BALLAST_SIZE_WITH_SHARED(ballast_extension_t)

static inline ballast_extension_t *ballast_extension_at(apr_uint32_t slot)
{
    return ballast_member_extension(ballast.board, slot);
}

/* For a new member, and for one that a reload has given other parameters. */
void ballast_extension_start(ballast_extension_t *extension, apr_uint32_t generation,
                             const proxy_worker_shared *pattern);
void ballast_extension_renew(ballast_extension_t *extension, const proxy_worker_shared *pattern);

/* Takes mod_proxy_hcheck's verdict, and shows it the member's state. Needs the balancer's lock. */
void ballast_extension_exchange(ballast_member_t *member, ballast_extension_t *extension);

/* At each start and reload. */
void ballast_extensions_forget_checks(void);

#endif
