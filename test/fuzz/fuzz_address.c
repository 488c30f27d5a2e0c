/* Members' addresses and names as people type them, one on each of two lines. */
#include "fuzz.h"

#include "formats/address.h"
#include "formats/typed.h"

void fuzz(const char *bytes, apr_size_t length)
{
    const char *typed = fuzz_line(&bytes, &length);
    const char *one = ballast_typed(rig.pool, typed);
    const char *other = fuzz_line(&bytes, &length);
    CHECK(strstr(typed, one) && strstr(typed, ballast_typed_balancer(rig.pool, typed)));
    ballast_address_hint(one);

    ballast_address_t first = ballast_address_of(one);
    ballast_address_t second = ballast_address_of(other);
    bool named = ballast_address_names(&first, other);
    if (first.scheme.length && second.scheme.length) {
        CHECK(named == ballast_address_names(&second, one));
        CHECK(!named || strcmp(ballast_address_key(rig.pool, one),
                               ballast_address_key(rig.pool, other)) == 0);
    }
}
