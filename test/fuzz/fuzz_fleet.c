/* A balancer's document in etcd, which anyone with write access there may have written. */
#include "fuzz.h"

#include "formats/desired.h"

/* Checking a URL takes httpd, so only those that are spelled like the rig's own are added. */
static void plan_addition(ballast_desired_member_t *member)
{
    if (strlen(member->url) != strlen("http://m0") || strncmp(member->url, "http://m", 8) != 0 ||
        !strchr("0123456789", member->url[8])) {
        member->membership = BALLAST_DESIRED_UNREADABLE;
        return;
    }
    member->plan = apr_palloc(rig.pool, sizeof *member->plan);
    *member->plan = rig.plan.members[0];
    member->plan->url = member->url;
}

static void follow(json_t *document)
{
    ballast_desired_t *desired = ballast_desired_read(rig.pool, document);
    for (int i = 0; i < desired->members->nelts; i++) {
        ballast_desired_member_t *member =
            &APR_ARRAY_IDX(desired->members, i, ballast_desired_member_t);
        if (member->membership == BALLAST_DESIRED_ADDED) {
            plan_addition(member);
        }
    }
    ballast_edit_t *edit = ballast_edit_create(rig.pool, "fuzz", "");
    ballast_edit_push(
        edit, (ballast_change_t){BALLAST_FOLLOW, BALLAST_NAME_OF(&rig.plan), .desired = desired});
    fuzz_submit(edit, NULL);
}

void fuzz(const char *bytes, apr_size_t length)
{
    bool is_newer;
    json_auto_t *document = json_loadb(bytes, length, 0, NULL);
    if (ballast_desired_check(document, &is_newer)) {
        return;
    }
    rig.plan.fleet = "shop";
    CHECK(rig_reload());
    follow(document);

    /* A follower applies a document again after each reconnection. */
    apr_uint64_t revision = rig.roster->balancer->revision;
    follow(document);
    CHECK(rig.roster->balancer->revision == revision);
    fuzz_check_state();
}
