/* Whether the evidence of its own traffic is enough to eject a member. Every function needs the
 * balancer's lock and a roster that is up to date, and changes nothing. */
#ifndef BALLAST_EJECTION_H
#define BALLAST_EJECTION_H

#include "core/roster.h"

/* Whether `other` shares `member`'s traffic, or would but for an ejection. */
bool ballast_is_sibling(const ballast_member_t *member, const ballast_member_t *other);

/* Whether ejectafter and ejectmax allow it. */
bool ballast_may_eject(const ballast_roster_t *roster, const ballast_member_t *member,
                       const ballast_balancer_settings_t *settings);

/* Whether it has siblings in rotation, and each has failed its last request or answers none.
 * Ejecting the member would then only add to their load. */
bool ballast_all_siblings_fail(const ballast_roster_t *roster, const ballast_member_t *member,
                               apr_time_t now);

/* Whether its error rate is far above its siblings'. */
bool ballast_is_outlier(const ballast_roster_t *roster, const ballast_member_t *member);

/* How many of the member's unanswered requests are still getting their bodies from clients. */
apr_uint32_t ballast_count_uploads(const ballast_roster_t *roster, const ballast_member_t *member,
                                   apr_time_t now);

/* How many requests the member has left waiting while its siblings answered theirs; 0 unless that
 * shows it to hang. */
int ballast_hung_requests(const ballast_roster_t *roster, const ballast_member_t *member,
                          apr_time_t now);

#endif
