#include "formats/xmlout.h"

#include "core/text.h"

static int pass_on(void *context, const char *bytes, int length)
{
    const ballast_sink_t *sink = context;
    sink->write(sink->context, bytes, (apr_size_t)length);
    return length;
}

static void check(ballast_xml_t *xml, int result)
{
    xml->failed |= result < 0;
}

static const xmlChar *printable(const ballast_xml_t *xml, const char *text)
{
    return (const xmlChar *)ballast_text_printable(xml->pool, text);
}

ballast_xml_t ballast_xml_begin(const ballast_sink_t *sink, const char *root)
{
    xmlOutputBufferPtr output = xmlOutputBufferCreateIO(pass_on, NULL, (void *)sink, NULL);
    ballast_xml_t xml = {output ? xmlNewTextWriter(output) : NULL, sink->pool, false};
    check(&xml, xmlTextWriterSetIndent(xml.writer, 1));
    check(&xml, xmlTextWriterSetIndentString(xml.writer, BAD_CAST "  "));
    check(&xml, xmlTextWriterStartDocument(xml.writer, NULL, "UTF-8", NULL));
    ballast_xml_open(&xml, root);
    return xml;
}

bool ballast_xml_finish(ballast_xml_t *xml)
{
    check(xml, xmlTextWriterEndDocument(xml->writer));
    xmlFreeTextWriter(xml->writer);
    return !xml->failed;
}

void ballast_xml_open(ballast_xml_t *xml, const char *name)
{
    check(xml, xmlTextWriterStartElement(xml->writer, BAD_CAST name));
}

void ballast_xml_attribute(ballast_xml_t *xml, const char *name, const char *value)
{
    check(xml, xmlTextWriterWriteAttribute(xml->writer, BAD_CAST name, printable(xml, value)));
}

void ballast_xml_close(ballast_xml_t *xml)
{
    check(xml, xmlTextWriterEndElement(xml->writer));
}

void ballast_xml_element(ballast_xml_t *xml, const char *name, const char *text)
{
    check(xml, xmlTextWriterWriteElement(xml->writer, BAD_CAST name, printable(xml, text)));
}
