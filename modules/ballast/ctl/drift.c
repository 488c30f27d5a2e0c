#include "drift.h"

#include "member.h"
#include "output.h"
#include "text.h"

#include <string.h>

/* `holder` is what may have "local". */
static json_t *add(json_t *list, const json_t *balancer, const json_t *member, const char *what,
                   const json_t *holder)
{
    json_t *difference =
        must(json_pack("{ss ss ss* ss sb}", "vhost", text_at(balancer, "vhost"), "balancer",
                       text_at(balancer, "name"), "member", member ? text_at(member, "url") : NULL,
                       "what", what, "local", json_is_true(json_object_get(holder, "local"))));
    json_array_append_new(list, difference);
    return difference;
}

static void add_overrides(json_t *list, const json_t *balancer, const json_t *member)
{
    const json_t *subject = member ? member : balancer;
    const char *key;
    json_t *override;
    json_object_foreach (json_object_get(subject, "overrides"), key, override) {
        json_t *difference = add(list, balancer, member, key, override);
        json_object_set(difference, "value", json_object_get(member_settings(subject), key));
        json_object_set(difference, "configured", json_object_get(override, "configured"));
    }
}

static void add_balancer(json_t *list, const json_t *balancer)
{
    size_t i;
    const json_t *member;
    add_overrides(list, balancer, NULL);
    json_array_foreach (json_object_get(balancer, "members"), i, member) {
        if (strcmp(text_at(member, "source"), "api") == 0) {
            add(list, balancer, member, "added", member);
        } else if (json_object_get(member, "local")) {
            add(list, balancer, member, "restored", member);
        }
        add_overrides(list, balancer, member);
    }
    json_array_foreach (json_object_get(balancer, "removed"), i, member) {
        add(list, balancer, member, "removed", member);
    }
}

json_t *drift_of(const json_t *balancers)
{
    json_t *list = must(json_array());
    for (size_t i = 0; i < json_array_size(balancers); i++) {
        add_balancer(list, json_array_get(balancers, i));
    }
    return list;
}

void drift_say(const json_t *difference)
{
    char *line = text_format("balancer://%s", text_at(difference, "balancer"));
    if (strcmp(text_at(difference, "vhost"), "main") != 0) {
        text_append(&line, " ", "of %s", text_at(difference, "vhost"));
    }
    if (json_object_get(difference, "member")) {
        text_append(&line, " ", "%s", text_at(difference, "member"));
    }
    text_append(&line, ": ", "%s", text_at(difference, "what"));
    if (json_object_get(difference, "value")) {
        char *value = text_of_value(json_object_get(difference, "value"));
        char *configured = text_of_value(json_object_get(difference, "configured"));
        text_append(&line, "=", "%s (configured %s)", value, configured);
        free(configured);
        free(value);
    }
    say("%s%s", line,
        json_is_true(json_object_get(difference, "local")) ? ", on this server alone" : "");
    free(line);
}
