/* A member's reply to a probe, in every protocol. However it is cut into packets, the verdict must
 * be the same. */
#include "fuzz.h"

#include "formats/probe/dialog.h"

static void try_question(const ballast_probe_question_t *question, const char *bytes,
                         apr_size_t length)
{
    const char *why = NULL;
    ballast_dialog_t *whole = ballast_dialog_create(rig.pool, question);
    ballast_probe_result_t result =
        length ? ballast_dialog_read(whole, bytes, length, &why) : BALLAST_PROBE_PENDING;
    result = result ? result : ballast_dialog_read(whole, NULL, 0, &why);
    CHECK(result == BALLAST_PROBE_PASSED || (result && ballast_text_is_printable(why)));

    ballast_dialog_t *dialog = ballast_dialog_create(rig.pool, question);
    ballast_probe_result_t early = BALLAST_PROBE_PENDING;
    for (apr_size_t at = 0, size; !early; at += size) {
        size = 1 + at / 16 < length - at ? 1 + at / 16 : length - at;
        early = ballast_dialog_read(dialog, bytes + at, size, &why);
    }
    CHECK(early == result);
}

void fuzz(const char *bytes, apr_size_t length)
{
    static const char *const schemes[] = {"http", "h2c", "fcgi", "ajp", "scgi"};
    for (int i = 0; i < 2 * BALLAST_COUNT_OF(schemes); i++) {
        try_question(&(ballast_probe_question_t){schemes[i / 2], "host", "", "/", "200-399", "404",
                                                 i % 2 ? "ok" : ""},
                     bytes, length);
    }
    try_question(&(ballast_probe_question_t){"h2c", "host", "", "grpc:app", "200", "", ""}, bytes,
                 length);
}
