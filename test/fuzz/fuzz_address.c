/* Members' addresses and names as people type them, one on each of two lines. */
#include "fuzz.h"

#include "formats/address.h"
#include "formats/input.h"

void fuzz(const char *bytes, apr_size_t length)
{
    const char *given = fuzz_line(&bytes, &length);
    const char *one = ballast_input_clean(rig.pool, given);
    const char *other = fuzz_line(&bytes, &length);
    CHECK(strstr(given, one) && strstr(given, ballast_input_balancer(rig.pool, given)));
    ballast_address_hint(one);

    ballast_address_t first = ballast_address_of(rig.pool, one);
    ballast_address_t second = ballast_address_of(rig.pool, other);
    bool named = ballast_address_names(rig.pool, &first, other);
    if (*first.scheme && *second.scheme) {
        CHECK(named == ballast_address_names(rig.pool, &second, one));
        CHECK(!named || strcmp(ballast_address_key(rig.pool, one),
                               ballast_address_key(rig.pool, other)) == 0);
    }
}
