#include "httpd/manager/fleet_routes.h"

#include "httpd/fleet/servers.h"

static bool sees(const void *context, const char *vhost, const char *balancer)
{
    const ballast_manager_t *manager = context;
    bool found = manager->conf->all_vhosts == true;
    for (int i = 0; !found && i < manager->views->nelts; i++) {
        const ballast_balancer_plan_t *plan =
            &APR_ARRAY_IDX(manager->views, i, const ballast_view_t *)->local->plan;
        found = strcmp(plan->name, balancer) == 0 && strcmp(plan->vhost, vhost) == 0;
    }
    return found;
}

static ballast_problem_t *no_fleet(const ballast_api_call_t *call)
{
    return ballast_problem(call->pool, BALLAST_NOT_FOUND, "fleet",
                           "This server is in no fleet: it has no BallastFleet line.");
}

ballast_problem_t *ballast_get_fleet(ballast_api_call_t *call)
{
    if (!ballast.fleet) {
        return no_fleet(call);
    }
    call->reply = ballast_servers_describe(call->pool, sees, call->manager);
    return NULL;
}

ballast_problem_t *ballast_delete_server(ballast_api_call_t *call)
{
    call->status = HTTP_NO_CONTENT;
    return ballast.fleet ? ballast_servers_forget(call->pool, call->name) : no_fleet(call);
}
