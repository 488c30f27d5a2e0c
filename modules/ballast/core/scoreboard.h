/* The scoreboard: one block of shared memory with every balancer, member, lease and recent event.
 * It outlives reloads and holds no pointers. A record is named by its slot plus a generation.
 *
 * Who owns what
 *   The edit lock      which slots are in use, names, `configured` settings, discoveries, and
 *                      all drafts.
 *   A balancer's lock  health, counters and candidates of its members, the contents of its leases,
 *                      and each process's roster of it.
 *   Both together      `live` settings, `presence`, `source` and `origin`: either is enough to
 *                      read them.
 *   Atomic             every ballast_word_t, and the event ring. A scan under one balancer's lock
 *                      reads `balancer` first, and nothing else of another's member or lease.
 *
 * Lock order
 *   The edit lock, then one balancer's lock. Never two balancers' at once. Requests take only a
 *   balancer's lock. Neither lock is held during I/O: not for the state file, and not for the log.
 *
 * When a holder dies
 *   A balancer's lock: the next taker recounts busy members and waiters from the leases.
 *   The edit lock: the next taker finishes the edit if `committing` is set, and else discards it.
 *   A lease: the parent marks it an orphan, and any child's upkeep returns it.
 *
 * When a holder stalls, as under a debugger
 *   The next taker treats it as dead. If it wakes up, it finishes its turn without the lock, finds
 *   that out when it unlocks, and repairs the records once more. Each lock has a twin that is
 *   private to a process and never taken by force, so a roster is safe from its own threads.
 *
 * The parent runs as root and children can write all of this. So sizes come from the process's own
 * ballast_board_t, slots pass through the accessors below, and text is read with a bound.
 */
#ifndef BALLAST_SCOREBOARD_H
#define BALLAST_SCOREBOARD_H

#include "ballast_lbmethod.h"
#include "core/canary.h"
#include "core/event_ring.h"
#include "core/fields.h"
#include "core/hedging.h"
#include "core/journal_entry.h"
#include "core/lock.h"
#include "core/rates.h"
#include "core/source.h"
#include "core/symptoms.h"

#define BALLAST_NO_SLOT APR_UINT32_MAX
#define BALLAST_MAX_ADDED 4096 /* members that have no line, over all balancers */
#define BALLAST_ADDED_POSITION (APR_UINT64_C(1) << 32) /* they come after the configured ones */
#define BALLAST_NAME_SIZE 96
#define BALLAST_VHOST_SIZE 320
#define BALLAST_NONCE_SIZE 37
#define BALLAST_REASON_SIZE 256

typedef struct {
    apr_uint32_t slot, generation;
} ballast_ref_t;

/* What names a balancer on any server. */
typedef struct {
    const char *vhost, *name;
} ballast_balancer_name_t;

/* Of a plan or a snapshot. */
#define BALLAST_NAME_OF(balancer) ((ballast_balancer_name_t){(balancer)->vhost, (balancer)->name})

typedef enum {
    BALLAST_FREE,
    BALLAST_PRESENT,
    BALLAST_LEAVING, /* removed, with requests still in flight */
    BALLAST_REMOVED, /* kept, so that its source does not bring it back */
} ballast_presence_t;

typedef enum { BALLAST_NO_FAULT, BALLAST_FAULT_EJECTED, BALLAST_FAULT_DOWN } ballast_fault_t;

/* Judged attempts and the bad ones among them, both halved every ten seconds. */
typedef struct {
    apr_uint32_t attempts, errors;
} ballast_tally_t;

/* The run of requests that a member has been given since its last answer. */
typedef struct {
    apr_time_t since;  /* when the first began, or 0 if there is none */
    apr_uint64_t mark; /* how many leases the other members had been given by then */
} ballast_silence_t;

/* Attempts that were answered, and that their clients gave up on. */
typedef struct {
    apr_uint32_t answered, deserted;
} ballast_endings_t;

typedef struct {
    apr_uint32_t fault;         /* a ballast_fault_t: what its own traffic has shown */
    apr_uint32_t cause;         /* a ballast_verdict_t: the one that gave it the fault */
    apr_uint32_t check_failed;  /* mod_proxy_hcheck's verdict */
    apr_uint32_t probe_failed;  /* our probes' verdict */
    apr_uint32_t probe_dissent; /* probes in a row that went against it */
    apr_uint32_t probe_drains;  /* its last answer to one was in `probedrain` */
    apr_uint32_t untested;      /* under `probefirst`, none has passed yet */
    apr_uint32_t backoffs;      /* times out without a lasting recovery in between */
    apr_uint32_t trials;        /* leases in flight that would end the fault */
    apr_uint32_t failures;      /* in a row, that it was blamed for */
    apr_uint32_t failing;       /* failed attempts in a row, whoever was to blame */
    apr_uint32_t spared;        /* only ejectmax keeps it in rotation */
    apr_uint32_t reprieved;     /* its time out was cut short, as a total outage had ended */
    apr_uint32_t cautious;      /* new connections left to give, for having closed a reused one */
    apr_uint32_t fresh_passes;  /* in a row, of probes that began after the fault */
    apr_uint32_t announced;     /* the state of its last event */
    ballast_tally_t tally;
    ballast_silence_t silence;
    apr_uint32_t deserted;          /* attempts since its last answer */
    ballast_endings_t endings_mark; /* the balancer's, before the first of those */
    apr_time_t dropping;   /* since when its connections have only closed or failed; or 0 */
    apr_time_t went_stale; /* when it last closed a reused connection on a request */
    apr_time_t faulted;    /* when it was last taken out */
    apr_time_t until;      /* when the time out ends, or last ended */
    apr_time_t next_trial; /* when another trial may begin, though `trials` have not ended */
    apr_time_t next_probe; /* 0 until the first is planned */
    apr_time_t joined;     /* when it last began to take requests */
    apr_time_t since;      /* calendar time of the last change of state */
} ballast_health_t;

/* What a member's source says of it, beside its URL and settings. */
typedef struct {
    apr_uint64_t discovery;       /* the id of its BallastDiscover line, or 0 */
    ballast_field_set_t declared; /* the configured settings that its source gave it */
    apr_time_t lingering;         /* since when it drains because its source has dropped it */
    apr_time_t departed;          /* when it left; its edits are kept in case it comes back */
    apr_uint32_t was_removed;     /* by an operator, before it departed */
    apr_uint32_t untrusted;       /* only growth= let its client add it, so it gets no secret */
    char name[BALLAST_HOST_SIZE]; /* the one that its address was found under, or empty */
} ballast_origin_t;

/* In a fleet, the edits of a record that were made for this server alone. */
typedef struct {
    ballast_field_set_t fields; /* only those that are also overridden count */
    apr_uint32_t membership;    /* its addition, removal or return */
} ballast_local_edits_t;

/* Who made an override, when and why; see edit/notes.h. */
typedef struct {
    apr_time_t when;
    char who[128], why[160];
} ballast_edit_note_t;

#define BALLAST_NOTES 2048

/* The number of each overridden field's note, or 0. */
typedef struct {
    apr_uint16_t of[BALLAST_MAX_FIELDS];
} ballast_notes_t;

#define BALLAST_FLEET_NAME_SIZE 64

/* Which of a fleet's documents a balancer follows. */
typedef struct {
    char name[BALLAST_FLEET_NAME_SIZE]; /* empty outside a fleet */
    apr_uint64_t serial;                /* 0 until it has applied one */
} ballast_following_t;

typedef struct {
    /* First, so that a candidate leads back to its member. */
    _Alignas(64) ballast_candidate_t candidate;
    ballast_word_t generation, balancer;
    apr_uint32_t presence;            /* a ballast_presence_t */
    apr_uint32_t source;              /* a ballast_source_t */
    apr_uint32_t evidence;            /* how many answers `latency` stands for */
    apr_uint32_t streams;             /* those of its busy leases that are open streams */
    apr_uint32_t streams_asked;       /* and those that may become one */
    apr_uint32_t in_rotation;         /* was a candidate when a roster last looked */
    ballast_field_set_t overridden;   /* the fields in which `live` does not follow `configured` */
    apr_uint64_t group;               /* the id of `live.group` */
    apr_uint64_t turns[2];            /* the method's, for the rotations that it heads */
    double portion;                   /* of the new requests, when a roster last looked */
    apr_uint64_t position;            /* orders the members of a balancer */
    apr_uint64_t revision;            /* of the last edit */
    apr_interval_time_t answer_time;  /* for people: `latency` without the charge for failures */
    apr_interval_time_t connect_time; /* a moving mean */
    ballast_health_t health;
    ballast_member_counters_t counters;
    ballast_member_symptoms_t symptoms;
    ballast_member_settings_t live, configured;
    char url[BALLAST_URL_SIZE];
    ballast_origin_t origin;
    ballast_local_edits_t local;

    /* The edit lock guards these three. */
    ballast_notes_t notes;
    apr_time_t missing;       /* since when its source has not listed it, or 0 */
    apr_uint64_t also_listed; /* the id of another BallastDiscover line that lists it, or 0 */

    /* What last gave it a fault, failed its check, and kept its probe from passing. */
    struct {
        char fault[BALLAST_REASON_SIZE], check[BALLAST_REASON_SIZE], probe[BALLAST_REASON_SIZE];
    } reasons;

    struct {
        apr_uint32_t open, presence, source;
        ballast_field_set_t overridden;
        apr_uint32_t clear_fault;
        apr_uint32_t is_proven; /* it is new only to this scoreboard, so `probefirst` is met */
        ballast_origin_t origin;
        ballast_local_edits_t local;
        ballast_notes_t notes;
        apr_uint32_t closes;            /* its requests in flight are to be closed */
        apr_interval_time_t close_over; /* within this time; may be BALLAST_AUTO */
        enum { BALLAST_CHECK_KEEP, BALLAST_CHECK_PASS, BALLAST_CHECK_FAIL } check;
        ballast_member_settings_t live, configured;
    } draft;
} ballast_member_t;

#define BALLAST_FAILURE_SIZE 160

/* A balancer's dealings with the supervisor, which writes all but `restarts_asked`. No lock. */
typedef struct {
    ballast_word_t enabled;   /* members come on demand, so a request that finds none waits */
    ballast_word_t is_closed; /* an operator has taken all its members out, so none is started */
    ballast_word_t has_room;  /* a waiting request could start a process */
    ballast_word_t restarts_asked, restarts_begun;
    ballast_word_t starting, outdated;  /* processes */
    char failure[BALLAST_FAILURE_SIZE]; /* why a process cannot start, or empty */
} ballast_spawning_t;

#define BALLAST_MAX_DISCOVERIES 16 /* for each balancer */

/* One BallastDiscover line, and how it fares. */
typedef struct {
    apr_uint64_t id;          /* a hash of its kind and target */
    apr_uint32_t source;      /* a ballast_source_t */
    apr_uint64_t failures;    /* of its refreshes */
    apr_time_t succeeded;     /* calendar time of its last good answer, or 0 */
    apr_time_t empty;         /* since when its answers have been empty, or 0 */
    apr_time_t failing_since; /* calendar time of the first error since then */
    char target[BALLAST_URL_SIZE];
    char error[512]; /* what was wrong at its last refresh, or empty */
} ballast_discovery_t;

#define BALLAST_CLIENT_BUCKETS 256
#define BALLAST_SERVED_NAMES 32

typedef struct {
    _Alignas(64) ballast_lock_t lock;
    apr_uint32_t generation;
    apr_uint32_t presence;        /* LEAVING while older children may still send it requests */
    apr_uint32_t persistent;      /* its edits go to the state file */
    apr_uint32_t has_priorities;  /* some virtual host has a BallastPriorityIf for it */
    apr_uint32_t has_group_rules; /* or a BallastGroupIf */
    apr_uint32_t has_growth;      /* anyone who gets into the manager may add members */
    ballast_word_t members_epoch; /* moves when a roster must list its members again */
    apr_uint32_t states_epoch;    /* moves when a roster must work out its candidates again */
    ballast_word_t first_passes;  /* moves when an untested member passes, which is to be saved */
    apr_uint32_t method_reset;    /* an edit calls for a foreign method's reset() */
    ballast_word_t waiting;       /* leases in the queue */
    ballast_word_t parked;        /* those of them that hold no thread */
    _Atomic ballast_field_set_t overridden;
    apr_uint32_t busy;          /* of all its members */
    apr_uint32_t next_to_probe; /* the index at which the prober's next round begins */
    apr_uint64_t next_ticket, choices, turn;
    apr_uint64_t grants; /* leases given to its members */
    ballast_endings_t endings;
    apr_uint64_t typical_bytes;
    apr_uint64_t revision; /* of the last edit of it or of a member */
    apr_time_t decayed;    /* when recent figures were last halved */
    apr_time_t dropped;    /* when it left the configuration */
    ballast_balancer_counters_t counters;
    ballast_spawning_t spawning;

    /* For clientlimit: admitted requests by a hash of the address. The leases have the exact count.
     */
    apr_uint32_t clients[BALLAST_CLIENT_BUCKETS];

    /* Hashes of host names from clients for which a member has completed a TLS handshake. */
    _Atomic apr_uint64_t served_names[BALLAST_SERVED_NAMES];

    ballast_balancer_settings_t live, configured;
    ballast_member_settings_t member_defaults; /* for an added member that brings no settings */

    /* Per field, a digest of the other values that virtual hosts give it, or 0 if they agree. */
    apr_uint32_t variants[BALLAST_MAX_FIELDS];

    char vhost[BALLAST_VHOST_SIZE], name[BALLAST_NAME_SIZE], nonce[BALLAST_NONCE_SIZE];
    char secret[BALLAST_NONCE_SIZE]; /* signs affinity cookies; shown nowhere */
    ballast_local_edits_t local;
    ballast_notes_t notes;
    ballast_following_t fleet;

    struct {
        apr_uint32_t open;
        ballast_field_set_t overridden;
        ballast_local_edits_t local;
        ballast_notes_t notes;
        apr_uint64_t serial;
        char secret[BALLAST_NONCE_SIZE]; /* a new one, or empty */
        ballast_balancer_settings_t live;
    } draft;

    apr_time_t born; /* calendar time at which its history begins */
    ballast_balancer_symptoms_t symptoms;
    ballast_history_t history;
    ballast_hedging_t hedging;
    apr_uint32_t tickets[BALLAST_MOST_PARTS]; /* what is left of the split's round */
    ballast_canary_t canary;

    apr_uint32_t discovery_count;
    ballast_discovery_t discoveries[BALLAST_MAX_DISCOVERIES];

    ballast_journal_t journal;
} ballast_balancer_t;

typedef enum {
    BALLAST_LEASE_IDLE,
    BALLAST_LEASE_WAITING,
    BALLAST_LEASE_HELD,
    BALLAST_LEASE_ADMITTED,  /* holds no member: counts one request against its client's limit */
    BALLAST_LEASE_DISPLACED, /* has lost its place in the queue to a higher class */
} ballast_lease_state_t;

#define BALLAST_ORPHAN APR_UINT32_MAX
#define BALLAST_MOST_AVOIDED 8
#define BALLAST_READING APR_INT64_MAX

typedef enum { BALLAST_NO_STREAM, BALLAST_STREAM_ASKED, BALLAST_STREAM_OPEN } ballast_stream_t;

typedef enum { BALLAST_NO_SIDE, BALLAST_CANARY_SIDE, BALLAST_REST_SIDE } ballast_rollout_side_t;

typedef struct {
    _Alignas(64) ballast_word_t owner; /* a process id, BALLAST_ORPHAN, or 0 while free */
    ballast_word_t state;              /* a ballast_lease_state_t; a waiter sleeps on it */
    ballast_word_t balancer;
    apr_uint32_t member; /* the one held, or the only one that a waiter will take */
    apr_byte_t sticky, trial, unanswered;
    apr_byte_t stream; /* a ballast_stream_t */
    apr_byte_t parks;  /* it waits without a thread, so the bell is rung for it */
    apr_byte_t side;   /* a ballast_rollout_side_t, while a rollout awaits the end of its answer */
    ballast_word_t carried; /* a copy of the lease in this slot of the former scoreboard */
    ballast_word_t closing; /* when it is to be closed, or 0; see closing.h */
    apr_uint64_t ticket;    /* its place in the queue */
    apr_uint64_t client;    /* a hash of its address */
    apr_time_t started;     /* when it was granted, or began to wait */

    ballast_word_t is_closed; /* its connection to the member has been shut */

    /* When its holder last read from the client: BALLAST_READING meanwhile, and 0 for never. */
    _Atomic apr_time_t last_read;

    /* Of a waiter. */
    apr_int32_t priority; /* a ballast_priority_t */
    apr_uint64_t group;   /* the one that BallastGroupIf chose, or 0 */
    apr_uint64_t part;    /* the scope that the split dealt it, or 0 */

    /* Of a waiter that takes any member. */
    apr_uint32_t overflows;                     /* that may be a standby */
    apr_uint64_t avoided[BALLAST_MOST_AVOIDED]; /* but none with these ids; 0 ends the list */
} ballast_lease_t;

/* Work that one process does for the whole server. */
typedef enum {
    BALLAST_PROBER,
    BALLAST_DISCOVERER,
    BALLAST_FOLLOWER,
    BALLAST_JUDGE,
    BALLAST_ROLES
} ballast_role_t;

typedef struct {
    apr_uint64_t magic;
    ballast_lock_t edit_lock;
    ballast_word_t committing;
    ballast_word_t superseded; /* newer children use a larger scoreboard */
    ballast_word_t balancers_used, members_used, leases_used; /* slots from here on are untouched */
    ballast_word_t first_free_lease;                          /* a hint: those below it are taken */
    ballast_word_t has_rates;     /* the table of rates has been touched */
    ballast_word_t bell;          /* is rung when a lease that parks is granted */
    ballast_word_t configuration; /* counts start-ups and reloads */
    ballast_word_t tick_process;  /* the id of ballast-tick, or 0 */
    struct {
        ballast_word_t holder; /* a process id, or 0 */
        _Atomic apr_time_t seen;
    } roles[BALLAST_ROLES];
    _Atomic apr_time_t next_upkeep;
    _Atomic apr_time_t last_closing; /* when closings were last planned, or 0 */
    struct {
        _Atomic apr_uint64_t lease;  /* etcd's, which also names this run of httpd; or 0 */
        ballast_word_t is_connected; /* the follower is in touch with etcd */
        _Atomic apr_time_t lost;     /* since when it has failed to be, or 0 */
        char error[512];             /* why; the edit lock guards this */
        _Atomic apr_time_t restored; /* when the follower last saw that etcd had lost data, or 0 */
    } fleet;
    apr_uint64_t next_position, revision;
    ballast_events_t events;
    ballast_edit_note_t notes[BALLAST_NOTES];
} ballast_header_t;

typedef struct {
    apr_uint32_t balancers, members, leases;
    apr_uint32_t extension_size; /* bytes per member that core keeps for its host and never reads */
} ballast_capacity_t;

typedef struct ballast_roster ballast_roster_t;

/* What core takes from the program around it. */
typedef struct {
    apr_time_t (*now)(void);      /* monotonic, and the same in every process */
    apr_time_t (*calendar)(void); /* for display only */

    /* These three are called with locks held, and must not block. All but the first may be NULL. */
    void (*on_event)(const ballast_event_t *event);
    void (*on_members)(ballast_roster_t *roster);          /* the roster's members have changed */
    void (*on_stall)(apr_uint32_t balancer, pid_t holder); /* its lock has been taken by force */

    /* This thread holds no lock now, so the host may do the I/O that those called for. */
    void (*on_unlocked)(void);
} ballast_host_t;

/* One process's handle on the scoreboard. A child inherits it and sets `pid` and `is_parent`. */
typedef struct ballast_board {
    ballast_host_t host;
    pid_t pid;
    bool is_parent;             /* builds no rosters, and never waits long for a lock */
    apr_uint32_t configuration; /* the one that this process runs */
    apr_uint32_t threads;       /* MaxRequestWorkers, which bounds the queues */
    ballast_capacity_t capacity;
    ballast_header_t *header;
    ballast_balancer_t *balancers;
    ballast_member_t *members;
    ballast_lease_t *leases;
    ballast_lease_t *former_leases; /* of the scoreboard that this one outgrew, or NULL */
    apr_uint32_t former_lease_count;
    ballast_rates_t *rates;
    char *extensions;
    ballast_roster_t *rosters; /* one for each balancer slot */
    ballast_lock_t *own_locks; /* the same: each lock's private twin */
    ballast_lock_t own_edit_lock;
} ballast_board_t;

/* How many slots of each kind can be in use: the bound for a loop over them. */
apr_uint32_t ballast_balancer_slots(const ballast_board_t *board);
apr_uint32_t ballast_member_slots(const ballast_board_t *board);
apr_uint32_t ballast_lease_slots(const ballast_board_t *board);

/* The same for a balancer's `discoveries`. */
int ballast_discovery_count(const ballast_balancer_t *balancer);

/* Moves one of the header's `used` words past `slot`. */
void ballast_slot_used(ballast_word_t *used, apr_uint32_t slot);

/* NULL if the slot is out of range. */
ballast_balancer_t *ballast_balancer_at(const ballast_board_t *board, apr_uint32_t slot);
ballast_member_t *ballast_member_at(const ballast_board_t *board, apr_uint32_t slot);

apr_uint32_t ballast_balancer_slot(const ballast_board_t *board,
                                   const ballast_balancer_t *balancer);
apr_uint32_t ballast_member_slot(const ballast_board_t *board, const ballast_member_t *member);
void *ballast_member_extension(const ballast_board_t *board, apr_uint32_t slot);

/* Puts members in the order of the configuration, with added ones last. */
void ballast_members_sort(ballast_member_t **members, int count);

/* Takes a shared lock after its private twin. `repair` runs, with the lock, if its last holder left
 * in the middle; and before it is released, if this thread had lost it. */
typedef struct {
    ballast_lock_t *shared, *own;
    ballast_patience_t patience;
    void (*repair)(ballast_board_t *board, ballast_balancer_t *balancer);
    ballast_balancer_t *balancer; /* NULL for the edit lock */
} ballast_guard_t;

void ballast_guard_enter(ballast_board_t *board, const ballast_guard_t *guard);
void ballast_guard_leave(ballast_board_t *board, const ballast_guard_t *guard);

/* Calls the host's on_unlocked, unless this thread holds a lock. */
void ballast_board_settle(const ballast_board_t *board);

void ballast_balancer_lock(ballast_board_t *board, ballast_balancer_t *balancer);
void ballast_balancer_unlock(ballast_board_t *board, ballast_balancer_t *balancer);

/* Adds a held lease to its member's count of streams, or with -1 takes it off. Open streams raise
 * the candidate's `limit`, so that methods need not know of them. Needs the balancer's lock. */
void ballast_count_stream(ballast_member_t *member, ballast_stream_t stream, int change);

/* Derives a balancer's busy counts and waiters from the leases again. Needs its lock. */
void ballast_balancer_recount(ballast_board_t *board, ballast_balancer_t *balancer);

/* The parent's report that a child has exited. Takes no lock and follows nothing that it reads. */
void ballast_board_forget(ballast_board_t *board, pid_t dead);

#endif
