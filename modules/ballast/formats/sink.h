/* Where a format's bytes go. */
#ifndef BALLAST_SINK_H
#define BALLAST_SINK_H

#include <apr_pools.h>
#include <apr_time.h>

typedef struct {
    apr_pool_t *pool; /* for the format's scratch work */
    void (*write)(void *context, const char *bytes, apr_size_t length);
    void *context;
} ballast_sink_t;

void ballast_put(const ballast_sink_t *sink, const char *text);
void ballast_putf(const ballast_sink_t *sink, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

typedef struct {
    apr_pool_t *pool;
    char *text; /* always terminated */
    apr_size_t length, room;
} ballast_buffer_t;

/* Empties `buffer` and returns a sink that appends to it. */
ballast_sink_t ballast_sink_to_buffer(apr_pool_t *pool, ballast_buffer_t *buffer);

/* "2026-01-02T03:04:05Z" */
const char *ballast_timestamp(apr_pool_t *pool, apr_time_t when);

#endif
