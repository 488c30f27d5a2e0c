#include "formats/probe/grpc.h"

#include "core/text.h"

/* A message follows a flag for compression, and four bytes of length. */
#define PREFIX_SIZE 5

/* Protocol Buffers' tags of field 1, as text and as a number. */
#define SERVICE_TAG 0x0a
#define STATUS_TAG 0x08

const char *ballast_grpc_service(const char *probe)
{
    return strncmp(probe, "grpc", 4) == 0 ? probe + 4 + (probe[4] == ':') : NULL;
}

/* A setting is shorter than 128 bytes, so each length takes one byte. */
ballast_buffer_t ballast_grpc_request(apr_pool_t *pool, const char *service)
{
    char length = (char)strlen(service);
    const char head[] = {0, 0, 0, 0, (char)(length ? length + 2 : 0), SERVICE_TAG, length};
    ballast_buffer_t request;
    ballast_sink_t sink = ballast_sink_to_buffer(pool, &request);
    sink.write(sink.context, head, length ? sizeof head : PREFIX_SIZE);
    ballast_put(&sink, service);
    return request;
}

static const char *failure_of_call(apr_pool_t *pool, const char *service, const char *code,
                                   const char *message)
{
    if (strcmp(code, "5") == 0) {
        return apr_psprintf(pool, "its health service does not know \"%s\" (NOT_FOUND)", service);
    }
    if (strcmp(code, "12") == 0) {
        return "it has no gRPC health service (UNIMPLEMENTED)";
    }
    const char *decoded = message ? ballast_percent_decode(pool, message, strlen(message)) : NULL;
    return apr_psprintf(pool, "it answered gRPC status %.8s%s%.100s", code, decoded ? ": " : "",
                        decoded ? decoded : "");
}

const char *ballast_grpc_failure(apr_pool_t *pool, const char *service, const char *code,
                                 const char *message, const ballast_probe_body_t *body)
{
    static const char *const statuses[] = {"it reports UNKNOWN", NULL, "it reports NOT_SERVING",
                                           "it reports SERVICE_UNKNOWN"};
    if (code && strcmp(code, "0") != 0) {
        return ballast_text_printable(pool, failure_of_call(pool, service, code, message));
    }
    if (!code || body->length < PREFIX_SIZE || body->bytes[0]) {
        return "its answer is not gRPC";
    }
    const unsigned char *field = (const unsigned char *)body->bytes + PREFIX_SIZE;
    int status = body->length >= PREFIX_SIZE + 2 && field[0] == STATUS_TAG ? field[1] : 0;
    return statuses[status < BALLAST_COUNT_OF(statuses) ? status : 0];
}
