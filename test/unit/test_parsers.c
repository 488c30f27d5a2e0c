/* Values, text and probe replies. */
#include "check.h"
#include "rig.h"

#include "core/text.h"
#include "core/values.h"
#include "formats/probe/dialog.h"

#include <string.h>

static const char *reread(const ballast_fields_t *table, const char *name, const char *text)
{
    const ballast_field_t *field = ballast_field_named(table, name);
    void *settings = apr_palloc(rig.pool, table->size);
    ballast_values_default(rig.pool, table, settings);
    return ballast_value_parse(rig.pool, field, text, settings)
               ? "refused"
               : ballast_value_text(rig.pool, field, settings);
}

TEST(values_are_read_exactly_or_refused)
{
    static const char *const cases[][3] = {
        {"loadfactor", "1.13", "1.13"},
        {"loadfactor", ".5", "0.5"},
        {"loadfactor", "2.005", "2.01"},
        {"loadfactor", "0.004", "refused"},
        {"loadfactor", "1e2", "refused"},
        {"loadfactor", ".", "refused"},
        {"loadfactor", "1,000", "refused"},
        {"lbset", "99999999999999999999", "refused"},
        {"slowstart", "90", "90s"},
        {"slowstart", "0.5H", "30m"},
        {"slowstart", "1.5ms", "1.5ms"},
        {"slowstart", "5 s", "refused"},
        {"slowstart", "auto", "refused"},
        {"slowstart", "999999999h", "refused"},
        {"retry", "AUTO", "auto"},
        {"draining", "TRUE", "On"},
        {"draining", "2", "refused"},
        {"probe", "None", ""},
        {"probe", "GRPC:", "grpc"},
        {"probe", "gRPC:a.B", "grpc:a.B"},
        {"probe", "grpcs", "refused"},
        {"probestatus", "2XX, 401-403", "2xx,401-403"},
        {"probestatus", "399-200", "refused"},
        {"probestatus", "", "refused"},
        {"probedrain", "None", ""},
        {"probehost", "a b", "refused"},
        {"probescheme", "HTTP", "http"},
        {"probescheme", "ftp", "refused"},
    };
    rig_start(1, &ballast_byrequests);
    for (int i = 0; i < BALLAST_COUNT_OF(cases); i++) {
        assert_string_equal(reread(&ballast_member_fields, cases[i][0], cases[i][1]), cases[i][2]);
    }
    assert_string_equal(reread(&ballast_balancer_fields, "failonstatus", " 500 ,,503"), "500,503");
    assert_string_equal(reread(&ballast_balancer_fields, "failonstatus", "5000"), "refused");
    assert_string_equal(reread(&ballast_balancer_fields, "retryon", "none,503"), "refused");
    assert_string_equal(reread(&ballast_balancer_fields, "stickysession", "ID|ID"), "ID");
    assert_string_equal(reread(&ballast_balancer_fields, "replaylimit", "1.5k"), "1536");
}

TEST(every_default_is_valid_and_written_as_declared)
{
    const ballast_fields_t *tables[] = {&ballast_member_fields, &ballast_balancer_fields};
    rig_start(1, &ballast_byrequests);
    for (int t = 0; t < BALLAST_COUNT_OF(tables); t++) {
        for (int i = 0; i < tables[t]->count; i++) {
            const ballast_field_t *field = &tables[t]->fields[i];
            assert_string_equal(reread(tables[t], field->name, field->initial), field->initial);
        }
    }
}

TEST(only_well_formed_utf8_without_controls_is_printable)
{
    static const char *const bad[] = {"\t",           "\x7f",         "\x80",
                                      "\xc2\x9b",     "\xc0\xaf",     "\xe2\x82",
                                      "\xed\xa0\x80", "\xef\xbf\xbf", "\xf4\x90\x80\x80"};
    rig_start(1, &ballast_byrequests);
    assert_true(ballast_text_is_printable("a \xc3\xa9 \xe2\x82\xac \xf0\x9f\x9a\xa2"));
    for (int i = 0; i < BALLAST_COUNT_OF(bad); i++) {
        assert_false(ballast_text_is_printable(bad[i]));
        assert_true(ballast_text_is_printable(ballast_text_printable(rig.pool, bad[i])));
    }
}

#define BYTES(text) (text), sizeof(text) - 1
#define H2_SETTINGS "\0\0\0\4\0\0\0\0\0"

/* The result must come with the last byte, and no sooner. */
static ballast_probe_result_t read_bytewise(const ballast_probe_question_t *question,
                                            const char *bytes, apr_size_t length, const char **why)
{
    ballast_dialog_t *dialog = ballast_dialog_create(rig.pool, question);
    for (apr_size_t at = 0; at + 1 < length; at++) {
        assert_int_equal(ballast_dialog_read(dialog, bytes + at, 1, why), BALLAST_PROBE_PENDING);
    }
    return ballast_dialog_read(dialog, bytes + length - 1, 1, why);
}

TEST(a_probe_s_reply_is_judged_only_once_enough_has_come)
{
    static const struct {
        const char *scheme, *bytes;
        apr_size_t length;
        int verdict;
    } cases[] = {
        {"http", BYTES("HTTP/1.1 103 Hints\r\nLink: x\r\n\r\nHTTP/1.1 204"), 204},
        {"http", BYTES("SSH-2.0-Open"), BALLAST_PROBE_NONSENSE},
        {"scgi", BYTES("Content-Type: text/plain\n\n"), 200},
        {"scgi", BYTES("X: 1\r\nstatus:  404 Gone\r\n"), 404},
        {"fcgi", BYTES("\1\7\0\1\0\2\1\0no.\1\6\0\1\0\4\0\0Stat\1\6\0\1\0\11\0\0us: 500\r\n"), 500},
        {"fcgi", BYTES("\1\3\0\1\0\10\0\0"), BALLAST_PROBE_NONSENSE},
        {"ajp", BYTES("AB\0\1\11"), 200},
        {"h2c", BYTES(H2_SETTINGS "\0\0\1\1\4\0\0\0\1\x8d"), 404},
        {"h2c",
         BYTES(H2_SETTINGS "\0\0\5\1\4\0\0\0\1\x48\3"
                           "503"),
         503},
        {"h2c", BYTES(H2_SETTINGS "\0\0\7\1\4\0\0\0\1\x3f\xe1\x1f\x48\x82\x64\x02"), 302},
        {"h2c", BYTES(H2_SETTINGS "\0\0\4\3\0\0\0\0\1\0\0\0\2"), BALLAST_PROBE_NONSENSE},
        {"h2c",
         BYTES(H2_SETTINGS "\0\0\15\1\4\0\0\0\1\0\7:status\3"
                           "200"),
         200},
    };
    rig_start(1, &ballast_byrequests);
    for (int i = 0; i < BALLAST_COUNT_OF(cases); i++) {
        const char *why = "";
        int status = cases[i].verdict;
        ballast_probe_question_t question = {cases[i].scheme, "host", "", "/", "200", "", ""};
        assert_int_equal(read_bytewise(&question, cases[i].bytes, cases[i].length, &why),
                         status == 200 ? BALLAST_PROBE_PASSED : BALLAST_PROBE_FAILED);
        if (status != 200) {
            assert_non_null(
                strstr(why, status > 0 ? apr_itoa(rig.pool, status) : "its answer is not"));
        }
    }
}

#define OK_HEAD "HTTP/1.1 200 OK\r\n"
#define CHUNKED OK_HEAD "Transfer-Encoding: chunked\r\n\r\n"

TEST(probebody_is_looked_for_in_the_body_alone_however_that_is_framed)
{
    static const struct {
        const char *scheme, *bytes;
        apr_size_t length;
        ballast_probe_result_t result;
    } cases[] = {
        {"http", BYTES(OK_HEAD "\r\nall well"), BALLAST_PROBE_PASSED},
        {"http", BYTES(OK_HEAD "X: well\r\ncontent-length: 3\r\n\r\nill"), BALLAST_PROBE_FAILED},
        {"http", BYTES(CHUNKED "2;x=1\r\nwe\r\n2\r\nll"), BALLAST_PROBE_PASSED},
        {"http", BYTES(CHUNKED "3;well\r\nwel\r\n0\r\n"), BALLAST_PROBE_FAILED},
        {"http", BYTES("HTTP/1.1 103 Hints\r\n\r\n" OK_HEAD "X: well\r\n\r\nwell"),
         BALLAST_PROBE_PASSED},
        {"http", BYTES("HTTP/1.1 204 Nothing\r\n\r\n"), BALLAST_PROBE_FAILED},
        {"http", BYTES("HTTP/1.1 404"), BALLAST_PROBE_DRAINS},
        {"scgi", BYTES("Status: 200\nX: well\n\nwell"), BALLAST_PROBE_PASSED},
        {"fcgi", BYTES("\1\6\0\1\0\7\1\0X:1\n\nwe.\1\6\0\1\0\2\0\0ll"), BALLAST_PROBE_PASSED},
        {"fcgi", BYTES("\1\6\0\1\0\5\0\0X:1\n\n\1\7\0\1\0\4\0\0well\1\3\0\1\0\10\0\0"),
         BALLAST_PROBE_FAILED},
        {"h2c", BYTES(H2_SETTINGS "\0\0\1\1\4\0\0\0\1\x88\0\0\4\0\0\0\0\0\1well"),
         BALLAST_PROBE_PASSED},
        {"h2c", BYTES(H2_SETTINGS "\0\0\1\1\5\0\0\0\1\x88"), BALLAST_PROBE_FAILED},
    };
    rig_start(1, &ballast_byrequests);
    for (int i = 0; i < BALLAST_COUNT_OF(cases); i++) {
        const char *why;
        ballast_probe_question_t question = {cases[i].scheme, "host", "",    "/",
                                             "2xx",           "404",  "well"};
        assert_int_equal(read_bytewise(&question, cases[i].bytes, cases[i].length, &why),
                         cases[i].result);
    }
}

RUN_TESTS(cmocka_unit_test(values_are_read_exactly_or_refused),
          cmocka_unit_test(every_default_is_valid_and_written_as_declared),
          cmocka_unit_test(only_well_formed_utf8_without_controls_is_printable),
          cmocka_unit_test(a_probe_s_reply_is_judged_only_once_enough_has_come),
          cmocka_unit_test(probebody_is_looked_for_in_the_body_alone_however_that_is_framed))
