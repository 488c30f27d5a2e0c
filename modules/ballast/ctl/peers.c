#include "peers.h"

#include "address.h"
#include "member.h"
#include "output.h"
#include "text.h"

#include <string.h>

static bool is_about(const target_t *target, const json_t *item)
{
    return strcmp(text_at(item, "balancer"), text_at(target->balancer, "name")) == 0 &&
           strcmp(text_at(item, "vhost"), text_at(target->balancer, "vhost")) == 0;
}

static bool is_as_far_out(const char *hold, const json_t *member)
{
    bool takes_sessions = !member_flag(member, "disabled") && !member_flag(member, "stopped");
    return *hold && (takes_sessions || strcmp(hold, "draining") != 0);
}

static const json_t *member_in(const json_t *members, const json_t *item)
{
    size_t i;
    const json_t *member;
    json_array_foreach (members, i, member) {
        const char *url = text_at(member, "url");
        if (strcmp(text_at(item, "url"), url) == 0 || address_same(text_at(item, "url"), url)) {
            return member;
        }
    }
    return NULL;
}

static void take_members(const target_t *target, const json_t *server, peers_t *peers)
{
    const char *name = text_at(server, "name");
    json_auto_t *members = target_members(target);
    double busy = 0;
    bool is_kept = false;
    bool is_down = false;
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(server, "members"), i, item) {
        const json_t *member = is_about(target, item) ? member_in(members, item) : NULL;
        if (member) {
            busy += number_at(item, "busy");
            peers->sticky += number_at(item, "sticky");
            is_kept |= !is_as_far_out(text_at(item, "hold"), member);
            is_down |= !json_is_true(json_object_get(item, "up"));
        }
    }
    peers->busy += busy;
    if (is_kept) {
        text_append(&peers->awaited, "; ", "%s, where a local edit keeps it in service", name);
    }
    if (busy > 0) {
        text_append(&peers->busy_on, ", ", "%s", name);
    }
    if (is_down) {
        text_append(&peers->down_on, ", ", "%s", name);
    }
}

static void take_server(const target_t *target, const json_t *server, peers_t *peers)
{
    const char *name = text_at(server, "name");
    const char *state = text_at(server, "state");
    bool is_silent = strcmp(state, "silent") == 0;
    peers->has_silent |= is_silent;
    if (is_silent ||
        (strcmp(state, "current") != 0 && number_at(server, "revision") < peers->revision)) {
        text_append(&peers->awaited, "; ", "%s, which is %s", name, state);
    } else if (json_is_true(json_object_get(server, "partial"))) {
        text_append(&peers->awaited, "; ", "%s, which has too many members out to list them", name);
    } else {
        take_members(target, server, peers);
    }
}

static void remark_on_problems(const target_t *target, const json_t *server)
{
    size_t i;
    const json_t *item;
    json_array_foreach (json_object_get(server, "problems"), i, item) {
        if (is_about(target, item)) {
            remark("%s does not apply all edits of this balancer: %s", text_at(server, "name"),
                   text_at(item, "detail"));
        }
    }
}

void peers_release(peers_t *peers)
{
    free(peers->awaited);
    free(peers->busy_on);
    free(peers->down_on);
    *peers = (peers_t){.revision = peers->revision};
}

outcome_t peers_look(target_t *target, peers_t *peers)
{
    json_auto_t *fleet = NULL;
    peers_release(peers);
    outcome_t outcome = target_edits_fleet(target) ? target_read_fleet(target, &fleet) : CTL_OK;
    if (*text_at(fleet, "error")) {
        peers->awaited = text_format("the fleet's etcd (%s)", text_at(fleet, "error"));
        return outcome;
    }
    bool is_first = peers->revision <= 0;
    peers->revision = is_first ? number_at(fleet, "revision") : peers->revision;
    size_t i;
    const json_t *server;
    json_array_foreach (json_object_get(fleet, "servers"), i, server) {
        take_server(target, server, peers);
        if (is_first) {
            remark_on_problems(target, server);
        }
    }
    return outcome;
}
