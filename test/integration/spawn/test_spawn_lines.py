"""BallastSpawn lines as people type them, and the limits on them."""
import os
import pathlib
import re

import pytest

from rig.net import wait_for
from rig.spawning import PHP, make_site, php_pool, script


@pytest.fixture
def site(directory):
    return make_site(directory)


def refusal(configured, conf):
    done = configured(conf, modules=["proxy_fcgi"]).check()
    assert done.returncode, done.stdout
    return done.stdout


def test_a_line_may_have_crlf_capitals_and_trailing_slashes(httpd, site):
    runtime = site / "Run Time"
    runtime.mkdir()
    conf = f"""
DefaultRuntimeDir "{runtime}/"
<Proxy "Balancer://App/">
ballastspawn\t"{PHP} -b {{Socket}} " Scheme=FCGI MinProcs=1 \\
    Idle=1.5S Dir="{runtime}/" ENV=VERSION="7"
</Proxy>
ProxyPass "/" "balancer://app{site}/index.php/"
"""
    assert httpd(conf.replace("\n", "\r\n"), modules=["proxy_fcgi"]).get().text == "7"


def test_quotes_keep_spaces_anywhere_in_a_word(httpd, site):
    program = script(site / "my run", f"printf '<%s>' \"$@\"; echo; exec {PHP}")
    words = r"""--name='a b' c\ d '' \"it's\" \d ${PORT}"""
    server = httpd(php_pool(site, command=f"'{program}' {words}"), modules=["proxy_fcgi"]).expect_log("AH00111")
    (line,) = wait_for(lambda: server.log_lines("wrote: <"))
    assert line.endswith(r"<--name=a b><c d><><it's><\\d><${PORT}>") and "unix:" in line


def test_an_unquoted_path_with_spaces_is_named_as_such(configured, site):
    conf = php_pool(site, command=f"{script(site / 'my run', '')} -v")
    assert "put quotes of its own around a path with spaces" in refusal(configured, conf)


@pytest.mark.parametrize(
    "line, error",
    [
        ("/no/such scheme=fcgi", "/no/such cannot be run: No such file"),
        ("/etc/passwd scheme=fcgi", "/etc/passwd is not an executable file"),
        ("/usr scheme=fcgi", "/usr is not an executable file"),
        ("php-cgi scheme=fcgi", "absolute path"),
        ("", "absolute path"),
        (PHP, "scheme= is needed"),
        (f"{PHP} -b scheme=fcgi", '"-b" is not of the form key=value'),
        (f"{PHP} scheme=ajp", 'not "ajp"'),
        (f"{PHP} scheme=scgi", "needs mod_proxy_scgi.c"),
        (f"{PHP} scheme=fcgi user=root", "other than root"),
        (f"{PHP} scheme=fcgi group=root", "other than root"),
        (f"{PHP} scheme=fcgi user=no-such-user", 'not "no-such-user"'),
        (f"{PHP} scheme=fcgi minprocs=3 maxprocs=2", "minprocs may not exceed maxprocs"),
        (f"{PHP} scheme=fcgi maxprocs=0", "maxprocs must be"),
        (f"{PHP} scheme=fcgi idle=soon", "idle must be"),
        (f"{PHP} scheme=fcgi env=NAME", "NAME=VALUE"),
        (f"{PHP} scheme=fcgi dir=/no/such", "not a directory"),
        (f"{PHP} scheme=fcgi procs=2", 'unknown key "procs"'),
        (f'"{PHP} {{port}} {{socket}}" scheme=fcgi', "either {socket} or {port}"),
        (f"{PHP} scheme=fcgi\nBallastSpawn {PHP} scheme=fcgi", "has a BallastSpawn line already"),
        (f"{PHP} scheme=fcgi\n</Proxy>\n<Proxy *>\nBallastSpawn {PHP} scheme=fcgi", "belongs inside"),
        (f'"{PHP} -d \'a=b" scheme=fcgi', "a ' in the command is never closed"),
        (f'"{PHP} scheme=fcgi"', "outside the command's quotes"),
        (f'{PHP} scheme=fcgi env=NAME="a b"', 'env="NAME=two words"'),
        (f"{PHP} scheme=fcgi idle=1,5s", 'not "1,5s"'),
        (f"{PHP} scheme=fcgi dir=", "dir must be a path"),
        (f"{PHP} scheme=fcgi user=#33", "user must be the name of a user"),
        (f"{PHP} scheme=fcgi group=33", "group must be the name of a group"),
        (f"{PHP} scheme=fcgi maxprocs=1025", "from 1 to 1024"),
    ],
)
def test_a_bad_line_fails_the_configuration_test(configured, line, error):
    done = configured(f'<Proxy "balancer://app">\nBallastSpawn {line}\n</Proxy>', modules=["proxy_fcgi"]).check()
    assert done.returncode and error in done.stdout and re.search(r"line \d+ of", done.stdout), done.stdout


def test_a_runtime_directory_too_long_for_a_socket_is_refused(configured, httpd, site):
    longest = site / ("d" * (70 - len(str(site))))
    for path in (longest, pathlib.Path(f"{longest}d")):
        path.mkdir()
    assert httpd(f"DefaultRuntimeDir {longest}\n" + php_pool(site), modules=["proxy_fcgi"]).get().status == 200
    done = configured(f"DefaultRuntimeDir {longest}d\n" + php_pool(site), modules=["proxy_fcgi"]).check()
    assert done.returncode and "at most 71 bytes" in done.stdout


def test_htaccess_cannot_name_a_command(httpd, site):
    server = httpd(f"DocumentRoot {site}\n<Directory {site}>\nAllowOverride All\n</Directory>")
    (site / ".htaccess").write_text(f"BallastSpawn {PHP} scheme=fcgi\n")
    assert server.expect_log("BallastSpawn not allowed here").get("/app.py").status == 500


@pytest.mark.parametrize("part, error", [("run", "cannot be run by"), ("home", "cannot be entered by")])
def test_what_the_processes_user_may_not_use_is_refused(configured, site, part, error):
    (site / "home").mkdir()
    conf = php_pool(site, f"dir={site}/home", script(site / "run", ""))
    (site / part).chmod(0o700 if os.geteuid() == 0 else 0o601)
    assert f"{site / part} {error}" in refusal(configured, conf)


def test_a_script_with_crlf_line_ends_is_named_as_such(httpd, site):
    program = script(site / "run", "")
    program.write_bytes(f"#!/bin/sh\r\nexec {PHP}\r\n".encode())
    server = httpd(php_pool(site, command=program), modules=["proxy_fcgi"]).expect_log("status 127")
    wait_for(lambda: "CRLF" in server.log, timeout=5)


def test_more_processes_than_a_server_can_have_are_refused(configured):
    pools = "".join(
        f"<Proxy balancer://{n}>\nBallastSpawn {PHP} scheme=fcgi minprocs=1000\n</Proxy>\n" for n in "abcde"
    )
    assert "at most 4096 processes" in refusal(configured, pools)


def test_a_runtime_directory_that_no_url_can_name_is_refused(configured, site):
    runtime = pathlib.Path(os.fsdecode(bytes(site) + b"/caf\xe9"))
    runtime.mkdir()
    assert "UTF-8" in refusal(configured, f"DefaultRuntimeDir {runtime}\n" + php_pool(site))
