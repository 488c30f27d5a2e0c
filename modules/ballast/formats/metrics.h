/* Prometheus's text format. The names are a public interface; docs/monitoring.md lists them. */
#ifndef BALLAST_METRICS_H
#define BALLAST_METRICS_H

#include "core/snapshot.h"
#include "formats/sink.h"

void ballast_write_metrics(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot);

#endif
