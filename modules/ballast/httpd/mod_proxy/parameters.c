#include "httpd/mod_proxy/parameters.h"

#include "core/text.h"
#include "httpd/mod_proxy/settings.h"

static const char *const flushes[] = {[flush_off] = "", [flush_on] = "On", [flush_auto] = "Auto"};

static apr_int64_t given(bool set, apr_int64_t value)
{
    return set ? value : BALLAST_AUTO;
}

ballast_connection_t ballast_read_connection(const proxy_worker_shared *from)
{
    ballast_connection_t to = {
        .timeout = given(from->timeout_set, from->timeout),
        .connectiontimeout = given(from->conn_timeout_set, from->conn_timeout),
        .ping = given(from->ping_timeout_set, from->ping_timeout),
        .acquire = given(from->acquire_set, from->acquire),
        .ttl = given(from->ttl, from->ttl),
#ifdef HAVE_PROXY_ADDRESSES
        .addressttl = given(from->address_ttl_set && from->address_ttl >= 0,
                            apr_time_from_sec(from->address_ttl)),
#else
        .addressttl = BALLAST_AUTO,
#endif
        .flushwait = given(from->flush_wait != PROXY_FLUSH_WAIT, from->flush_wait),
        .min = given(from->min, from->min),
        .smax = given(from->smax >= 0, from->smax),
        .max = given(from->hmax, from->hmax),
        .keepalive = given(from->keepalive_set, from->keepalive),
        .disablereuse = given(from->disablereuse_set, from->disablereuse),
        .iobuffersize = given(from->io_buffer_size_set, (apr_int64_t)from->io_buffer_size),
        .receivebuffersize = given(from->recv_buffer_size_set, (apr_int64_t)from->recv_buffer_size),
        .responsefieldsize =
            given(from->response_field_size_set, (apr_int64_t)from->response_field_size),
    };
    BALLAST_COPY(to.upgrade, from->upgrade);
    BALLAST_COPY(to.flusher, from->flusher);
    BALLAST_COPY(to.flushpackets, flushes[from->flush_packets]);
    BALLAST_COPY(to.secret, from->secret);
    return to;
}

#define OR(value, otherwise) ((value) == BALLAST_AUTO ? (apr_int64_t)(otherwise) : (value))

/* mod_proxy keeps a bit beside most parameters, which says that it was given. */
#define GIVE(field, value)                                                                         \
    (to->field = (__typeof__(+to->field))OR(value, to->field),                                     \
     to->field##_set |= (value) != BALLAST_AUTO)

void ballast_write_connection(const ballast_connection_t *from, proxy_worker_shared *to)
{
    GIVE(timeout, from->timeout);
    GIVE(conn_timeout, from->connectiontimeout);
    GIVE(ping_timeout, from->ping);
    GIVE(acquire, from->acquire);
#ifdef HAVE_PROXY_ADDRESSES
    GIVE(address_ttl, given(from->addressttl != BALLAST_AUTO, apr_time_sec(from->addressttl)));
#endif
    GIVE(keepalive, from->keepalive);
    GIVE(disablereuse, from->disablereuse);
    GIVE(io_buffer_size, from->iobuffersize);
    GIVE(recv_buffer_size, from->receivebuffersize);
    GIVE(response_field_size, from->responsefieldsize);
    to->ttl = OR(from->ttl, to->ttl);
    to->flush_wait = (int)OR(from->flushwait, to->flush_wait);
    to->min = (int)OR(from->min, to->min);
    to->smax = (int)OR(from->smax, to->smax);
    to->hmax = (int)OR(from->max, to->hmax);
    for (int i = 0; i < BALLAST_COUNT_OF(flushes); i++) {
        to->flush_packets =
            strcmp(flushes[i], from->flushpackets) == 0 ? (unsigned)i : to->flush_packets;
    }
    BALLAST_COPY(to->upgrade, from->upgrade);
    BALLAST_COPY(to->flusher, from->flusher);
    BALLAST_COPY(to->secret, from->secret);
}

/* mod_proxy's parser is private, so its directive is run against a configuration made for that. */
const char *ballast_parse_parameters(cmd_parms *cmd, const apr_table_t *parameters,
                                     proxy_worker **worker)
{
    const char *line = "http://defaults.invalid";
    for (int i = 0; i < apr_table_elts(parameters)->nelts; i++) {
        const apr_table_entry_t *pair =
            &APR_ARRAY_IDX(apr_table_elts(parameters), i, apr_table_entry_t);
        line =
            apr_pstrcat(cmd->temp_pool, line, " ",
                        ballast_text_quoted(cmd->temp_pool, apr_pstrcat(cmd->temp_pool, pair->key,
                                                                        "=", pair->val, NULL)),
                        NULL);
    }
    proxy_server_conf *real = ballast_proxy_conf(cmd->server);
    proxy_server_conf *apart = proxy_module.create_server_config(cmd->pool, cmd->server);
    ap_set_module_config(cmd->server->module_config, &proxy_module, apart);
    const char *error =
        ap_find_command("BalancerMember", proxy_module.cmds)->AP_RAW_ARGS(cmd, NULL, line);
    ap_set_module_config(cmd->server->module_config, &proxy_module, real);
    if (error) {
        return error + (strstr(error, "BalancerMember ") == error ? strlen("BalancerMember ") : 0);
    }
    *worker = APR_ARRAY_IDX(APR_ARRAY_IDX(apart->balancers, 0, proxy_balancer).workers, 0,
                            proxy_worker *);
    return NULL;
}
