"""Building, installing and loading the module, and what it says about a wrong configuration."""
import itertools
import pathlib
import re
import signal
import subprocess
import urllib.request

import pytest

from rig.httpd import OUT, ROOT, STOCK, balancer, load, load_ballast, made
from rig.net import wait_for

MEMBER = "BalancerMember balancer://app http://127.0.0.1:1"


def refusal(server):
    result = server.check()
    assert result.returncode == 1 and "Syntax OK" not in result.stdout, result.stdout
    return result.stdout


def test_install_gives_a_module_that_exports_only_its_two_names(directory):
    subprocess.run(
        ["make", "-s", "install", f"DESTDIR={directory}", f"OUT={OUT.relative_to(ROOT)}"], cwd=ROOT, check=True
    )
    symbols = subprocess.check_output(
        ["nm", "-D", "--defined-only", f"{directory}{made('moduledir')}/mod_ballast.so"], text=True
    )
    assert [line.split()[-1] for line in symbols.splitlines()] == ["ballast_module", "proxy_balancer_module"]
    assert pathlib.Path(f"{directory}{made('headerdir')}/ballast_lbmethod.h").exists()


@pytest.mark.parametrize("name", ["ballast", "proxy_balancer"])
def test_it_loads_under_either_name_and_every_ifmodule_is_true(httpd, backends, name):
    conf = balancer(backends("a")) + "Mutex default proxy-balancer-shm\nLogLevel ballast:warn proxy_balancer:warn\n"
    for spelling in ["ballast_module", "mod_ballast.c", "proxy_balancer_module", "mod_proxy_balancer.c"]:
        conf = f"<IfModule {spelling}>\n{conf}</IfModule>\n"
    for method in ["byrequests", "bytraffic", "bybusyness"]:
        conf = f"<IfModule mod_lbmethod_{method}.c>\n<IfModule lbmethod_{method}_module>\n{conf}"
        conf += "</IfModule>\n</IfModule>\n"
    conf += "<IfModule mod_lbmethod_heartbeat.c>\nNonsense\n</IfModule>\n"
    conf += "<IfModule absent_module>\nNonsense\n</IfModule>\n<IfModule !proxy_http_module>\nNonsense\n</IfModule>\n"
    server = httpd(conf, loading=load("proxy") + load_ballast(name))
    server.reload()
    assert server.served(1) == "a"


@pytest.mark.parametrize(
    "loading, cause",
    [
        (lambda: load_ballast(), "needs mod_proxy. Put"),
        (lambda: load_ballast() + load("proxy"), "needs mod_proxy. Put"),
        (lambda: load("proxy", *STOCK) + load_ballast(), "both are loaded. Remove"),
        (lambda: load("proxy") + load_ballast() + load(*STOCK), "both are loaded. Remove"),
        (lambda: load("proxy") + load_ballast() + load_ballast("proxy_balancer"), "loaded twice"),
    ],
    ids=["no proxy", "proxy later", "stock first", "stock later", "twice"],
)
def test_a_wrong_set_of_modules_names_cause_and_cure(configured, loading, cause):
    assert cause in refusal(configured(loading=loading()))


def test_it_works_with_a_mod_proxy_that_has_no_canon_url(httpd, backends, directory):
    """The new name has the same ELF hash, so that mod_proxy still finds its own function."""
    library = pathlib.Path(f"{made('moduledir')}/mod_proxy.so").read_bytes()
    (directory / "old.so").write_bytes(library.replace(b"ap_proxy_canon_url\0", b"ap_proxy_canon_vQl\0"))
    (a,) = backends("a")
    server = httpd(balancer([a]), loading=f"LoadModule proxy_module {directory}/old.so\n" + load_ballast())
    assert server.get("/a%20b%25?c=%20").status == 200 and a.requests[0].target == "/a%20b%25?c=%20"


@pytest.mark.parametrize(
    "line, said",
    [
        ("BallastSet retrymx=2", ['unknown key "retrymx"', "retrymax, retrybudget"]),
        ("BallastSet retrymax=many", ['retrymax must be a whole number from 0 to 10, not "many"']),
        ("BallastSet ejecttime=1,5s", ["ms, s, m or h", '"1,5s"']),
        ("BallastSet retryon=connect,refused", ["connect, reset, timeout and statuses"]),
        ("BallastSet ejectmax=150%", ["from 0 to 100%"]),
        ("BallastSet maxbusy = 3", ["key=value, without spaces"]),
        ("BallastSet", ["at least one key=value"]),
        ("BallastSet lbmethod=bytraffic", ["belongs to mod_proxy. Set it with ProxySet"]),
        ("<Location />\nBallastSet maxbusy=1\n</Location>", ['inside <Proxy "balancer://name">']),
        ('<Proxy "balancer://ap">\nBallastSet maxbusy=1\n</Proxy>', ["there is no balancer://ap"]),
        (
            "<VirtualHost *:1>\nServerName one.example\n"
            '<Proxy "balancer://app">\nBallastSet maxbusy=1\n</Proxy>\n</VirtualHost>',
            ["Set it where"],
        ),
        (f"{MEMBER}/x maxbusy=-1".replace("//app", "//other"), ["maxbusy must be", '"-1"']),
        (f"{MEMBER}/x probe=health".replace("//app", "//other"), ["starts with /"]),
        (f"{MEMBER}/x maxbsy=1".replace("//app", "//other"), ["maxbsy=1", "maxbusy, maxstreams"]),
        (f"{MEMBER}/x hcmethod=GET".replace("//app", "//other"), ["needs mod_proxy_hcheck"]),
        ("ProxyPass /x http://127.0.0.1:2 maxbusy=1", ["only on a BalancerMember line"]),
        ("BallastManager scope=everything", ['scope must be vhost or all, not "everything"']),
        ("BallastManager origin=ops.example", ["origin must be a URL"]),
        (
            "<VirtualHost *:1>\nServerName one.example\nBallastStateDir /x\n</VirtualHost>",
            ["cannot occur within <VirtualHost>"],
        ),
    ],
)
def test_a_wrong_directive_names_the_line_and_what_is_allowed(configured, line, said):
    output = refusal(configured(f"{MEMBER}\n{line}"))
    assert re.search(r"line \d+ of", output) and all(words in output for words in said), output


def test_settings_are_read_as_people_type_them(httpd):
    conf = (
        f'{MEMBER} MaxBusy=7\r\nBallastSet SLOWSTART=1.5M maxbusy=2 replaylimit=1M\r\n<Proxy "balancer://APP/">\r\n'
        'BallastSet retryon="Connect, 503" "ejectmax=25" \\\r\n\tqueuetimeout=250MS\r\n</Proxy>\r\n'
    )
    found = httpd(conf).balancer()
    settings = {**found["settings"], **found["members"][0]["settings"]}
    wanted = {
        "maxbusy": 7,
        "slowstart": 90,
        "replaylimit": 1 << 20,
        "retryon": "connect,503",
        "ejectmax": 25,
        "queuetimeout": 0.25,
    }
    assert {key: settings[key] for key in wanted} == wanted


def test_a_setting_of_one_balancer_does_not_reach_another_with_a_longer_name(httpd, backends):
    (a,) = backends("a")
    server = httpd(
        balancer([a], ballast="retrymax=3") + balancer([a], name="app2", path=None) + "BallastSet retrymax=2"
    )
    assert [server.balancer(name)["settings"]["retrymax"] for name in ("app", "app2")] == [3, 2]


@pytest.mark.parametrize(
    "conf, warning",
    [
        ("ProxySet balancer://app nonce=None", "has nonce=None"),
        (
            "ProxySet balancer://app lbmethod=bytraffic\n"
            "<VirtualHost *:1>\nServerName one.example\nProxyPass / balancer://app/\n</VirtualHost>",
            "Add lbmethod=bytraffic",
        ),
        (
            "<VirtualHost *:1>\nServerName one.example\n"
            "BalancerMember balancer://app http://127.0.0.1:2\n</VirtualHost>",
            "the main server defines",
        ),
        (
            "BalancerMember balancer://app unix:/a|http://x\nBalancerMember balancer://app unix:/b|http://x",
            "its own host name",
        ),
        ("BalancerMember balancer://app http://127.0.0.1:1/longer", "Put the longer URL first"),
        ("BalancerMember balancer://app http://h retry=500ms", "as retry=500s"),
        ("BalancerMember balancer://app http://h retry=60s ttl=2m", "as ttl=2s"),
        ("ProxySet balancer://app maxattempts=auto", "as maxattempts=0"),
        ("BalancerMember balancer://app htp://h", 'the scheme "htp"'),
        ("BalancerMember balancer://app ajp://h", "needs mod_proxy_ajp.c"),
    ],
)
def test_a_line_that_mod_proxy_would_silently_misread_gets_a_warning(configured, conf, warning):
    server = configured(f"{MEMBER}\n{conf}").expect_log(re.escape(warning))
    result = server.check()
    assert result.returncode == 0 and warning in result.stdout
    assert len(server.start().log_lines(re.escape(warning))) == 1


def test_a_method_that_a_virtual_host_chose_gets_no_warning(configured):
    conf = f"{MEMBER}\nProxySet balancer://app lbmethod=bytraffic\n"
    conf += "<VirtualHost *:1>\nServerName one.example\nProxyPass / balancer://app/ lbmethod=byrequests\n</VirtualHost>"
    assert configured(conf).check().stdout.strip() == "Syntax OK"


@pytest.mark.parametrize("own_backends", [False, True])
def test_the_demo_serves_and_cleans_up_on_ctrl_c(backends, own_backends):
    urls = [member.url for member in backends("xy")] * own_backends
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([ROOT / "build/demo", "--port", "0", *urls], stdout=subprocess.PIPE, text=True) as demo:
        try:
            said = "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            site, manager = re.findall(r"http://\S+", said)
            answers = set()
            wait_for(lambda: answers.add(opener.open(site).read()) or len(answers) >= 2)
            assert own_backends == (answers == {b"x", b"y"})
            assert opener.open(manager).read().count(b"&amp;w=") == (2 if own_backends else 7)
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0
    assert not pathlib.Path(re.search(r"Files: +(\S+),", said)[1]).parent.exists()
    with pytest.raises(OSError):
        opener.open(site)


def test_the_demos_fleet_shares_an_edit():
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen([ROOT / "build/demo", "--port", "0", "--fleet"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            said = "".join(itertools.takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
            one, two = re.findall(r"Manager: +(\S+)", said)
            subprocess.run([OUT / "ballastctl", "--url", one, "drain", "demo", "a"], check=True)
            wait_for(
                lambda: b'"draining":true' in opener.open(f"{two}/api/v1/balancers/demo").read().replace(b" ", b"")
            )
        finally:
            demo.send_signal(signal.SIGINT)
        assert demo.wait(30) == 0
    assert not pathlib.Path("/proc", re.search(r"process (\d+)", said)[1]).exists()
