#include "httpd/discovery/dns.h"

#include "core/text.h"
#include "methods/methods.h"

#define QUERIES_AT_ONCE 64
#define EVERYONE "*"

const char *ballast_doubt_of(const ballast_lookup_t *lookup, const char *url, const char *name)
{
    const char *key = apr_pstrcat(lookup->pool, name, strstr(url, "://[") ? " 6" : " 4", NULL);
    const char *doubt =
        lookup->doubts ? apr_hash_get(lookup->doubts, key, APR_HASH_KEY_STRING) : NULL;
    return doubt || !lookup->doubts ? doubt
                                    : apr_hash_get(lookup->doubts, EVERYONE, APR_HASH_KEY_STRING);
}

static void doubt(const ballast_lookup_t *lookup, const char *name, const ballast_query_t *query)
{
    const char *key =
        query->type == ns_t_srv
            ? EVERYONE
            : apr_pstrcat(lookup->pool, name, query->type == ns_t_a ? " 4" : " 6", NULL);
    const char *why =
        query->may_be_cut
            ? "The resolver does not answer over TCP now, and its answer over UDP may "
              "be cut short, so no member leaves."
        : query->error || query->reply.answers->nelts ? query->error
                                                      : query->first_error;
    if (why) {
        apr_hash_set(lookup->doubts, key, APR_HASH_KEY_STRING, why);
    }
}

static void note_ttl(ballast_lookup_t *lookup, const ballast_query_t *query)
{
    if (!query->error && query->reply.answers->nelts) {
        apr_interval_time_t ttl = apr_time_from_sec(query->reply.ttl);
        lookup->ttl = ttl < lookup->ttl ? ttl : lookup->ttl;
    }
}

static bool has_records(const ballast_query_t *queries, int count)
{
    bool found = false;
    for (int i = 0; i < count; i++) {
        found |= !queries[i].error && queries[i].reply.answers->nelts;
    }
    return found;
}

/* Why queries without records fail to show that there are none, or NULL. An NXDOMAIN speaks for all
 * types, but some servers give it wrongly for AAAA. */
static const char *failure_of(const ballast_query_t *queries, int count)
{
    if (queries->error || queries->reply.code == ns_r_nxdomain) {
        return queries->error;
    }
    return queries[count - 1].error;
}

/* Asks under each name of the search list, and returns whether one has records. */
static bool search(ballast_lookup_t *lookup, ballast_resolver_t *resolver, ballast_query_t *queries,
                   int count)
{
    const apr_array_header_t *names = ballast_resolver_names(resolver, lookup->line->host);
    bool exists = false;
    const char *first_error = NULL;
    for (int turn = 0; turn < names->nelts; turn++) {
        for (int i = 0; i < count; i++) {
            queries[i].name = APR_ARRAY_IDX(names, turn, const char *);
        }
        ballast_resolver_ask(resolver, queries, count, true);
        if (has_records(queries, count)) {
            return true;
        }
        if ((lookup->error = failure_of(queries, count))) {
            return false;
        }
        exists |= !queries->error && queries->reply.code == ns_r_noerror;
        for (int i = 0; !first_error && i < count; i++) {
            first_error = queries[i].first_error;
        }
    }

    /* The other servers may know nothing of the zone. */
    if ((lookup->error = first_error)) {
        return false;
    }
    lookup->succeeded = true;
    lookup->error = apr_psprintf(lookup->pool, "%s %s.", lookup->line->host,
                                 !exists     ? "does not exist (NXDOMAIN)"
                                 : count > 1 ? "has no A or AAAA record"
                                             : "has no SRV record");
    return false;
}

static void list_addresses(const ballast_lookup_t *lookup, const apr_array_header_t *records,
                           const char *port, ballast_listed_t member)
{
    const ballast_discover_line_t *line = lookup->line;
    for (int i = 0; i < records->nelts; i++) {
        const ballast_record_t *record = &APR_ARRAY_IDX(records, i, ballast_record_t);
        member.url =
            apr_psprintf(lookup->pool, record->type == ns_t_aaaa ? "%s://[%s]%s%s" : "%s://%s%s%s",
                         line->scheme, record->value, port, line->path);
        APR_ARRAY_PUSH(lookup->listed, ballast_listed_t) = member;
    }
}

/* Many servers fail AAAA queries alone, so that matters only if it leaves a member in doubt. */
static apr_array_header_t *addresses_in(ballast_lookup_t *lookup, const char *name,
                                        const ballast_query_t pair[2])
{
    apr_array_header_t *records = apr_array_make(lookup->pool, 2, sizeof(ballast_record_t));
    for (int i = 0; i < 2; i++) {
        note_ttl(lookup, &pair[i]);
        doubt(lookup, name, &pair[i]);
        if (!pair[i].error) {
            apr_array_cat(records, pair[i].reply.answers);
        }
    }
    return records;
}

static void look_for_addresses(ballast_lookup_t *lookup, ballast_resolver_t *resolver)
{
    const char *host = lookup->line->host;
    const char *name =
        apr_pstrndup(lookup->pool, host, strlen(host) - (host[strlen(host) - 1] == '.'));
    ballast_query_t pair[] = {{.type = ns_t_a}, {.type = ns_t_aaaa}};
    if (search(lookup, resolver, pair, 2)) {
        list_addresses(lookup, addresses_in(lookup, name, pair), lookup->line->port,
                       (ballast_listed_t){.name = name});
        lookup->succeeded = true;
    }
}

/* Gives each target without addresses those that DNS has. Returns the last failure, or NULL. */
static const char *resolve_targets(ballast_lookup_t *lookup, ballast_resolver_t *resolver,
                                   apr_hash_t *targets)
{
    apr_array_header_t *list = apr_array_make(lookup->pool, 8, sizeof(ballast_query_t));
    for (apr_hash_index_t *at = apr_hash_first(lookup->pool, targets); at; at = apr_hash_next(at)) {
        if (apr_is_empty_array(apr_hash_this_val(at))) {
            APR_ARRAY_PUSH(list, ballast_query_t) =
                (ballast_query_t){apr_hash_this_key(at), .type = ns_t_a};
            APR_ARRAY_PUSH(list, ballast_query_t) =
                (ballast_query_t){apr_hash_this_key(at), .type = ns_t_aaaa};
        }
    }
    ballast_query_t *queries = (ballast_query_t *)list->elts;
    const char *failure = NULL;
    for (int i = 0; i < list->nelts; i += 2) {
        if (i % QUERIES_AT_ONCE == 0) {
            ballast_resolver_ask(
                resolver, queries + i,
                list->nelts - i < QUERIES_AT_ONCE ? list->nelts - i : QUERIES_AT_ONCE, false);
        }
        const char *name = queries[i].name;
        apr_hash_set(targets, name, APR_HASH_KEY_STRING, addresses_in(lookup, name, queries + i));
        if (!has_records(queries + i, 2)) {
            const char *error = failure_of(queries + i, 2);
            failure = error ? error : failure;
            lookup->error = apr_psprintf(lookup->pool, "The SRV target %s has no address.", name);
        }
    }
    return failure;
}

/* Each target's name, to the addresses that came along with the SRV records. */
static apr_hash_t *targets_in(apr_pool_t *pool, const ballast_dns_reply_t *reply)
{
    apr_hash_t *targets = apr_hash_make(pool);
    for (int i = 0; i < reply->answers->nelts; i++) {
        const ballast_record_t *record = &APR_ARRAY_IDX(reply->answers, i, ballast_record_t);
        if (*record->value && record->port) {
            apr_hash_set(targets, record->value, APR_HASH_KEY_STRING,
                         apr_array_make(pool, 1, sizeof *record));
        }
    }
    for (int i = 0; i < reply->extras->nelts; i++) {
        const ballast_record_t *record = &APR_ARRAY_IDX(reply->extras, i, ballast_record_t);
        apr_array_header_t *addresses = apr_hash_get(targets, record->owner, APR_HASH_KEY_STRING);
        if (addresses) {
            APR_ARRAY_PUSH(addresses, ballast_record_t) = *record;
        }
    }
    return targets;
}

static ballast_field_set_t bit_of(const char *name)
{
    return ballast_field_bit(&ballast_member_fields,
                             ballast_field_named(&ballast_member_fields, name));
}

/* The line's own route and load factor win over the record's, and its lbset is added. */
static ballast_listed_t member_of(const ballast_lookup_t *lookup, const apr_array_header_t *records,
                                  const ballast_record_t *record)
{
    const ballast_defaults_t *own = &lookup->line->defaults;
    ballast_member_settings_t *settings = apr_pcalloc(lookup->pool, sizeof *settings);
    ballast_srv_settings(records, record, settings);
    settings->lbset += own->settings.lbset;
    settings->lbset = settings->lbset < 99 ? settings->lbset : 99;
    return (ballast_listed_t){.name = record->value,
                              .declared = ((bit_of("route") | bit_of("loadfactor")) & ~own->given) |
                                          bit_of("lbset"),
                              .settings = settings};
}

static void look_for_services(ballast_lookup_t *lookup, ballast_resolver_t *resolver)
{
    ballast_query_t query = {.type = ns_t_srv};
    if (!search(lookup, resolver, &query, 1)) {
        return;
    }
    note_ttl(lookup, &query);
    doubt(lookup, NULL, &query);
    apr_hash_t *targets = targets_in(lookup->pool, &query.reply);
    const char *failure = resolve_targets(lookup, resolver, targets);
    const apr_array_header_t *records = query.reply.answers;
    for (int i = 0; i < records->nelts; i++) {
        const ballast_record_t *record = &APR_ARRAY_IDX(records, i, ballast_record_t);
        const apr_array_header_t *addresses =
            apr_hash_get(targets, record->value, APR_HASH_KEY_STRING);
        if (addresses && record->port) {
            list_addresses(lookup, addresses, apr_psprintf(lookup->pool, ":%d", record->port),
                           member_of(lookup, records, record));
        }
    }
    lookup->error = failure ? failure : lookup->error;
    lookup->succeeded = !failure || lookup->listed->nelts;
}

static const char *key_of(char key[BALLAST_HOST_SIZE + 32], const ballast_listed_t *member)
{
    const ballast_member_settings_t *settings = member->settings;
    apr_snprintf(key, BALLAST_HOST_SIZE + 32, "%02d %s %d", settings ? (int)settings->lbset : 0,
                 member->name, settings ? (int)settings->loadfactor : 0);
    return key;
}

#define KEY_OF(member) key_of((char[BALLAST_HOST_SIZE + 32]){0}, (member))

/* Servers shuffle their records. */
static int compare(const void *one, const void *other)
{
    int order =
        strcmp(((const ballast_listed_t *)one)->url, ((const ballast_listed_t *)other)->url);
    return order ? order : strcmp(KEY_OF(one), KEY_OF(other));
}

void ballast_look_in_dns(ballast_lookup_t *lookup, ballast_resolver_memory_t *memory)
{
    ballast_resolver_t resolver;
    apr_array_header_t *listed = lookup->listed =
        apr_array_make(lookup->pool, 16, sizeof(ballast_listed_t));
    lookup->doubts = apr_hash_make(lookup->pool);
    lookup->ttl = APR_INT64_MAX;
    if (!(lookup->error = ballast_resolver_open(lookup->pool, memory, &resolver))) {
        (lookup->line->plan.source == BALLAST_SOURCE_SRV ? look_for_services
                                                         : look_for_addresses)(lookup, &resolver);
    }
    lookup->ttl = listed->nelts ? lookup->ttl : 0;
    qsort(listed->elts, (size_t)listed->nelts, sizeof(ballast_listed_t), compare);
    lookup->digest = 1;
    for (int i = 0; i < listed->nelts; i++) {
        const ballast_listed_t *member = &APR_ARRAY_IDX(listed, i, ballast_listed_t);
        lookup->digest = ballast_mix(ballast_mix(lookup->digest ^ ballast_hash(member->url)) ^
                                     ballast_hash(KEY_OF(member)));
    }
}
