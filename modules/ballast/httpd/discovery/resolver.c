#include "httpd/discovery/resolver.h"

/* Their successors are not in the releases that distributions have. */
#define CARES_NO_DEPRECATED

#include <ares.h>
#include <arpa/inet.h>
#include <poll.h>
#include <resolv.h>

#define UDP_TIMEOUT_MS 1000 /* for the first of two tries; the second has twice that */
#define TCP_TIMEOUT_MS 1000
#define KNOWN_TCP_TIMEOUT_MS 3000
#define TCP_PAUSE apr_time_from_sec(60)
#define TCP_TIMEOUTS_BEFORE_PAUSE 3
#define TCP_EXPECTED_FOR apr_time_from_sec(600)
#define CUT_TO 3

/* One query on its way to one server. */
typedef struct {
    apr_pool_t *pool;
    const char *server;
    ballast_query_t *query;
    bool replied; /* well or badly */
    int status;
} exchange_t;

void ballast_resolver_init(void)
{
    ares_library_init(ARES_LIB_INIT_ALL);
}

static const apr_array_header_t *servers_of(apr_pool_t *pool, ares_channel channel)
{
    apr_array_header_t *servers = apr_array_make(pool, 3, sizeof(char *));
    struct ares_addr_port_node *list = NULL;
    ares_get_servers_ports(channel, &list);
    for (const struct ares_addr_port_node *each = list; each; each = each->next) {
        char address[INET6_ADDRSTRLEN];
        APR_ARRAY_PUSH(servers, const char *) =
            apr_psprintf(pool, each->family == AF_INET6 ? "[%s]:%d" : "%s:%d",
                         inet_ntop(each->family, &each->addr, address, sizeof address),
                         each->udp_port ? each->udp_port : NS_DEFAULTPORT);
    }
    ares_free_data(list);
    return servers;
}

/* From the C library, since newer releases of c-ares do not tell the system's list. */
static void read_search_list(ballast_resolver_t *resolver)
{
    struct __res_state state = {0};
    if (res_ninit(&state) == 0) {
        for (int i = 0; i < MAXDNSRCH && state.dnsrch[i]; i++) {
            APR_ARRAY_PUSH(resolver->domains, const char *) =
                apr_pstrdup(resolver->pool, state.dnsrch[i]);
        }
        resolver->ndots = state.ndots;
        res_nclose(&state);
    }
}

const char *ballast_resolver_open(apr_pool_t *pool, ballast_resolver_memory_t *memory,
                                  ballast_resolver_t *resolver)
{
    *resolver = (ballast_resolver_t){pool, memory, ballast.resolvers,
                                     apr_array_make(pool, 4, sizeof(char *)), .ndots = 1};
    if (resolver->servers->nelts) {
        return NULL;
    }
    ares_channel channel;
    int status = ares_init(&channel);
    if (status == ARES_SUCCESS) {
        resolver->servers = servers_of(pool, channel);
        read_search_list(resolver);
        ares_destroy(channel);
    }
    return status == ARES_SUCCESS && resolver->servers->nelts
               ? NULL
               : apr_psprintf(pool,
                              "The system names no DNS server (%s). Name one with BallastResolver.",
                              ares_strerror(status));
}

/* c-ares's own search takes a SERVFAIL for "no such name" once a later domain says so. */
apr_array_header_t *ballast_resolver_names(const ballast_resolver_t *resolver, const char *name)
{
    apr_array_header_t *names = apr_array_make(resolver->pool, 4, sizeof(char *));
    bool is_absolute = name[strlen(name) - 1] == '.';
    int dots = 0;
    for (const char *at = name; *at; at++) {
        dots += *at == '.';
    }
    if (is_absolute || dots >= resolver->ndots) {
        APR_ARRAY_PUSH(names, const char *) = name;
    }
    for (int i = 0; !is_absolute && i < resolver->domains->nelts; i++) {
        const char *domain = APR_ARRAY_IDX(resolver->domains, i, const char *);
        if (domain[strspn(domain, ".")]) {
            APR_ARRAY_PUSH(names, const char *) =
                apr_pstrcat(resolver->pool, name, ".", domain, NULL);
        }
    }
    if (!is_absolute && dots < resolver->ndots) {
        APR_ARRAY_PUSH(names, const char *) = name;
    }
    return names;
}

static const char *fault_of(exchange_t *exchange, const unsigned char *bytes, int length)
{
    static const char *const codes[] = {[ns_r_formerr] = "FORMERR",
                                        [ns_r_servfail] = "SERVFAIL",
                                        [ns_r_notimpl] = "NOTIMP",
                                        [ns_r_refused] = "REFUSED"};
    ballast_query_t *query = exchange->query;
    if (!bytes && exchange->status == ARES_ETIMEOUT) {
        return "did not answer in time";
    }
    if (!bytes && exchange->status != ARES_EBADRESP) {
        return exchange->status == ARES_ECONNREFUSED
                   ? "cannot be reached"
                   : apr_psprintf(exchange->pool, "cannot be asked (%s)",
                                  ares_strerror(exchange->status));
    }
    if (!bytes ||
        !ballast_dns_reply_read(exchange->pool, bytes, length, query->type, &query->reply)) {
        return "gave a malformed answer";
    }
    if (query->reply.is_referral) {
        return "only referred to other servers";
    }
    int code = query->reply.code;
    if (code == ns_r_noerror || code == ns_r_nxdomain) {
        return NULL;
    }
    return apr_pstrcat(exchange->pool, "answered ",
                       code <= ns_r_refused ? codes[code] : apr_itoa(exchange->pool, code), NULL);
}

static void on_reply(void *context, int status, int timeouts, unsigned char *bytes, int length)
{
    (void)timeouts;
    exchange_t *exchange = context;
    ballast_query_t *query = exchange->query;
    exchange->status = status;
    exchange->replied = bytes != NULL;
    const char *fault = fault_of(exchange, bytes, length);
    const char *type = query->type == ns_t_srv ? "SRV" : query->type == ns_t_a ? "A" : "AAAA";
    query->error =
        fault ? apr_psprintf(exchange->pool, "The resolver %s %s, asked for the %s records of %s.",
                             exchange->server, fault, type, query->name)
              : NULL;
}

static void await_replies(ares_channel channel)
{
    for (struct timeval room, *wait; (wait = ares_timeout(channel, NULL, &room));) {
        ares_socket_t sockets[ARES_GETSOCK_MAXNUM];
        struct pollfd polled[ARES_GETSOCK_MAXNUM];
        unsigned wanted = (unsigned)ares_getsock(channel, sockets, ARES_GETSOCK_MAXNUM);
        nfds_t count = 0;
        for (int i = 0; i < ARES_GETSOCK_MAXNUM; i++) {
            int events = (wanted >> i & 1 ? POLLIN : 0) |
                         (wanted >> (i + ARES_GETSOCK_MAXNUM) & 1 ? POLLOUT : 0);
            if (events) {
                polled[count++] = (struct pollfd){sockets[i], (short)events, 0};
            }
        }
        poll(polled, count, (int)(wait->tv_sec * 1000 + wait->tv_usec / 1000) + 1);
        for (nfds_t i = 0; i < count; i++) {
            ares_process_fd(channel, polled[i].revents & ~POLLOUT ? polled[i].fd : ARES_SOCKET_BAD,
                            polled[i].revents & POLLOUT ? polled[i].fd : ARES_SOCKET_BAD);
        }
        ares_process_fd(channel, ARES_SOCKET_BAD, ARES_SOCKET_BAD);
    }
}

/* Sends the queries that have had no reply. With no timeout for TCP they go over UDP. */
static void send_rest(exchange_t *exchanges, int count, int tcp_timeout)
{
    struct ares_options options = {.flags =
                                       ARES_FLAG_NOCHECKRESP | (tcp_timeout ? ARES_FLAG_USEVC : 0),
                                   .timeout = tcp_timeout ? tcp_timeout : UDP_TIMEOUT_MS,
                                   .tries = tcp_timeout ? 1 : 2};
    ares_channel channel = NULL;
    int status =
        ares_init_options(&channel, &options, ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES);
    status =
        status == ARES_SUCCESS ? ares_set_servers_ports_csv(channel, exchanges->server) : status;
    for (exchange_t *each = exchanges; each < exchanges + count; each++) {
        if (!each->replied && status == ARES_SUCCESS) {
            ares_query(channel, each->query->name, ns_c_in, each->query->type, on_reply, each);
        } else if (!each->replied) {
            on_reply(each, status, 0, NULL, 0);
        }
    }
    if (channel) {
        await_replies(channel);
        ares_destroy(channel);
    }
}

/* Returns whether the server ought to have answered over TCP. */
static bool ask_over_tcp(exchange_t *exchanges, int count, ballast_resolver_memory_t *memory)
{
    apr_time_t now = ballast_now();
    bool is_expected = memory->tcp_answered && now - memory->tcp_answered < TCP_EXPECTED_FOR;
    if (now < memory->tcp_paused) {
        return false;
    }
    send_rest(exchanges, count, is_expected ? KNOWN_TCP_TIMEOUT_MS : TCP_TIMEOUT_MS);
    memory->tcp_answered = exchanges->replied ? now : memory->tcp_answered;
    memory->tcp_timeouts = exchanges->status == ARES_ETIMEOUT ? memory->tcp_timeouts + 1 : 0;
    if (!is_expected && memory->tcp_timeouts >= TCP_TIMEOUTS_BEFORE_PAUSE) {
        memory->tcp_paused = ballast_now() + TCP_PAUSE;
        return false;
    }
    return is_expected || exchanges->replied || memory->tcp_timeouts;
}

/* Returns whether any query got records. */
static bool ask_server(exchange_t *exchanges, int count, bool are_lists,
                       ballast_resolver_memory_t *memory)
{
    bool has_tcp = are_lists && ask_over_tcp(exchanges, count, memory);
    bool complete = true;
    for (int i = 0; i < count; i++) {
        exchanges[i].query->may_be_cut = has_tcp && !exchanges[i].replied;
        complete &= exchanges[i].replied;
    }
    if (!complete) {
        send_rest(exchanges, count, 0);
    }
    bool answered = false;
    for (int i = 0; i < count; i++) {
        ballast_query_t *query = exchanges[i].query;
        query->may_be_cut &=
            !query->error && query->reply.answers->nelts && query->reply.answers->nelts <= CUT_TO;
        answered |= !query->error && query->reply.answers->nelts;
    }
    return answered;
}

/* Many servers fail all AAAA queries. That is no reason to go on if the A query, which comes just
 * before, has settled the matter. */
static bool is_open(const ballast_query_t *queries, int index)
{
    const ballast_query_t *before = queries[index].type == ns_t_aaaa ? &queries[index - 1] : NULL;
    return queries[index].error &&
           (!before || before->error ||
            (!before->reply.answers->nelts && before->reply.code != ns_r_nxdomain));
}

void ballast_resolver_ask(ballast_resolver_t *resolver, ballast_query_t *queries, int count,
                          bool are_lists)
{
    exchange_t *exchanges = apr_palloc(resolver->pool, (apr_size_t)count * sizeof *exchanges);
    const ballast_resolver_memory_t usual = *resolver->memory;
    const int first = resolver->passed_over;
    for (int turn = first; turn < resolver->servers->nelts; turn++) {
        ballast_resolver_memory_t memory = turn ? (ballast_resolver_memory_t){0} : usual;
        memory.server = (usual.server + turn) % resolver->servers->nelts;
        int open = 0;
        for (int i = 0; i < count; i++) {
            if (turn == first || is_open(queries, i)) {
                queries[i].first_error = turn == first       ? NULL
                                         : turn == first + 1 ? queries[i].error
                                                             : queries[i].first_error;
                exchanges[open++] = (exchange_t){
                    resolver->pool, APR_ARRAY_IDX(resolver->servers, memory.server, const char *),
                    .query = &queries[i]};
            }
        }
        if (!open) {
            break;
        }
        bool has_listed = ask_server(exchanges, open, are_lists, &memory) && are_lists;
        if (has_listed || !turn) {
            *resolver->memory = memory;
        }
        if (are_lists) {
            resolver->passed_over = has_listed ? 0 : turn;
        }
    }
}
