#include "member.h"

#include "text.h"

#include <string.h>

const json_t *member_settings(const json_t *member)
{
    return json_object_get(member, "settings");
}

bool member_flag(const json_t *member, const char *name)
{
    return json_is_true(json_object_get(member_settings(member), name));
}

double member_counter(const json_t *member, const char *name)
{
    return number_at(json_object_get(member, "counters"), name);
}

double member_in_flight(const json_t *member)
{
    return member_counter(member, "busy") - member_counter(member, "closed");
}

const char *member_label(const json_t *member)
{
    const char *route = text_at(member_settings(member), "route");
    return *route ? route : text_at(member, "url");
}

bool member_is_up(const json_t *member)
{
    const char *state = text_at(member, "state");
    return strcmp(state, "up") == 0 || strcmp(state, "warming") == 0;
}

const char *member_hold(const json_t *member)
{
    static const char *const holds[] = {"stopped", "disabled", "draining"};
    for (size_t i = 0; i < COUNT_OF(holds); i++) {
        if (member_flag(member, holds[i])) {
            return holds[i];
        }
    }
    return NULL;
}

json_t *member_with_id(const json_t *members, const char *id)
{
    size_t i;
    json_t *member;
    json_array_foreach (members, i, member) {
        if (strcmp(text_at(member, "id"), id) == 0) {
            return member;
        }
    }
    return NULL;
}

bool member_is_discovered(const json_t *member)
{
    const char *source = text_at(member, "source");
    return strcmp(source, "dns") == 0 || strcmp(source, "srv") == 0 || strcmp(source, "file") == 0;
}
