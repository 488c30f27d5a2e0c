/* The two messages of gRPC's health protocol, grpc.health.v1. */
#ifndef BALLAST_PROBE_GRPC_H
#define BALLAST_PROBE_GRPC_H

#include "formats/probe/question.h"

#define BALLAST_GRPC_PATH "/grpc.health.v1.Health/Check"

/* The service that a `probe` setting asks about, which is empty for the whole server. NULL if it is
 * no gRPC probe. */
const char *ballast_grpc_service(const char *probe);

ballast_buffer_t ballast_grpc_request(apr_pool_t *pool, const char *service);

/* Why the call shows no serving member, or NULL. `code` and `message` are its trailers grpc-status
 * and grpc-message, or NULL. */
const char *ballast_grpc_failure(apr_pool_t *pool, const char *service, const char *code,
                                 const char *message, const ballast_probe_body_t *body);

#endif
