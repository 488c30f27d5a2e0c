/* The classic page. Text reaches it only through text() and query(). */
#include "formats/html.h"

#include "core/text.h"
#include "formats/classic.h"

#include <apr_cstr.h>
#include <apr_escape.h>
#include <apr_lib.h>
#include <string.h>

#define INT64 "%" APR_INT64_T_FMT

typedef struct {
    const ballast_sink_t *sink;
    const ballast_page_t *page;
    apr_pool_t *pool;
    const char *address;
    const ballast_snapshot_t *snapshot;
    apr_array_header_t *shown; /* the form's inputs so far, as "name=value" */
} writer_t;

/* For content and for attributes in double quotes. */
static const char *text(const writer_t *writer, const char *raw)
{
    return apr_pescape_entity(writer->pool, ballast_text_printable(writer->pool, raw), 0);
}

/* For a path or a query value. Clients look for "://" in a member's link, so that stays. */
static const char *query(const writer_t *writer, const char *raw)
{
    char *result = apr_palloc(writer->pool, 3 * strlen(raw) + 1);
    char *out = result;
    for (; *raw; raw++) {
        if ((apr_isascii(*raw) && apr_isalnum(*raw)) || strchr("-._~:/@", *raw)) {
            *out++ = *raw;
        } else {
            out += apr_snprintf(out, 4, "%%%02x", (unsigned char)*raw);
        }
    }
    *out = '\0';
    return result;
}

static const char *factor(const writer_t *writer, apr_int64_t hundredths)
{
    return apr_psprintf(writer->pool, INT64 ".%02d", hundredths / 100, (int)(hundredths % 100));
}

static const char *number(const writer_t *writer, apr_int64_t value)
{
    return apr_psprintf(writer->pool, INT64, value);
}

static const char *member_label(const writer_t *writer, const ballast_member_snapshot_t *member)
{
    const char *label = text(writer, member->url);
    bool on_socket = strcmp(member->url, member->connection.name) != 0;
    return on_socket ? apr_pstrcat(writer->pool, "<i>", label, "</i>", NULL) : label;
}

static const char *unless(bool condition)
{
    return condition ? "" : "NOT ";
}

static void write_head(const writer_t *writer)
{
    const ballast_page_t *page = writer->page;
    ballast_putf(writer->sink,
                 "<!DOCTYPE html>\n"
                 "<html lang=\"en\"><head><title>Balancer Manager</title>\n"
                 "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                 "<link rel=\"stylesheet\" href=\"%s/style.css\">\n"
                 "<script type=\"module\" src=\"%s/main.js\"></script>\n</head>\n"
                 "<body><h1>Load Balancer Manager for %s</h1>\n\n",
                 text(writer, page->assets), text(writer, page->assets), text(writer, page->host));
    if (page->problem) {
        ballast_putf(writer->sink,
                     "<p role=\"alert\"><strong>Nothing was changed. %s</strong></p>\n",
                     text(writer, page->problem->detail));
    }
    ballast_putf(writer->sink,
                 "<dl><dt>Server Version: %s</dt>\n<dt>Server Built: %s</dt>\n"
                 "<dt>Balancer changes will %sbe persisted on restart.</dt>"
                 "<dt>Balancers are %sinherited from main server.</dt>"
                 "<dt>ProxyPass settings are %sinherited from main server.</dt></dl>\n",
                 text(writer, page->version), text(writer, page->built), unless(page->persistent),
                 unless(page->inherits_balancers), unless(page->inherits_passes));
}

static void write_headings(const writer_t *writer, const char *const *headings)
{
    for (; *headings; headings++) {
        ballast_putf(writer->sink, "<th>%s</th>", *headings);
    }
}

#define HEADINGS(writer, ...) write_headings((writer), (const char *const[]){__VA_ARGS__, NULL})

/* The start of a link's address, up to where a member's name would go. */
static const char *link_to(const writer_t *writer, const ballast_balancer_snapshot_t *balancer)
{
    return apr_pstrcat(writer->pool, writer->address, "?b=", query(writer, balancer->name), NULL);
}

static bool has_namesake(const writer_t *writer, const ballast_balancer_snapshot_t *balancer)
{
    int count = 0;
    for (int i = 0; i < writer->snapshot->count; i++) {
        count += apr_cstr_casecmp(writer->snapshot->balancers[i].name, balancer->name) == 0;
    }
    return count > 1;
}

/* The rest of it. */
static const char *link_end(const writer_t *writer, const ballast_balancer_snapshot_t *balancer)
{
    return apr_pstrcat(writer->pool, "&amp;nonce=", query(writer, balancer->nonce),
                       has_namesake(writer, balancer) ? "&amp;vhost=" : NULL,
                       query(writer, balancer->vhost), NULL);
}

static void write_member(const writer_t *writer, const char *start, const char *end,
                         const ballast_member_snapshot_t *member)
{
    const ballast_member_settings_t *live = &member->live;
    char sent[5];
    char received[5];
    ballast_putf(
        writer->sink,
        "<tr>\n<td><a href=\"%s&amp;w=%s%s\">%s</a></td>"
        "<td>%s</td><td>%s</td><td>%s</td><td>" INT64 "</td><td>%s</td>"
        "<td>%" APR_UINT64_T_FMT "</td><td>%u</td><td>" INT64 "</td><td>%s</td><td>%s</td>",
        start, query(writer, ballast_classic_name(member)), end, member_label(writer, member),
        text(writer, live->route), text(writer, live->redirect), factor(writer, live->loadfactor),
        live->lbset, ballast_status_words(writer->pool, member), member->counters.elected,
        member->candidate.busy, member->candidate.credit,
        apr_strfsize((apr_off_t)member->counters.sent, sent),
        apr_strfsize((apr_off_t)member->counters.received, received));
    if (writer->page->check_methods) {
        ballast_putf(writer->sink,
                     "<td>%s</td><td>" INT64 "ms</td><td>" INT64 " (%d)</td><td>" INT64 " (%d)</td>"
                     "<td>%s</td><td>%s</td>",
                     text(writer, live->hcmethod), apr_time_as_msec(live->hcinterval),
                     live->hcpasses, member->connection.passed_checks, live->hcfails,
                     member->connection.failed_checks, text(writer, live->hcuri),
                     text(writer, live->hcexpr));
    }
    ballast_put(writer->sink, "</tr>\n");
}

static void write_balancer(const writer_t *writer, const ballast_balancer_snapshot_t *balancer)
{
    const ballast_sink_t *sink = writer->sink;
    const ballast_balancer_settings_t *live = &balancer->live;
    const char *start = link_to(writer, balancer);
    const char *end = link_end(writer, balancer);
    ballast_putf(sink,
                 "<hr />\n<h3>LoadBalancer Status for <a href=\"%s%s\">balancer://%s</a>"
                 " [%s]</h3>\n\n\n<table><tr>",
                 start, end, text(writer, balancer->name), text(writer, balancer->short_name));
    HEADINGS(writer, "MaxMembers", "StickySession", "DisableFailover", "Timeout",
             "FailoverAttempts", "Method", "Path", "Active");
    ballast_putf(sink,
                 "</tr>\n<tr><td>%d [%d Used]</td>\n<td>%s</td><td>%s</td>\n"
                 "<td>" INT64 "</td><td>" INT64 "</td>\n<td>%s</td>\n<td>%s</td>\n<td>Yes</td>\n"
                 "</tr>\n</table>\n<br />\n\n<table><tr>",
                 balancer->most_members, balancer->count,
                 *live->stickysession ? text(writer, live->stickysession) : " (None) ",
                 live->nofailover ? "On" : "Off", apr_time_sec(live->timeout),
                 ballast_classic_attempts(balancer), text(writer, live->lbmethod),
                 text(writer, balancer->path));
    HEADINGS(writer, "Worker URL", "Route", "RouteRedir", "Factor", "Set", "Status", "Elected",
             "Busy", "Load", "To", "From");
    if (writer->page->check_methods) {
        HEADINGS(writer, "HC Method", "HC Interval", "Passes", "Fails", "HC uri", "HC Expr");
    }
    ballast_put(sink, "</tr>\n");
    for (int i = 0; i < balancer->count; i++) {
        write_member(writer, start, end, &balancer->members[i]);
    }
    ballast_put(sink, "</table>\n");
    if (balancer->spawning.enabled && *balancer->spawning.failure) {
        ballast_putf(sink, "<p>A spawned process %s.</p>\n",
                     text(writer, balancer->spawning.failure));
    }
}

static void note_shown(const writer_t *writer, const char *name, const char *value)
{
    APR_ARRAY_PUSH(writer->shown, const char *) = apr_pstrcat(
        writer->pool, name, "=", query(writer, ballast_text_printable(writer->pool, value)), NULL);
}

static void write_input(const writer_t *writer, const char *label, const char *name,
                        const char *value, const char *hint)
{
    note_shown(writer, name, value);
    ballast_putf(
        writer->sink,
        "<tr><td>%s</td><td><input name='%s' id='%s' type=text value=\"%s\">%s</td></tr>\n", label,
        name, name, text(writer, value), hint);
}

static void write_switch(const writer_t *writer, const char *name, bool on)
{
    note_shown(writer, name, on ? "1" : "0");
    for (int value = 1; value >= 0; value--) {
        ballast_putf(writer->sink,
                     "%s<label for='%s%d'>%s</label> "
                     "<input name='%s' id='%s%d' value='%d' type=radio%s>",
                     value ? "<td>" : " <br/> ", name, value, value ? "On" : "Off", name, name,
                     value, value, on == value ? " checked" : "");
    }
    ballast_put(writer->sink, "</td>\n");
}

static void write_select(const writer_t *writer, const char *label, const char *name,
                         const char *const *options, const char *selected)
{
    note_shown(writer, name, selected);
    ballast_putf(writer->sink, "<tr><td>%s</td><td><select name='%s' id='%s'>\n", label, name,
                 name);
    for (; *options; options++) {
        ballast_putf(writer->sink, "<option value=\"%s\"%s>%s</option>\n", text(writer, *options),
                     strcmp(*options, selected) == 0 ? " selected" : "", text(writer, *options));
    }
    ballast_put(writer->sink, "</select>\n</td></tr>\n");
}

static void write_hidden(const writer_t *writer, const char *name, const char *value)
{
    ballast_putf(writer->sink, "<input type=hidden name='%s' id='%s' value=\"%s\">\n", name, name,
                 text(writer, value));
}

static void open_form(const writer_t *writer, const char *kind, const char *label)
{
    ballast_putf(writer->sink,
                 "<h3>Edit %s settings for %s</h3>\n<form method='POST' "
                 "enctype='application/x-www-form-urlencoded' action=\"%s\">\n<table>\n",
                 kind, label, writer->address);
}

static void close_form(const writer_t *writer)
{
    const ballast_page_t *page = writer->page;
    ballast_put(writer->sink,
                "<tr><td colspan='2'><input type=submit value='Submit'></td></tr>\n</table>\n");
    if (page->member) {
        write_hidden(writer, "w", ballast_classic_name(page->member));
    }
    write_hidden(writer, "b", page->balancer->name);
    write_hidden(writer, "nonce", page->balancer->nonce);
    if (has_namesake(writer, page->balancer)) {
        write_hidden(writer, "vhost", page->balancer->vhost);
    }
    if (page->is_for_browser) {
        write_hidden(writer, "shown", apr_array_pstrcat(writer->pool, writer->shown, '&'));
    }
    ballast_put(writer->sink, "</form>\n<hr />\n");
}

static void write_status_inputs(const writer_t *writer, const ballast_member_snapshot_t *member)
{
    const ballast_member_settings_t *live = &member->live;
    bool checks = writer->page->check_methods != NULL;
    ballast_put(writer->sink, "<tr><td>Status:</td><td><table><tr>");
    HEADINGS(writer, "Ignore Errors", "Draining Mode", "Disabled", "Hot Standby", "Hot Spare",
             checks ? "HC Fail" : NULL);
    ballast_put(writer->sink, "<th>Stopped</th></tr>\n<tr>");
    write_switch(writer, "w_status_I", live->ignoreerrors);
    write_switch(writer, "w_status_N", live->draining);
    write_switch(writer, "w_status_D", live->disabled);
    write_switch(writer, "w_status_H", live->standby);
    write_switch(writer, "w_status_R", live->spare);
    if (checks) {
        write_switch(writer, "w_status_C", member->health.check_failed);
    }
    write_switch(writer, "w_status_S", live->stopped);
    ballast_put(writer->sink, "</tr></table></td></tr>\n");
}

static void write_check_inputs(const writer_t *writer, const ballast_member_settings_t *live)
{
    const ballast_sink_t *sink = writer->sink;
    ballast_put(sink, "<tr><td colspan='2'>\n<table><tr>");
    HEADINGS(writer, "Health Check param", "Value");
    ballast_put(sink, "</tr>\n");
    write_select(writer, "Method", "w_hm", writer->page->check_methods, live->hcmethod);

    /* Without an empty option, a browser would submit the first expression for a member with none.
     */
    ballast_put(sink, "<tr><td>Expr</td><td><select name='w_he'>\n<option value=''></option>\n");
    note_shown(writer, "w_he", live->hcexpr);
    writer->page->write_expression_options(sink->context, live->hcexpr);
    ballast_put(sink, "</select>\n</td></tr>\n");
    write_input(writer, "Interval (ms)", "w_hi", number(writer, apr_time_as_msec(live->hcinterval)),
                "");
    write_input(writer, "Passes trigger", "w_hp", number(writer, live->hcpasses), "");
    write_input(writer, "Fails trigger", "w_hf", number(writer, live->hcfails), "");
    write_input(writer, "HC uri", "w_hu", live->hcuri, "");
    ballast_put(sink, "</table>\n</td></tr>\n");
}

static void write_member_form(const writer_t *writer, const ballast_member_snapshot_t *member)
{
    const ballast_member_settings_t *live = &member->live;
    open_form(writer, "worker", member_label(writer, member));
    write_input(writer, "Load factor:", "w_lf", factor(writer, live->loadfactor), "");
    write_input(writer, "LB Set:", "w_ls", number(writer, live->lbset), "");
    write_input(writer, "Route:", "w_wr", live->route, "");
    write_input(writer, "Route Redirect:", "w_rr", live->redirect, "");
    write_status_inputs(writer, member);
    if (writer->page->check_methods) {
        write_check_inputs(writer, live);
    }
    close_form(writer);
}

static void write_balancer_form(const writer_t *writer, const ballast_balancer_snapshot_t *balancer)
{
    const ballast_balancer_settings_t *live = &balancer->live;
    open_form(writer, "balancer",
              apr_pstrcat(writer->pool, "balancer://", text(writer, balancer->name),
                          has_namesake(writer, balancer) ? " of " : NULL,
                          text(writer, balancer->vhost), NULL));
    write_select(writer, "LBmethod:", "b_lbm", writer->page->methods, live->lbmethod);
    write_input(writer, "Timeout:", "b_tmo", number(writer, apr_time_sec(live->timeout)), "");
    write_input(writer, "Failover Attempts:", "b_max",
                number(writer, ballast_classic_attempts(balancer)), "");
    ballast_put(writer->sink, "<tr><td>Disable Failover:</td>");
    write_switch(writer, "b_sforce", live->nofailover);
    ballast_put(writer->sink, "</tr>\n");
    write_input(writer, "Sticky Session:", "b_ss", live->stickysession, " (Use '-' to delete)");
    if (writer->page->may_add) {
        write_input(writer, "Add New Worker:", "b_nwrkr", "",
                    " Are you sure? <input name='b_wyes' id='b_wyes' type=checkbox value='1'>");
    }
    close_form(writer);
}

void ballast_write_page(const ballast_sink_t *sink, const ballast_page_t *page,
                        const ballast_snapshot_t *snapshot)
{
    /* A path that starts with two slashes would be a link to another host. */
    writer_t writer = {sink, page,     sink->pool,
                       NULL, snapshot, apr_array_make(sink->pool, 0, sizeof(char *))};
    const char *last = strrchr(page->path, '/');
    writer.address = page->is_relative && last
                         ? apr_pstrcat(sink->pool, ".", query(&writer, last), NULL)
                         : apr_pstrcat(sink->pool, "/",
                                       query(&writer, page->path + strspn(page->path, "/")), NULL);

    write_head(&writer);
    for (int i = 0; i < snapshot->count; i++) {
        write_balancer(&writer, &snapshot->balancers[i]);
    }
    ballast_put(sink, "<hr />\n");
    if (page->check_methods) {
        page->write_expressions(sink->context);
    }
    if (page->balancer && !page->read_only) {
        if (page->member) {
            write_member_form(&writer, page->member);
        } else {
            write_balancer_form(&writer, page->balancer);
        }
    }
    ballast_putf(sink, "%s</body></html>\n", page->signature);
}
