/* Sticky routes and the affinity cookie. The lines are stickysession, stickysessionsep,
 * scolonpathdelim, a path, a query and a Cookie header. */
#include "fuzz.h"

#include "core/affinity.h"

static void fuzz_affinity(const char *cookies)
{
    ballast_signer_t signer = ballast_signer("secret", strlen("secret"), "app");
    CHECK(ballast_affinity_read(&signer, cookies, "ID") == 0);
    const char *value = ballast_affinity_write(rig.pool, &signer, cookies, "ID", 7);
    CHECK(strspn(value, "0123456789abcdef.") == strlen(value) && strlen(value) < 300);
    const char *returned = apr_pstrcat(rig.pool, cookies, "; ID=", value, NULL);
    CHECK(ballast_affinity_read(&signer, returned, "ID") == 7);
}

void fuzz(const char *bytes, apr_size_t length)
{
    rig_submit(rig_change(-1, "stickysession", fuzz_line(&bytes, &length)));
    rig_submit(rig_change(-1, "stickysessionsep", fuzz_line(&bytes, &length)));
    rig_submit(rig_change(-1, "scolonpathdelim", fuzz_line(&bytes, &length)));
    const char *path = fuzz_line(&bytes, &length);
    const char *query = fuzz_line(&bytes, &length);
    const char *cookies = fuzz_line(&bytes, &length);

    ballast_reservation_t reservation = rig_reservation(NULL);
    reservation.criteria.session =
        ballast_session_parse(rig.pool, reservation.criteria.settings, path, *query ? query : NULL,
                              *cookies ? cookies : NULL);
    CHECK(reservation.criteria.session.count <= BALLAST_MAX_CLAIMS);
    CHECK(ballast_acquire(&reservation) == BALLAST_GRANTED);
    CHECK(!reservation.decision.sticky ||
          strcmp(reservation.decision.claim->route, reservation.route) == 0);
    rig_release(&reservation, BALLAST_ANSWERED);
    fuzz_affinity(cookies);
}
