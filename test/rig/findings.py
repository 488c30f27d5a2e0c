"""A balancer's findings."""
from rig.net import wait_for


def findings_of(server, name="app"):
    """As (kind, the member's URL or None)."""
    return [(finding["kind"], finding.get("member")) for finding in server.balancer(name)["findings"]]


def await_finding(server, kind, backend=None, name="app"):
    def found():
        wanted = (kind, backend and backend.url)
        return [each for each in server.balancer(name)["findings"] if (each["kind"], each.get("member")) == wanted]

    return wait_for(found, f"the finding {kind}")[0]
