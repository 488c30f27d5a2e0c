#include "formats/probe/h2.h"

#include "core/text.h"
#include "formats/probe/grpc.h"

#include <nghttp2/nghttp2.h>
#include <string.h>

struct ballast_h2_probe {
    nghttp2_session *session; /* NULL if memory ran out */
    ballast_sink_t sink;
    int status;  /* of the headers that are arriving */
    int verdict; /* once it is known */
    ballast_probe_body_t *body;

    const char *service; /* NULL unless it is gRPC */
    ballast_buffer_t call;
    const char *grpc_status, *grpc_message;
};

static void conclude(ballast_h2_probe_t *probe, int verdict)
{
    probe->verdict = probe->verdict ? probe->verdict : verdict;
}

/* Nothing more will come. */
static void end(ballast_h2_probe_t *probe)
{
    conclude(probe, BALLAST_PROBE_NONSENSE);
    if (probe->body) {
        probe->body->ended = true;
    }
}

/* nghttp2 has checked that a status is three digits. */
static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *data)
{
    (void)session, (void)frame, (void)name_length, (void)value_length, (void)flags;
    ballast_h2_probe_t *probe = data;
    if (strcmp((const char *)name, ":status") == 0) {
        probe->status = (int)apr_atoi64((const char *)value);
    } else if (strcmp((const char *)name, "grpc-status") == 0) {
        probe->grpc_status = apr_pstrndup(probe->sink.pool, (const char *)value, 8);
    } else if (strcmp((const char *)name, "grpc-message") == 0) {
        probe->grpc_message = apr_pstrndup(probe->sink.pool, (const char *)value, 200);
    }
    return 0;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *data)
{
    (void)session;
    ballast_h2_probe_t *probe = data;
    if (frame->hd.type == NGHTTP2_HEADERS && probe->status >= 200) {
        conclude(probe, probe->status < 600 ? probe->status : BALLAST_PROBE_NONSENSE);
    }
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *data)
{
    (void)session, (void)stream, (void)error;
    end(data);
    return 0;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t stream, const uint8_t *bytes,
                   size_t length, void *data)
{
    (void)session, (void)flags, (void)stream;
    const ballast_h2_probe_t *probe = data;
    if (probe->body) {
        ballast_probe_body_add(probe->body, bytes, length);
    }
    return 0;
}

static ssize_t give_call(nghttp2_session *session, int32_t stream, uint8_t *room, size_t length,
                         uint32_t *flags, nghttp2_data_source *source, void *data)
{
    (void)session, (void)stream, (void)data;
    ballast_buffer_t *call = source->ptr;
    length = length < call->length ? length : call->length;
    memcpy(room, call->text, length);
    call->text += length;
    call->length -= length;
    *flags |= call->length ? 0 : NGHTTP2_DATA_FLAG_EOF;
    return (ssize_t)length;
}

static apr_status_t end_session(void *session)
{
    nghttp2_session_del(session);
    return APR_SUCCESS;
}

static bool start_session(ballast_h2_probe_t *probe)
{
    nghttp2_session_callbacks *callbacks;
    if (nghttp2_session_callbacks_new(&callbacks) != 0) {
        return false;
    }
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    bool started = nghttp2_session_client_new(&probe->session, callbacks, probe) == 0;
    nghttp2_session_callbacks_del(callbacks);
    if (started) {
        apr_pool_cleanup_register(probe->sink.pool, probe->session, end_session,
                                  apr_pool_cleanup_null);
    }
    return started;
}

static void flush(const ballast_h2_probe_t *probe)
{
    const uint8_t *bytes;
    for (ssize_t length; (length = nghttp2_session_mem_send(probe->session, &bytes)) > 0;) {
        probe->sink.write(probe->sink.context, (const char *)bytes, (apr_size_t)length);
    }
}

static nghttp2_nv field(const char *name, const char *value)
{
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value), 0};
}

ballast_h2_probe_t *ballast_h2_probe_ask(const ballast_sink_t *sink,
                                         const ballast_probe_question_t *question,
                                         ballast_probe_body_t *body)
{
    ballast_h2_probe_t *probe = apr_palloc(sink->pool, sizeof *probe);
    const char *service = ballast_grpc_service(question->target);
    *probe = (ballast_h2_probe_t){.sink = *sink, .body = body, .service = service};
    if (!start_session(probe)) {
        end(probe);
        return probe;
    }
    const nghttp2_nv fields[] = {
        field(":method", service ? "POST" : "GET"),
        field(":scheme", strcmp(question->scheme, "h2") == 0 ? "https" : "http"),
        field(":authority", question->authority),
        field(":path", service ? BALLAST_GRPC_PATH : question->target),
        field("user-agent", BALLAST_PROBE_AGENT),
        field("content-type", "application/grpc"),
        field("te", "trailers"),
    };
    nghttp2_data_provider call = {{.ptr = &probe->call}, give_call};
    if (service) {
        probe->call = ballast_grpc_request(sink->pool, service);
    }
    nghttp2_submit_settings(probe->session, NGHTTP2_FLAG_NONE, NULL, 0);
    nghttp2_submit_request(probe->session, NULL, fields,
                           BALLAST_COUNT_OF(fields) - (service ? 0 : 2), service ? &call : NULL,
                           NULL);
    flush(probe);
    return probe;
}

int ballast_h2_probe_read(ballast_h2_probe_t *probe, const char *bytes, apr_size_t length)
{
    if (!probe->session ||
        nghttp2_session_mem_recv(probe->session, (const uint8_t *)bytes, length) < 0) {
        end(probe);
        return probe->verdict;
    }
    flush(probe);

    /* After a breach of the protocol, nghttp2 says goodbye and wants nothing more. */
    if (!nghttp2_session_want_read(probe->session)) {
        end(probe);
    }
    return probe->verdict;
}

const char *ballast_h2_probe_grpc_failure(const ballast_h2_probe_t *probe)
{
    return ballast_grpc_failure(probe->sink.pool, probe->service, probe->grpc_status,
                                probe->grpc_message, probe->body);
}
