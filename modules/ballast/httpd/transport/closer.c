#include "httpd/transport/closer.h"

#include "core/closing.h"
#include "httpd/async/errand.h"
#include "httpd/mod_proxy/lane_worker.h"

#include <sched.h>

#define CLIENT_AFTER apr_time_from_sec(1)

/* By lease. Whoever takes an entry out has the closable to itself until it puts that back. */
static _Atomic(ballast_closable_t *) *listed;

/* Pages that no lease reaches take no memory. */
void ballast_closer_init(void)
{
    listed = ap_calloc(ballast.board->capacity.leases, sizeof *listed);
}

static _Atomic(ballast_closable_t *) *entry_of(const ballast_lease_t *lease)
{
    return &listed[lease - ballast.board->leases];
}

static void take(const ballast_closable_t *closable)
{
    while (!atomic_exchange(entry_of(closable->lease), NULL)) {
        sched_yield();
    }
}

static void put_back(ballast_closable_t *closable)
{
    atomic_store_explicit(entry_of(closable->lease), closable, memory_order_release);
}

/* mod_proxy makes a new record when it has finished with an address that it does not reuse. */
static apr_status_t forget_record(void *data)
{
    ballast_closable_t *closable = data;
    take(closable);
    closable->conn = NULL;
    put_back(closable);
    return APR_SUCCESS;
}

void ballast_closable_begin(ballast_closable_t *closable, proxy_conn_rec *conn)
{
    closable->is_listed = true;
    closable->conn = conn;
    closable->descriptor = -1;
    closable->log = closable->r->log;
    if (conn) {
        apr_pool_pre_cleanup_register(conn->pool, closable, forget_record);
    }
    put_back(closable);
}

static void drop_record(ballast_closable_t *closable)
{
    if (closable->conn) {
        apr_pool_cleanup_kill(closable->conn->pool, closable, forget_record);
        closable->conn = NULL;
    }
}

void ballast_closable_move(ballast_closable_t *closable, int descriptor)
{
    take(closable);
    drop_record(closable);
    closable->descriptor = descriptor;
    put_back(closable);
}

void ballast_closable_end(ballast_closable_t *closable)
{
    if (closable->is_listed) {
        take(closable);
        drop_record(closable);
        closable->is_listed = false;
        closable->r->log = closable->is_closed ? closable->log : closable->r->log;
    }
}

/* This comes before any socket is shut, so that the attempt knows why it has ended. */
static void mark(void *data)
{
    ballast_closable_t *closable = data;
    ballast_hush(closable->r);
    closable->is_closed = true;
}

/* Nothing ends mod_proxy's connect early. An attempt that counted as closed meanwhile could still
 * reach its member afterwards, and one that fails can go to another. */
static bool is_connecting(const ballast_closable_t *closable)
{
    return !closable->is_closed && closable->conn && ballast_has_yet_to_connect(closable->conn) &&
           closable->lease->last_read != BALLAST_READING;
}

static void close_attempt(ballast_closable_t *closable, apr_time_t now)
{
    conn_rec *client = closable->r->connection;
    if (is_connecting(closable)) {
        return;
    }
    closable->begun = closable->begun ? closable->begun : now;
    if (closable->conn) {
        ballast_shut_connection(closable->conn, mark, closable);
    } else if (closable->descriptor >= 0) {
        mark(closable);
        shutdown(closable->descriptor, SHUT_RDWR);
    }
    if (now - closable->begun >= CLIENT_AFTER) {
        mark(closable);
        int descriptor;
        if (!client->master &&
            apr_os_sock_get(&descriptor, ap_get_conn_socket(client)) == APR_SUCCESS) {
            shutdown(descriptor, SHUT_RDWR);
        }
    }
    closable->lease->is_closed = closable->is_closed;
}

bool ballast_closer_step(void)
{
    static bool has_more;
    ballast_board_t *board = ballast.board;
    apr_time_t now = ballast_now();
    if (!listed || (!has_more && !ballast_closings_may_be_new(board, now))) {
        return false;
    }
    has_more = false;
    for (apr_uint32_t slot = 0; slot < ballast_lease_slots(board); slot++) {
        const ballast_lease_t *lease = &board->leases[slot];
        if (lease->owner != (apr_uint32_t)board->pid || lease->state != BALLAST_LEASE_HELD ||
            !lease->closing) {
            continue;
        }
        has_more = true;
        ballast_closable_t *closable = atomic_exchange(entry_of(lease), NULL);
        if (closable && ballast_closing_is_due(lease, now)) {
            close_attempt(closable, now);
        }
        if (closable) {
            put_back(closable);
        }
    }
    return has_more;
}
