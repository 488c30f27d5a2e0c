/* The classic page's XML, for ?xml=1. docs/status.xsd describes it. */
#ifndef BALLAST_XML_H
#define BALLAST_XML_H

#include "core/snapshot.h"
#include "formats/sink.h"

void ballast_write_xml(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot);

#endif
