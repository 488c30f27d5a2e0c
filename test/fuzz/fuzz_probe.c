/* A member's reply to a probe, in every protocol. However it is cut into packets, the verdict must
 * be the same. */
#include "fuzz.h"

#include "formats/probe.h"

void fuzz(const char *bytes, apr_size_t length)
{
    static const char *const schemes[] = {"http", "h2c", "fcgi", "ajp", "scgi"};
    for (int i = 0; i < BALLAST_COUNT_OF(schemes); i++) {
        ballast_probe_question_t question = {schemes[i], "host", "", "/"};
        int verdict =
            ballast_dialog_read(ballast_dialog_create(rig.pool, &question), bytes, length);
        CHECK(verdict == BALLAST_PROBE_NEEDS_MORE || verdict == BALLAST_PROBE_NONSENSE ||
              (verdict >= 100 && verdict <= 599));

        ballast_dialog_t *dialog = ballast_dialog_create(rig.pool, &question);
        int early = BALLAST_PROBE_NEEDS_MORE;
        for (apr_size_t at = 0, size; at < length && !early; at += size) {
            size = 1 + at / 16 < length - at ? 1 + at / 16 : length - at;
            early = ballast_dialog_read(dialog, bytes + at, size);
        }
        CHECK(early == verdict);
    }
}
