"""The manual's reference tables, links and example files, against the running module."""
import os
import re

import pytest

from rig.groups import grouped, start_rollout
from rig.httpd import MANAGER, OUT, ROOT, balancer, load
from rig.net import wait_for
from rig.spawning import script

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def check_table(page, marker, rows):
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    lines.insert(1, "|---" * len(rows[0]) + "|")
    path = ROOT / "docs" / page
    before, rest = path.read_text().split(f"<!-- {marker} -->\n")
    table, after = rest.split("<!-- end -->", 1)
    if os.environ.get("BALLAST_REWRITE_DOCS"):
        path.write_text(f"{before}<!-- {marker} -->\n" + "\n".join(lines) + f"\n<!-- end -->{after}")
    assert table.splitlines() == lines


def test_the_manual_lists_every_setting(httpd, backends):
    fields = httpd(balancer(backends("a"))).call("GET", "fields")
    for kind, directive in [("balancer", "ProxySet"), ("member", "BalancerMember")]:
        rows = [("Setting", "Set with", "Default", "Allowed", "Meaning")]
        for field in fields[kind]:
            where = "BallastSet" if field["ballastset"] else "ballastctl" if field["name"] == "rolling" else directive
            default = f"`{field['default']}`" if field["default"] else ""
            rows.append((f"`{field['name']}`", where, default, field["allowed"], field["help"]))
        check_table("configuration.md", f"{kind} settings", rows)


def with_a_missing_file(server):
    server.expect_log("discovery changed").reload(
        server.conf.replace("</Proxy>", "BallastDiscover file none\n</Proxy>")
    )
    wait_for(lambda: server.balancer()["discovery"][0]["error"])
    return server


def test_the_manual_lists_every_metric(etcd, fleet, backends):
    groups = {"": backends("a"), "canary": backends("b")}
    conf = grouped(groups, "async=On hedge=1% ratelimit=1/s", rules="BallastPriorityIf low false\n")
    (server,) = fleet(etcd().urls, conf, "A")
    start_rollout(server)
    text = with_a_missing_file(server).get(f"{MANAGER}/metrics").text
    rows = [("Metric", "Type", "Further label", "Meaning")]
    for name, meaning, kind, sample in re.findall(r"# HELP (\S+) (.*)\n# TYPE \S+ (\w+)\n(.*)", text):
        labels = [label for label in re.findall(r'(\w+)="', sample) if label not in ("vhost", "balancer", "member")]
        rows.append((f"`{name}`", kind, ", ".join(f"`{label}`" for label in labels), meaning))
    check_table("monitoring.md", "metrics", rows)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


def test_the_example_site_works(httpd, backends):
    members = backends("abc")
    conf = (ROOT / "conf/examples/web.conf").read_text()
    for port, member in enumerate(members, 8081):
        conf = conf.replace(f'"http://127.0.0.1:{port}"', f'"{member.url}"')
    server = httpd(conf, modules=["authz_host"])
    assert server.served(4, cookie="JSESSIONID=1.b") == "bbbb"
    wait_for(lambda: server.member("a")["counters"]["probespassed"])


def test_debians_files_load_with_their_suggestions_taken(httpd, backends, directory):
    loading = re.sub(r"/usr/\S+/", f"{OUT}/", (ROOT / "conf/proxy_ballast.load").read_text())
    conf = re.sub(r"^#(?! [A-Za-z])", "", (ROOT / "conf/proxy_ballast.conf").read_text(), flags=re.M)
    conf = conf.replace("/var/lib/apache2", str(directory))
    server = httpd(conf + balancer(backends("ab")), modules=["authz_host"], loading=load("proxy") + loading)
    server.patch("a", draining=True)
    assert "draining" in (directory / "ballast/state.xml").read_text()


EXAMPLE_MODULES = "authz_host authn_core authz_user authnz_fcgi proxy_fcgi proxy_ajp xsendfile".split()
DIRECTIVE = r"    (<(Proxy|Location|FilesMatch) |Ballast[A-Z]|Balancer[A-Z]|Proxy[A-Z]|LogFormat )"
PRINTED = [
    pytest.param(block, id=f"{page.name}-{number}")
    for page in PAGES
    for number, block in enumerate(re.findall(r"(?:^    .*\n)+", page.read_text(), re.M))
    if re.match(DIRECTIVE, block) and page.name != "production.md"  # which has a test of its own
]
SHIPPED = [pytest.param(path.read_text(), id=path.name) for path in sorted(ROOT.glob("conf/examples/*.conf"))]


@pytest.mark.parametrize("example", PRINTED + SHIPPED)
def test_every_example_loads_without_a_warning(configured, directory, example):
    """A fragment is given the section, the member and the files that it takes for granted."""
    (directory / "ballast.key").write_text("0" * 32)
    example = example.replace("/etc/apache2", str(directory)).replace("/opt/my app", f"{directory}/my app")
    (directory / "my app").mkdir()
    script(directory / "my app/run", "")
    if re.match(r"\s*(BallastS[ep]|BalancerMember|ProxySet)", example):
        member = "" if "BallastSpawn" in example else "BalancerMember http://127.0.0.1:1\n"
        example = f'<Proxy "balancer://app">\n{member}{example}</Proxy>'
    defines = f"Define SITE {directory}\nDefine DOWNLOADS {directory}\nDefine AUTHORIZER 127.0.0.1:1\n"
    assert configured(defines + example, modules=EXAMPLE_MODULES).check().stdout.strip() == "Syntax OK"
