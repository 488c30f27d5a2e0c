#include "formats/probe/dialog.h"

#include "common/urls.h"
#include "core/syntax.h"
#include "core/text.h"
#include "formats/probe/grpc.h"
#include "formats/probe/h2.h"
#include "formats/probe/protocols.h"

/* Of a reply as it is framed: before its status, and with its body in tiny chunks. */
#define LONGEST_REPLY (8 * BALLAST_PROBE_BODY_SIZE)

struct ballast_dialog {
    ballast_probe_question_t question;
    const ballast_protocol_t *protocol; /* NULL for HTTP/2 */
    ballast_h2_probe_t *h2;
    bool is_grpc;
    ballast_buffer_t output, reply;
    ballast_sink_t into_reply;
    int status;
    ballast_probe_body_t *body; /* NULL if it does not matter */
};

const char *ballast_probe_scheme(const ballast_member_settings_t *settings, const char *own)
{
    const char *scheme = *settings->probescheme ? settings->probescheme : own;
    if (!ballast_grpc_service(settings->probe)) {
        return scheme;
    }
    return ballast_scheme_has_tls(scheme) ? "h2" : "h2c";
}

ballast_dialog_t *ballast_dialog_create(apr_pool_t *pool, const ballast_probe_question_t *question)
{
    ballast_dialog_t *dialog = apr_pcalloc(pool, sizeof *dialog);
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &dialog->output);
    dialog->question = *question;
    dialog->into_reply = ballast_sink_to_buffer(pool, &dialog->reply);
    dialog->is_grpc = ballast_grpc_service(question->target) != NULL;
    dialog->body =
        dialog->is_grpc || *question->text ? apr_pcalloc(pool, sizeof *dialog->body) : NULL;
    if (strcmp(question->scheme, "h2") == 0 || strcmp(question->scheme, "h2c") == 0) {
        dialog->h2 = ballast_h2_probe_ask(&sink, question, dialog->body);
    } else if ((dialog->protocol = ballast_protocol_of(question->scheme))) {
        dialog->protocol->ask(&sink, question);
    }
    return dialog->h2 || dialog->protocol ? dialog : NULL;
}

ballast_buffer_t *ballast_dialog_output(ballast_dialog_t *dialog)
{
    return &dialog->output;
}

static void take(ballast_dialog_t *dialog, const char *bytes, apr_size_t length)
{
    dialog->into_reply.write(dialog->into_reply.context, bytes, length);
    const unsigned char *reply = (const unsigned char *)dialog->reply.text;
    if (dialog->h2) {
        dialog->status = ballast_h2_probe_read(dialog->h2, bytes, length);
    } else if (!dialog->status) {
        dialog->status = dialog->protocol->read(reply, dialog->reply.length);
    }
    if (!dialog->h2 && dialog->status > 0 && dialog->body && dialog->protocol->take_body) {
        dialog->body->length = 0;
        dialog->protocol->take_body(reply, dialog->reply.length, dialog->body);
    }
    if (!dialog->status && dialog->reply.length >= BALLAST_PROBE_HEAD_SIZE) {
        dialog->status = BALLAST_PROBE_NONSENSE;
    }
}

static ballast_probe_result_t judge_body(const ballast_dialog_t *dialog, bool closed,
                                         const char **why)
{
    const ballast_probe_body_t *body = dialog->body;
    const char *text = dialog->question.text;
    bool is_whole = closed || body->ended || body->length == sizeof body->bytes ||
                    dialog->reply.length >= LONGEST_REPLY;
    if (!dialog->is_grpc && memmem(body->bytes, body->length, text, strlen(text))) {
        return BALLAST_PROBE_PASSED;
    }
    if (!is_whole) {
        return BALLAST_PROBE_PENDING;
    }
    *why = dialog->is_grpc
               ? ballast_h2_probe_grpc_failure(dialog->h2)
               : apr_psprintf(dialog->reply.pool, "it answered %d, but %s \"%s\"", dialog->status,
                              body->length == sizeof body->bytes ? "its first 16 KB lack"
                                                                 : "its body lacks",
                              text);
    return *why ? BALLAST_PROBE_FAILED : BALLAST_PROBE_PASSED;
}

static ballast_probe_result_t judge_status(const ballast_dialog_t *dialog, const char **why)
{
    const ballast_probe_question_t *question = &dialog->question;
    int status = dialog->status;
    bool drains = !dialog->is_grpc && ballast_ranges_include(question->drain, status);
    if (!drains && ballast_ranges_include(dialog->is_grpc ? "200" : question->statuses, status)) {
        return BALLAST_PROBE_PASSED;
    }
    *why = apr_psprintf(dialog->reply.pool, "it answered %d", status);
    if (dialog->is_grpc) {
        *why = apr_pstrcat(dialog->reply.pool, *why, ", which is not gRPC", NULL);
    } else if (!drains && status < 400) {
        *why = apr_psprintf(dialog->reply.pool, "%s, which is not in probestatus=%s", *why,
                            question->statuses);
    }
    return drains ? BALLAST_PROBE_DRAINS : BALLAST_PROBE_FAILED;
}

ballast_probe_result_t ballast_dialog_read(ballast_dialog_t *dialog, const char *bytes,
                                           apr_size_t length, const char **why)
{
    bool closed = !length;
    for (apr_size_t piece; length && dialog->status >= 0 && dialog->reply.length < LONGEST_REPLY;
         length -= piece) {
        piece = (dialog->status ? LONGEST_REPLY : BALLAST_PROBE_HEAD_SIZE) - dialog->reply.length;
        piece = piece < length ? piece : length;
        take(dialog, bytes, piece);
        bytes += piece;
    }
    if (dialog->status == BALLAST_PROBE_NEEDS_MORE && !closed) {
        return BALLAST_PROBE_PENDING;
    }
    if (dialog->status <= 0) {
        *why = dialog->status
                   ? apr_pstrcat(dialog->reply.pool, "its answer is not ",
                                 dialog->is_grpc ? "gRPC" : dialog->question.scheme, NULL)
                   : "it closed the connection";
        return BALLAST_PROBE_FAILED;
    }
    if (dialog->protocol && !dialog->protocol->take_body) {
        return BALLAST_PROBE_PASSED;
    }
    ballast_probe_result_t result = judge_status(dialog, why);
    return result == BALLAST_PROBE_PASSED && dialog->body ? judge_body(dialog, closed, why)
                                                          : result;
}

const char *ballast_dialog_lateness(const ballast_dialog_t *dialog)
{
    return dialog->status > 0 ? "it began to answer, but did not finish in time"
                              : "it did not answer in time";
}
