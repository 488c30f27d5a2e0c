/* ballastctl sync. The manager reads the list, so it takes the same files as BallastDiscover. */
#include "commands.h"

#include "http.h"
#include "output.h"
#include "text.h"

#include <errno.h>
#include <string.h>

#define LARGEST_LIST (1 << 20)

/* `text` is zeroed, and has room for two bytes more than the largest list. */
static outcome_t read_list(const char *path, char *text)
{
    FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    size_t length = file ? fread(text, 1, LARGEST_LIST + 1, file) : 0;
    int error = !file || ferror(file) ? errno : 0;
    if (file && file != stdin) {
        fclose(file);
    }
    if (error) {
        return fail(CTL_USAGE, "%s cannot be read: %s.", path, strerror(error));
    }
    if (strlen(text) != length) {
        return fail(CTL_USAGE, "%s has a NUL byte. Save it as UTF-8 text.", path);
    }
    return length > LARGEST_LIST
               ? fail(CTL_USAGE, "%s is larger than 1 MB, which is the limit.", path)
               : CTL_OK;
}

/* The members that the manager has added, by id. */
static json_t *added_in(const json_t *document)
{
    json_t *added = must(json_object());
    size_t i;
    json_t *member;
    json_array_foreach (json_object_get(document, "members"), i, member) {
        if (strcmp(text_at(member, "source"), "api") == 0) {
            json_object_set(added, text_at(member, "id"), member);
        }
    }
    return added;
}

static void say_changes(const json_t *balancer, const json_t *reply)
{
    json_auto_t *before = added_in(balancer);
    json_auto_t *after = added_in(reply);
    int added = 0;
    int changed = 0;
    const char *id;
    json_t *member;
    json_object_foreach (after, id, member) {
        const json_t *old = json_object_get(before, id);
        if (!old ||
            !json_equal(json_object_get(old, "settings"), json_object_get(member, "settings"))) {
            say("%s: %s", text_at(member, "url"), old ? "changed" : "added");
            ++*(old ? &changed : &added);
        }
        json_object_del(before, id);
    }
    json_object_foreach (before, id, member) {
        say("%s: removed", text_at(member, "url"));
    }
    say("balancer://%s: %d added, %d changed, %d removed, %d unchanged", text_at(balancer, "name"),
        added, changed, (int)json_object_size(before),
        (int)json_object_size(after) - added - changed);
}

outcome_t command_sync(target_t *target, char **words)
{
    /* Every server gets the same list, even from standard input. */
    static char text[LARGEST_LIST + 2];
    static bool is_read;
    char *name = http_escape(text_at(target->balancer, "name"));
    char *route = text_format("balancers/%s/members", name);
    json_auto_t *reply = NULL;
    outcome_t outcome = is_read ? CTL_OK : read_list(words[1], text);
    is_read = true;
    outcome = outcome ? outcome : api_put_text(target->api, route, text, "members", &reply);
    if (!outcome && target->api->options->given & OPTION_JSON) {
        say_json(reply);
    } else if (!outcome) {
        say_changes(target->balancer, reply);
    }
    free(route);
    free(name);
    return outcome;
}
