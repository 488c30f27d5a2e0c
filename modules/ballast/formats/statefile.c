#include "formats/statefile.h"

#include "core/syntax.h"
#include "core/text.h"
#include "core/values.h"
#include "formats/xmlout.h"

#include <apr_cstr.h>
#include <libxml/parser.h>
#include <string.h>

#define ROOT "ballast-state"

static void write_overrides(ballast_xml_t *xml, const ballast_fields_t *table,
                            ballast_field_set_t overridden, ballast_field_set_t local,
                            const void *live, const void *configured, const apr_uint32_t *variants,
                            const ballast_edit_note_t **notes)
{
    for (int i = 0; i < table->count; i++) {
        const ballast_field_t *field = &table->fields[i];
        if (overridden >> i & 1) {
            ballast_xml_open(xml, "override");
            ballast_xml_attribute(xml, "name", field->name);
            ballast_xml_attribute(xml, "value", ballast_value_text(xml->pool, field, live));
            ballast_xml_attribute(xml, "configured",
                                  ballast_value_text(xml->pool, field, configured));
            if (local >> i & 1) {
                ballast_xml_attribute(xml, "local", "yes");
            }
            if (variants && variants[i]) {
                ballast_xml_attribute(xml, "variants", apr_psprintf(xml->pool, "%u", variants[i]));
            }
            if (notes[i]) {
                ballast_xml_attribute(xml, "who", ballast_text_printable(xml->pool, notes[i]->who));
                ballast_xml_attribute(xml, "when",
                                      apr_off_t_toa(xml->pool, apr_time_sec(notes[i]->when)));
                ballast_xml_attribute(xml, "why", ballast_text_printable(xml->pool, notes[i]->why));
            }
            ballast_xml_close(xml);
        }
    }
}

static void write_origin(ballast_xml_t *xml, const ballast_balancer_snapshot_t *balancer,
                         const ballast_member_snapshot_t *member)
{
    const ballast_origin_t *origin = &member->origin;
    if (ballast_rules_of(member->source)->is_edit && (origin->untrusted || balancer->has_growth)) {
        ballast_xml_attribute(xml, "trusted", origin->untrusted ? "no" : "yes");
    }
    for (int i = 0; i < balancer->discovery_count; i++) {
        const ballast_discovery_t *line = &balancer->discoveries[i];
        if (line->id == origin->discovery) {
            const char *kind = ballast_rules_of(line->source)->name;
            ballast_xml_attribute(
                xml, "discovery",
                ballast_text_printable(xml->pool,
                                       apr_pstrcat(xml->pool, kind, " ", line->target, NULL)));
        }
    }
    if (*origin->name) {
        ballast_xml_attribute(xml, "name", ballast_text_printable(xml->pool, origin->name));
    }
    if (origin->departed || origin->lingering) {
        ballast_xml_attribute(xml, "absent", "yes");
    }
    if (member->untested && member->source != BALLAST_SOURCE_CONFIG) {
        ballast_xml_attribute(xml, "untested", "yes");
    }
    for (int i = 0; i < ballast_member_fields.count; i++) {
        const ballast_field_t *field = &ballast_member_fields.fields[i];
        if (origin->declared >> i & 1) {
            ballast_xml_attribute(xml, field->name,
                                  ballast_value_text(xml->pool, field, &member->configured));
        }
    }
}

static void write_member(ballast_xml_t *xml, const ballast_balancer_snapshot_t *balancer,
                         const ballast_member_snapshot_t *member)
{
    bool removed = member->origin.departed ? member->origin.was_removed : member->removed;
    ballast_xml_open(xml, "member");
    ballast_xml_attribute(xml, "url", member->url);
    if (removed || ballast_rules_of(member->source)->is_edit) {
        ballast_xml_attribute(xml, "edit", removed ? "removed" : "added");
    }
    if (member->local.membership) {
        ballast_xml_attribute(xml, "local", "yes");
    }
    write_origin(xml, balancer, member);
    if (!removed) {
        write_overrides(xml, &ballast_member_fields, member->overridden, member->local.fields,
                        &member->live, &member->configured, NULL, member->notes);
    }
    ballast_xml_close(xml);
}

bool ballast_state_write(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot)
{
    ballast_xml_t xml = ballast_xml_begin(sink, ROOT);
    ballast_xml_attribute(&xml, "version", APR_STRINGIFY(BALLAST_STATE_VERSION));
    for (int i = 0; i < snapshot->count; i++) {
        const ballast_balancer_snapshot_t *balancer = &snapshot->balancers[i];
        ballast_xml_open(&xml, "balancer");
        ballast_xml_attribute(&xml, "vhost", balancer->vhost);
        ballast_xml_attribute(&xml, "name", balancer->name);
        ballast_xml_attribute(&xml, "nonce", balancer->nonce);
        ballast_xml_attribute(&xml, "secret", balancer->secret);
        if (balancer->fleet) {
            ballast_xml_attribute(&xml, "fleet", ballast_text_printable(xml.pool, balancer->fleet));
            ballast_xml_attribute(&xml, "serial",
                                  apr_psprintf(xml.pool, "%" APR_UINT64_T_FMT, balancer->serial));
        }
        write_overrides(&xml, &ballast_balancer_fields, balancer->overridden, balancer->local,
                        &balancer->live, &balancer->configured, balancer->variants,
                        balancer->notes);
        for (int j = 0; j < balancer->count; j++) {
            write_member(&xml, balancer, &balancer->members[j]);
        }
        ballast_xml_close(&xml);
    }
    return ballast_xml_finish(&xml);
}

/* After the first error the reader goes on with empty values, and only that error is reported. */
typedef struct {
    apr_pool_t *pool;
    const char *error;
} reader_t;

static void complain(reader_t *reader, const xmlNode *node, const char *what)
{
    if (!reader->error) {
        reader->error = apr_psprintf(reader->pool, "line %ld: <%.40s>: %s", xmlGetLineNo(node),
                                     (const char *)node->name, what);
    }
}

static bool is_named(const xmlNode *node, const char *name)
{
    return xmlStrEqual(node->name, BAD_CAST name);
}

static const char *optional(const reader_t *reader, const xmlNode *node, const char *name)
{
    xmlChar *value = xmlGetNoNsProp(node, BAD_CAST name);
    const char *copy = apr_pstrdup(reader->pool, (const char *)value);
    xmlFree(value);
    return copy;
}

static const char *required(reader_t *reader, const xmlNode *node, const char *name,
                            apr_size_t size)
{
    const char *value = optional(reader, node, name);
    if (!value || strlen(value) >= size || !ballast_text_is_printable(value)) {
        complain(reader, node, apr_psprintf(reader->pool, "%s is missing or invalid", name));
        return "";
    }
    return value;
}

/* An override is worth keeping without its note. */
static const ballast_edit_note_t *read_note(const reader_t *reader, const xmlNode *node)
{
    const char *who = optional(reader, node, "who");
    const char *when = optional(reader, node, "when");
    const char *why = optional(reader, node, "why");
    apr_int64_t seconds;
    if (!who || !when || !why ||
        apr_cstr_strtoi64(&seconds, when, 1, APR_INT64_C(1) << 36, 10) != APR_SUCCESS) {
        return NULL;
    }
    ballast_edit_note_t note = {.when = apr_time_from_sec(seconds)};
    BALLAST_COPY(note.who, who);
    BALLAST_COPY(note.why, why);
    return apr_pmemdup(reader->pool, &note, sizeof note);
}

static void read_override(reader_t *reader, const xmlNode *node, const ballast_fields_t *table,
                          apr_array_header_t *overrides)
{
    if (!is_named(node, "override")) {
        complain(reader, node, "this element does not belong here");
        return;
    }
    ballast_saved_override_t saved = {
        .field = ballast_field_named(table, required(reader, node, "name", 64)),
        .value = required(reader, node, "value", 1024),
        .configured = required(reader, node, "configured", 2048),
        .is_local = optional(reader, node, "local") != NULL,
        .note = read_note(reader, node),
    };
    const char *variants = optional(reader, node, "variants");
    if (!saved.field || (variants && apr_cstr_atoui(&saved.variants, variants) != APR_SUCCESS)) {
        complain(reader, node, "there is no such setting");
        return;
    }
    void *scratch = apr_palloc(reader->pool, table->size);
    ballast_values_default(reader->pool, table, scratch);
    const ballast_problem_t *problem =
        ballast_value_parse(reader->pool, saved.field, saved.value, scratch);
    if (problem) {
        complain(reader, node, problem->detail);
    }
    APR_ARRAY_PUSH(overrides, ballast_saved_override_t) = saved;
}

static void read_origin(reader_t *reader, const xmlNode *node, ballast_saved_member_t *member)
{
    const char *trusted = optional(reader, node, "trusted");
    if (trusted) {
        member->trust = strcmp(trusted, "yes") == 0 ? BALLAST_TRUSTED : BALLAST_UNTRUSTED;
    }
    member->discovery = optional(reader, node, "discovery");
    member->absent = optional(reader, node, "absent") != NULL;
    member->untested = optional(reader, node, "untested") != NULL;
    char *name = (char *)optional(reader, node, "name");
    if (name && (strlen(name) >= BALLAST_HOST_SIZE || !ballast_tidy_host(name))) {
        complain(reader, node, "name is invalid");
    }
    member->name = name;
    for (const xmlAttr *attribute = node->properties; attribute; attribute = attribute->next) {
        const ballast_field_t *field =
            ballast_field_named(&ballast_member_fields, (const char *)attribute->name);
        if (!field) {
            continue;
        }
        if (!member->declared) {
            ballast_values_default(reader->pool, &ballast_member_fields, &member->settings);
        }
        member->declared |= ballast_field_bit(&ballast_member_fields, field);
        const ballast_problem_t *problem = ballast_value_parse(
            reader->pool, field, required(reader, node, field->name, 1024), &member->settings);
        if (problem) {
            complain(reader, node, problem->detail);
        }
    }
}

static ballast_saved_member_t read_member(reader_t *reader, xmlNode *node)
{
    const char *edit = optional(reader, node, "edit");
    ballast_saved_member_t member = {
        .url = required(reader, node, "url", BALLAST_URL_SIZE),
        .added = edit && strcmp(edit, "added") == 0,
        .removed = edit && strcmp(edit, "removed") == 0,
        .is_local = optional(reader, node, "local") != NULL,
        .overrides = apr_array_make(reader->pool, 2, sizeof(ballast_saved_override_t)),
    };
    if ((edit && !member.added && !member.removed) || !strstr(member.url, "://")) {
        complain(reader, node, "url or edit is invalid");
    }
    read_origin(reader, node, &member);
    for (xmlNode *child = xmlFirstElementChild(node); child; child = xmlNextElementSibling(child)) {
        read_override(reader, child, &ballast_member_fields, member.overrides);
    }
    return member;
}

static ballast_saved_balancer_t read_balancer(reader_t *reader, xmlNode *node)
{
    if (!is_named(node, "balancer")) {
        complain(reader, node, "this element does not belong here");
    }
    ballast_saved_balancer_t balancer = {
        .vhost = required(reader, node, "vhost", BALLAST_VHOST_SIZE),
        .name = required(reader, node, "name", BALLAST_NAME_SIZE),
        .nonce = required(reader, node, "nonce", BALLAST_NONCE_SIZE),
        .secret = required(reader, node, "secret", BALLAST_NONCE_SIZE),
        .overrides = apr_array_make(reader->pool, 2, sizeof(ballast_saved_override_t)),
        .members = apr_array_make(reader->pool, 2, sizeof(ballast_saved_member_t)),
    };
    balancer.fleet = optional(reader, node, "fleet");
    if (balancer.fleet &&
        apr_cstr_atoui64(&balancer.serial, required(reader, node, "serial", 20)) != APR_SUCCESS) {
        complain(reader, node, "serial is no number");
    }
    if (strlen(balancer.nonce) != BALLAST_NONCE_SIZE - 1 ||
        strlen(balancer.secret) != BALLAST_NONCE_SIZE - 1) {
        complain(reader, node, "nonce or secret is no UUID");
    }
    for (xmlNode *child = xmlFirstElementChild(node); child; child = xmlNextElementSibling(child)) {
        if (is_named(child, "member")) {
            APR_ARRAY_PUSH(balancer.members, ballast_saved_member_t) = read_member(reader, child);
        } else {
            read_override(reader, child, &ballast_balancer_fields, balancer.overrides);
        }
    }
    return balancer;
}

static const char *read_document(apr_pool_t *pool, xmlDoc *document, apr_array_header_t *saved)
{
    reader_t reader = {pool, NULL};
    xmlNode *root = xmlDocGetRootElement(document);
    int version = 0;
    if (!root || !is_named(root, ROOT) ||
        apr_cstr_atoi(&version, required(&reader, root, "version", 10)) != APR_SUCCESS ||
        version < 1) {
        return "it is not a state file";
    }
    if (version > BALLAST_STATE_VERSION) {
        return apr_psprintf(pool, "a newer release wrote it, in format version %d", version);
    }
    for (xmlNode *child = xmlFirstElementChild(root); child && !reader.error;
         child = xmlNextElementSibling(child)) {
        APR_ARRAY_PUSH(saved, ballast_saved_balancer_t) = read_balancer(&reader, child);
    }
    return reader.error;
}

/* Without a DTD there are no entities, and so nothing to expand or to fetch. */
static void refuse_dtd(void *parser, const xmlChar *name, const xmlChar *external,
                       const xmlChar *system)
{
    (void)name;
    (void)external;
    (void)system;
    ((xmlParserCtxtPtr)parser)->wellFormed = 0;
    xmlStopParser(parser);
}

const char *ballast_state_read(apr_pool_t *pool, const char *bytes, apr_size_t length,
                               apr_array_header_t **saved)
{
    xmlParserCtxtPtr parser = length <= APR_INT32_MAX ? xmlNewParserCtxt() : NULL;
    if (!parser) {
        return "it is too large";
    }
    parser->sax->internalSubset = refuse_dtd;
    xmlDoc *document = xmlCtxtReadMemory(parser, bytes, (int)length, NULL, "UTF-8",
                                         XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
    *saved = apr_array_make(pool, 4, sizeof(ballast_saved_balancer_t));
    const char *error = document ? read_document(pool, document, *saved)
                                 : "it is not well-formed XML without a DTD";
    xmlFreeDoc(document);
    xmlFreeParserCtxt(parser);
    return error;
}
