/* Bringing back edits that were saved outside the scoreboard. */
#ifndef BALLAST_RESTORE_H
#define BALLAST_RESTORE_H

#include "core/edit/configure.h"

typedef struct {
    const ballast_field_t *field;
    const char *value;
    const char *configured; /* what it overrode */
    apr_uint32_t variants;
    bool is_local;
    const ballast_edit_note_t *note; /* may be NULL */
} ballast_saved_override_t;

typedef struct {
    const char *url;
    bool added, removed;
    bool is_local; /* its addition, removal or return */
    enum { BALLAST_TRUST_UNKNOWN, BALLAST_TRUSTED, BALLAST_UNTRUSTED } trust; /* of an added one */
    const char *discovery; /* its BallastDiscover line, as "KIND TARGET"; or NULL */
    const char *name;      /* may be NULL */
    bool absent;           /* that line no longer lists it */
    bool untested;         /* no probe of it had passed */
    ballast_field_set_t declared;
    ballast_member_settings_t settings; /* only the declared ones count */
    apr_array_header_t *overrides;
} ballast_saved_member_t;

typedef struct {
    const char *vhost, *name, *nonce, *secret;
    const char *fleet; /* may be NULL */
    apr_uint64_t serial;
    apr_array_header_t *overrides; /* of ballast_saved_override_t */
    apr_array_header_t *members;   /* of ballast_saved_member_t */
} ballast_saved_balancer_t;

/* After ballast_configure(): submits the saved edits of those balancers that are new to the
 * scoreboard and are kept at least as well as `least`. The rules are those of a reload. */
ballast_problem_t *ballast_restore(ballast_board_t *board, const ballast_plan_t *plan,
                                   const apr_array_header_t *saved, ballast_keeping_t least,
                                   const char *why);

#endif
