"""The configuration as people type and save it gives the clean result, or a message that names the cause."""
import re

import pytest

from rig.httpd import balancer
from rig.net import wait_for
from rig.protocols import Reply

CLEAN = """<Proxy "balancer://app">
    BalancerMember "http://127.0.0.1:1" route=a loadfactor=1.5 maxbusy=7
    ProxySet lbmethod=least-load
    BallastSet retryon=connect,503 slowstart=90s replaylimit=1m affinitycookie=none
</Proxy>
ProxyPass "/" "balancer://app/"
"""

VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "tabs and trailing spaces": lambda text: text.replace(" ", "\t").replace("\n", "  \n"),
    "no last newline": str.rstrip,
    "upper case": lambda text: re.sub(
        r"Ballast\w+|\w+=|connect|none|90s|1m|app|balancer:|http:", lambda word: word[0].upper(), text
    ),
    "no quotes": lambda text: text.replace('"', ""),
    "single quotes": lambda text: text.replace('"', "'"),
    "quoted pairs": lambda text: re.sub(r"\w+=\S+", lambda pair: f'"{pair[0]}"', text),
    "quoted values": lambda text: text.replace("connect,503", '"connect, 503"').replace("90s", "'90s'"),
    "continued lines": lambda text: text.replace(" slowstart", " \\\r\n\tslowstart"),
    "section with a slash": lambda text: text.replace('app">', 'app/">'),
    "other units": lambda text: text.replace("90s", "1.5m").replace("=1m", "=1024k"),
    "variables": lambda text: "Define BUSY 7\n" + text.replace("=7", "=${BUSY}"),
}


def settings_from(configured, content):
    """In a file of its own, where the first and the last byte count."""
    server = configured("Include typed.conf")
    (server.directory / "typed.conf").write_bytes(content.encode())
    found = server.start().balancer()
    return found["settings"], [(member["url"], member["settings"]) for member in found["members"]]


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result(configured, variant):
    typed = VARIANTS[variant](CLEAN)
    settings, members = settings_from(configured, CLEAN)
    assert typed != CLEAN and settings["replaylimit"] == 1 << 20 and members[0][1]["slowstart"] == 90
    assert settings_from(configured, typed) == (settings, members)


def test_httpd_itself_shows_a_byte_order_mark(configured):
    server = configured("Include typed.conf")
    (server.directory / "typed.conf").write_text("\ufeffBallastSet maxbusy=1\n")
    assert r"Invalid command '\xef\xbb\xbfBallastSet'" in server.check().stdout


def in_section(line):
    return CLEAN.replace("</Proxy>", f"{line}\n</Proxy>")


@pytest.mark.parametrize(
    "line, said",
    [
        ("BallastSet hashbound=1,5", 'from 1 to 100, not "1,5". Decimals follow a point'),
        ("BallastSet maxqueue=10,000", 'a whole number from 0 to 1000000, or auto, not "10,000"'),
        ("BallastSet maxqueue=10,000", 'not "10,000"'),
        ("BallastSet maxbusy=\u201c3\u201d", r'not "\xe2\x80\x9c3\xe2\x80\x9d"'),
        ("BallastSet maxbusy=3 # three", "a comment only on a line of its own"),
        ('BallastSet hashkey="%{REMOTE_ADDR} retrymax=0', "is never closed"),
        ("BallastSet 'hashkey=%{REMOTE_ADDR} retrymax=0", "is never closed"),
        ('BallastSpawn /bin/true env="A=b\\" maxprocs=2', "is never closed"),
        ("ProxySet MaxBusy=5", "maxbusy is set with BallastSet, not with ProxySet"),
        ("BalancerMember http://h retrymax=2", "retrymax is set with BallastSet, not with BalancerMember"),
        ("ProxySet lbmethod=Least-Load", 'bybusyness, byhash, byrequests, bytraffic, least-load, not "Least-Load"'),
        ("BallastManager origin=httpx://ops.example", "origin must be a URL"),
        ("BalancerMember http://::1:8080", "Unable to parse URL"),
        # Limits.
        ("BalancerMember http://h route=" + "r" * 64, "must be < 64 characters"),
        ("BalancerMember unix:/" + "s" * 96 + "|http://h", "too long"),
        ("BallastSet probe=/" + "p" * 127, "at most 127 bytes"),
        ("BallastSet hashkey=%{REMOTE_ADDR}" + "k" * 255, "at most 255 bytes"),
        ("BallastSet replaylimit=65m", "from 0 to 64m"),
        ("ProxySet failonstatus=" + ",".join(map(str, range(400, 529))), "at most 128 statuses"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_names_its_cause(configured, line, said):
    result = configured(in_section(line)).check()
    assert result.returncode == 1 and said in result.stdout, result.stdout


@pytest.mark.parametrize(
    "conf, warning",
    [
        (in_section("BalancerMember http://h loadfactor=2,5"), "as loadfactor=2. Write a number with a decimal point"),
        (in_section("BalancerMember http://h Timeout=500ms"), "as Timeout=500s"),
        (in_section("ProxySet timeout=1.5"), "as timeout=1s"),
        (in_section("BalancerMember http://h max=1,000"), "as max=1."),
        (in_section("BalancerMember http://h iobuffersize=512k"), "as iobuffersize=512."),
        (in_section('BalancerMember http://h route="b"'), 'takes the quotes in route="b"'),
        (in_section("ProxySet stickysession='ID'"), "takes the quotes in stickysession='ID'"),
        (in_section('BalancerMember http://h secret="hush"'), "takes the quotes in secret on"),
        (in_section("ProxySet stickysession=" + "s" * 64), "cuts stickysession on line"),
        (in_section("BalancerMember http://h:80800"), "which mod_proxy reads as 15264"),
        (CLEAN + "ProxyPass /shop/ balancer://app", "sends /shop/page to balancer://apppage"),
        (CLEAN + "<Location /shop/>\nProxyPass balancer://app\n</Location>", "End both in a slash"),
        (CLEAN + "ProxyPass /shop/ balancer://ap/", "balancer://ap has no members"),
    ],
    ids=lambda text: text[-30:],
)
def test_what_mod_proxy_would_misread_gets_one_warning(configured, conf, warning):
    lines = configured(conf).check().stdout.splitlines()
    assert len(lines) == 2 and warning in lines[0] and lines[1] == "Syntax OK", lines


def test_what_mod_proxy_reads_rightly_gets_none(configured):
    conf = in_section("BalancerMember http://h:65535/a loadfactor=2.5 retry=60s timeout=5S flushwait=10ms ping=500ms")
    conf += "ProxyPass /a balancer://app nocanon\nProxyPassMatch ^/(b.*)/ balancer://app/$1\n"
    conf += "ProxyPass /later/ balancer://later/ growth=5\n"
    assert configured(conf).check().stdout.strip() == "Syntax OK"


def test_an_ipv6_member_is_probed_and_served(httpd, backends):
    (a,) = backends("a", host="::1")
    a.behaviour = lambda request: Reply(200, request.headers["host"].encode())
    server = httpd(balancer([(a, "probe=/health")]))
    assert server.get().text == f"[::1]:{a.port}"
    wait_for(lambda: server.member("a")["counters"]["probespassed"])
    assert {request.headers["host"] for request in a.requests} == {f"[::1]:{a.port}"}


def test_a_state_directory_may_have_a_space_and_a_last_slash(httpd, backends, directory):
    server = httpd(f'BalancerPersist on\nBallastStateDir "{directory}/my state/"\n' + balancer(backends("ab")))
    server.patch("a", draining=True)
    assert "draining" in (directory / "my state/state.xml").read_text()


def test_a_balancers_name_has_at_most_84_bytes(configured):
    longest, longer = (configured(f"BalancerMember balancer://{'n' * size} http://h").check() for size in (84, 85))
    assert longest.stdout.strip() == "Syntax OK" and "too long" in longer.stdout


@pytest.mark.parametrize("make", [lambda path: path.touch(), lambda path: path.symlink_to(".")], ids=["file", "link"])
def test_a_state_directory_that_is_none_gets_a_warning_only_if_it_is_needed(configured, directory, make):
    make(directory / "state")
    conf = f"{CLEAN}BallastStateDir {directory}/state\n"
    assert configured(conf).check().stdout.strip() == "Syntax OK"
    assert "state is a link or a file" in configured(conf + "BalancerPersist On").check().stdout
