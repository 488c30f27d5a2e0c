/* Prometheus's text format. The names are a public interface; docs/monitoring.md lists them. */
#ifndef BALLAST_METRICS_H
#define BALLAST_METRICS_H

#include "core/snapshot.h"
#include "formats/sink.h"

typedef enum {
    BALLAST_ALL_METRICS,
    BALLAST_BRIEF_MEMBERS, /* four series of each */
    BALLAST_NO_MEMBERS,
} ballast_metrics_t;

/* For any metrics of members, the snapshot needs their particulars. */
void ballast_write_metrics(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot,
                           ballast_metrics_t extent);

#endif
