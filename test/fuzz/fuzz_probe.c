/* A member's reply to a probe, in every protocol. However it is cut into packets, the verdict must
 * be the same. */
#include "fuzz.h"

#include "formats/probe.h"

void fuzz(const char *bytes, apr_size_t length)
{
    static const char *const schemes[] = {"http", "h2c", "fcgi", "ajp", "scgi"};
    for (int i = 0; i < BALLAST_COUNT_OF(schemes); i++) {
        const ballast_probe_protocol_t *protocol = ballast_probe_protocol(schemes[i]);
        int verdict = protocol->read((const unsigned char *)bytes, length);
        CHECK(verdict == BALLAST_PROBE_NEEDS_MORE || verdict == BALLAST_PROBE_NONSENSE ||
              (verdict >= 100 && verdict <= 599));
        for (apr_size_t cut = 0; cut < length; cut += 1 + cut / 16) {
            int early = protocol->read(apr_pmemdup(rig.pool, bytes, cut), cut);
            CHECK(early == BALLAST_PROBE_NEEDS_MORE || early == verdict);
        }
    }
}
