"""Balancers whose members have groups, and their rollouts."""
from rig.httpd import balancer
from rig.net import wait_for

STAFF = {"X-Staff": "yes"}
STAFF_RULE = "BallastGroupIf %s \"%%{HTTP:X-Staff} == 'yes'\"\n"
ROLLOUT = "balancers/app/rollout"


def grouped(groups, ballast="", settings="", rules=""):
    """`groups` has the members of each, as balancer() takes them. The group "" is none."""
    members = []
    for group, own in groups.items():
        for member in own:
            backend, parameters = member if isinstance(member, tuple) else (member, "")
            members.append((backend, parameters + f" group={group}" * bool(group)))
    return balancer(members, settings, ballast=ballast).replace("</Proxy>", rules + "</Proxy>")


def start_rollout(server, steps=(25, 50, 100), interval="200ms", group="canary"):
    return server.call("POST", ROLLOUT, {"group": group, "steps": list(steps), "interval": interval})


def rollout_of(server):
    return server.call("GET", ROLLOUT)


def verdict_of(server):
    wait_for(lambda: rollout_of(server)["state"] != "running", "the rollout to end", timeout=60)
    return rollout_of(server)
