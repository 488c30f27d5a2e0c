/* Writing XML to a sink with libxml2. All text passes through here, and is escaped here. */
#ifndef BALLAST_XMLOUT_H
#define BALLAST_XMLOUT_H

#include "formats/sink.h"

#include <libxml/xmlwriter.h>
#include <stdbool.h>

typedef struct {
    xmlTextWriterPtr writer;
    apr_pool_t *pool;
    bool failed;
} ballast_xml_t;

ballast_xml_t ballast_xml_begin(const ballast_sink_t *sink, const char *root);

/* Closes whatever is open. Returns false if anything could not be written. */
bool ballast_xml_finish(ballast_xml_t *xml);

void ballast_xml_open(ballast_xml_t *xml, const char *name);
void ballast_xml_attribute(ballast_xml_t *xml, const char *name, const char *value);
void ballast_xml_close(ballast_xml_t *xml);

/* A whole element with text in it. */
void ballast_xml_element(ballast_xml_t *xml, const char *name, const char *text);

#endif
