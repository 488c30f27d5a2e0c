/* Working out how a handler ended. They report nearly every failure as 500, 502 or 503, each in
 * its own way, so the result comes from what they leave behind. */
#ifndef BALLAST_MOD_PROXY_RESULT_H
#define BALLAST_MOD_PROXY_RESULT_H

#include "core/ruling.h"
#include "httpd/mod_proxy/handler.h"

/* The status that the member gave to an answer which has just begun. An ErrorDocument inherits the
 * status of the error, and the transports pass that on instead. */
int ballast_status_of_answer(const request_rec *r, int inherited, const char *inherited_line);

/* Whether the transport's status stands for the member's answer, as under ProxyErrorOverride. */
bool ballast_returned_status_of_answer(const ballast_sending_t *sending);

/* How long the member may be silent, unless it is in a stream. */
apr_interval_time_t ballast_timeout_of(const ballast_sending_t *sending);

/* Whether a silence this long ends in the member's timeout. */
bool ballast_reaches_timeout(const ballast_sending_t *sending, apr_interval_time_t silence);

bool ballast_is_event_stream(const char *content_type);

/* Under ProxyPreserveHost, mod_ssl sends the client's Host as the server name, and checks the
 * certificate against it. That name, or NULL. */
const char *ballast_name_from_client(const ballast_sending_t *sending);

/* While the handler runs: whether it has made a new TLS connection. */
bool ballast_completed_handshake(const ballast_sending_t *sending);

/* The result of a transport that gave no answer after `waited`. `broken` says that it reported a
 * failure through the output filters. */
ballast_result_t ballast_failure_of(const ballast_sending_t *sending, bool broken,
                                    apr_interval_time_t waited);

#endif
