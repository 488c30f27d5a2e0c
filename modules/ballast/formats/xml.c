#include "formats/xml.h"

#include "formats/classic.h"
#include "formats/xmlout.h"

#include <apr_strings.h>

#include <string.h>

static void number(ballast_xml_t *xml, const char *name, apr_int64_t value)
{
    char digits[24];
    apr_snprintf(digits, sizeof digits, "%" APR_INT64_T_FMT, value);
    ballast_xml_element(xml, name, digits);
}

static void number_if_set(ballast_xml_t *xml, const char *name, apr_int64_t value)
{
    if (value != BALLAST_AUTO) {
        number(xml, name, value);
    }
}

static void flag_if_set(ballast_xml_t *xml, const char *name, apr_int64_t value)
{
    if (value != BALLAST_AUTO) {
        ballast_xml_element(xml, name, value ? "On" : "Off");
    }
}

static void write_factor(ballast_xml_t *xml, const ballast_member_snapshot_t *member)
{
    int hundredths = (int)member->live.loadfactor;
    ballast_xml_element(xml, "httpd:loadfactor",
                        apr_psprintf(xml->pool, "%d.%02d", hundredths / 100, hundredths % 100));
}

static void write_connection(ballast_xml_t *xml, const ballast_member_snapshot_t *member)
{
    const ballast_connection_params_t *transport = &member->connection;
    ballast_xml_element(xml, "httpd:name", member->url);
    ballast_xml_element(xml, "httpd:scheme", transport->scheme);
    ballast_xml_element(xml, "httpd:hostname", transport->hostname);
    write_factor(xml, member);
    number(xml, "httpd:port", transport->port);
    number(xml, "httpd:min", transport->min);
    number(xml, "httpd:smax", transport->smax);
    number(xml, "httpd:max", transport->max);
    number(xml, "httpd:ttl", transport->ttl);
    number_if_set(xml, "httpd:timeout", transport->timeout);
    number_if_set(xml, "httpd:acquire", transport->acquire);
    number_if_set(xml, "httpd:recv_buffer_size", transport->recv_buffer_size);
    number_if_set(xml, "httpd:io_buffer_size", transport->io_buffer_size);
    flag_if_set(xml, "httpd:keepalive", transport->keepalive);
}

static void write_standing(ballast_xml_t *xml, const ballast_member_snapshot_t *member)
{
    const ballast_health_t *health = &member->health;
    char date[APR_RFC822_DATE_LEN];
    ballast_xml_element(xml, "httpd:status", ballast_status_words(xml->pool, member));
    if (member->state > BALLAST_WARMING && apr_rfc822_date(date, health->since) == APR_SUCCESS) {
        ballast_xml_element(xml, "httpd:error_time", date);
    }
    number(xml, "httpd:retries", health->fault && health->backoffs ? health->backoffs - 1 : 0);
    number(xml, "httpd:lbstatus", member->candidate.credit);
    write_factor(xml, member); /* a second time, as mod_proxy_balancer does */
    number(xml, "httpd:transferred", (apr_int64_t)member->counters.sent);
    number(xml, "httpd:read", (apr_int64_t)member->counters.received);
    number(xml, "httpd:elected", (apr_int64_t)member->counters.elected);
    ballast_xml_element(xml, "httpd:route", member->live.route);
    ballast_xml_element(xml, "httpd:redirect", member->live.redirect);
    number(xml, "httpd:busy", member->candidate.busy);
    number(xml, "httpd:lbset", member->live.lbset);
}

static void write_options(ballast_xml_t *xml, const ballast_member_snapshot_t *member)
{
    const ballast_connection_params_t *transport = &member->connection;
    if (strcmp(transport->scheme, "ajp") == 0) {
        ballast_xml_element(xml, "httpd:flushpackets", transport->flushpackets);
        number_if_set(xml, "httpd:flushwait", transport->flushwait);
        number_if_set(xml, "httpd:ping", transport->ping);
    }
    flag_if_set(xml, "httpd:disablereuse", transport->disablereuse);
    number_if_set(xml, "httpd:connectiontimeout", transport->connectiontimeout);
    if (member->live.retry != BALLAST_AUTO) {
        number(xml, "httpd:retry", apr_time_sec(member->live.retry));
    }
}

static void write_member(ballast_xml_t *xml, const ballast_member_snapshot_t *member)
{
    ballast_xml_open(xml, "httpd:worker");
    write_connection(xml, member);
    write_standing(xml, member);
    write_options(xml, member);
    ballast_xml_element(xml, "ballast:id", member->id);
    ballast_xml_element(xml, "ballast:state", ballast_state_names[member->state]);
    ballast_xml_element(xml, "ballast:reason", member->reason);
    ballast_xml_element(xml, "ballast:since", ballast_timestamp(xml->pool, member->health.since));
    ballast_xml_close(xml);
}

static void write_balancer(ballast_xml_t *xml, const ballast_balancer_snapshot_t *balancer)
{
    const ballast_balancer_settings_t *live = &balancer->live;
    const char *cookie =
        apr_pstrndup(xml->pool, live->stickysession, strcspn(live->stickysession, "|"));
    ballast_xml_open(xml, "httpd:balancer");
    ballast_xml_element(xml, "httpd:name",
                        apr_pstrcat(xml->pool, "balancer://", balancer->name, NULL));
    ballast_xml_element(xml, "httpd:nonce", balancer->nonce);
    if (*cookie) {
        ballast_xml_element(xml, "httpd:stickysession", cookie);
        flag_if_set(xml, "httpd:nofailover", live->nofailover);
    }
    number(xml, "httpd:timeout", apr_time_sec(live->timeout));
    if (live->maxattempts != BALLAST_AUTO || balancer->count > 1) {
        number(xml, "httpd:maxattempts", ballast_classic_attempts(balancer));
    }
    ballast_xml_element(xml, "httpd:lbmethod", live->lbmethod);
    if (*cookie) {
        flag_if_set(xml, "httpd:scolonpathdelim", live->scolonpathdelim);
    }
    ballast_xml_open(xml, "httpd:workers");
    for (int i = 0; i < balancer->count; i++) {
        write_member(xml, &balancer->members[i]);
    }
    ballast_xml_close(xml);
    ballast_xml_element(xml, "ballast:vhost", balancer->vhost);
    number(xml, "ballast:waiting", balancer->waiting);
    ballast_xml_close(xml);
}

void ballast_write_xml(const ballast_sink_t *sink, const ballast_snapshot_t *snapshot)
{
    ballast_xml_t xml = ballast_xml_begin(sink, "httpd:manager");
    ballast_xml_attribute(&xml, "xmlns:httpd", "http://httpd.apache.org");
    ballast_xml_attribute(&xml, "xmlns:ballast", "urn:mod-ballast:status");
    ballast_xml_open(&xml, "httpd:balancers");
    for (int i = 0; i < snapshot->count; i++) {
        write_balancer(&xml, &snapshot->balancers[i]);
    }
    ballast_xml_finish(&xml);
}
