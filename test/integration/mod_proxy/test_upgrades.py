"""An upgrade of httpd that has added to mod_proxy's structures, with no rebuild of the module."""
import re
import shutil

import pytest

from rig.httpd import ROOT, balancer, load, load_ballast, made
from rig.net import wait_for
from rig.programs import build_module
from rig.variants import build_variant

pytestmark = pytest.mark.xdist_group("upgrades")

# The fields that 2.4.52 lacks, and the last one of proxy_dir_conf.
LATER_FIELDS = (
    r"creds|name_ex|address|address_ttl|address_ttl_set|address_expiry|is_host_matchable|error_override_codes"
)

OTHER_BALANCERS = """
#include <mod_proxy.h>

static void *(*create)(apr_pool_t *, server_rec *);

static void *create_other(apr_pool_t *pool, server_rec *server)
{
    proxy_server_conf *conf = create(pool, server);
    conf->balancers = apr_array_make(pool, 1, (int)sizeof(proxy_balancer) + CHANGE);
    return conf;
}

static void register_hooks(apr_pool_t *pool)
{
    module *proxy = ap_find_linked_module("mod_proxy.c");
    (void)pool;
    create = proxy->create_server_config;
    proxy->create_server_config = create_other;
}

AP_DECLARE_MODULE(helper) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};
"""


@pytest.fixture(scope="module")
def older_build(tmp_path_factory):
    """Its LoadModule line. It is built against headers from which the later fields are cut."""
    directory = tmp_path_factory.mktemp("older")
    header = shutil.copytree(made("headerdir"), directory / "include") / "mod_proxy.h"
    text, count = re.subn(rf"(?m)^    \w[\w *]*[ *]({LATER_FIELDS})(\[\w+\]|:1)?;", "", header.read_text())
    assert count
    header.write_text(text)
    return load_ballast(
        directory=build_variant(directory / "out", "httpd", f"headerdir={header.parent}", "PROXY_FEATURES=")
    )


def test_requests_edits_checks_and_mod_status_go_on(httpd, backends, older_build):
    a, b, c = backends("abc")
    conf = balancer([(a, "hcmethod=GET hcinterval=100ms"), b])
    conf += "ProxyStatus On\n<Location /status>\nSetHandler server-status\nProxyPass !\n</Location>\n"
    server = httpd(conf, loading=load("proxy") + older_build, modules=["status", "proxy_hcheck"])
    server.expect_log('to "down"')
    server.call("POST", "balancers/app/members", {"url": c.url})
    server.reload()
    assert sorted(server.served(3)) == list("abc")
    page = server.get("/status?auto").text
    assert re.findall(r"Worker\[\d\]Name: (.*)", page) == [a.url, b.url, c.url]
    a.answers(500)
    wait_for(lambda: server.member("a")["state"] == "down")
    server.call("DELETE", "balancers/app/members/b")
    assert server.served(2) == "cc"


def test_error_override_keeps_its_list_of_statuses(httpd, backends, older_build):
    (a,) = backends("a", "fcgi")
    conf = balancer([a]) + 'ProxyErrorOverride On 404\nErrorDocument 404 "ours"\nErrorDocument 410 "ours"\n'
    server = httpd(conf, loading=load("proxy") + older_build, modules=["proxy_fcgi"])
    for status, is_overridden in (404, True), (410, False):
        a.answers(status)
        response = server.get()
        assert (response.status, response.text == "ours") == (status, is_overridden)


def with_balancers(directory, change):
    source = directory / "source/mod_helper.c"
    source.parent.mkdir()
    source.write_text(OTHER_BALANCERS.replace("CHANGE", str(change)))
    return load("proxy") + build_module(directory, source) + load_ballast()


def test_larger_balancers_are_found_and_lent_to_another_modules_method(httpd, backends, directory):
    a, b = backends("ab")
    foreign = build_module(directory, ROOT / "test/integration/modules/mod_foreign.c")
    conf = balancer([a], name="first", path="/first/") + balancer([b], "lbmethod=fewest")
    server = httpd(conf, loading=with_balancers(directory, 64) + foreign)
    assert (server.get("/first/").text, server.get().text) == ("a", "b")
    assert [each["name"] for each in server.call("GET", "balancers")["balancers"]] == ["first", "app"]


def test_a_mod_proxy_that_lacks_fields_is_refused(configured, directory):
    done = configured(loading=with_balancers(directory, -8)).check()
    assert done.returncode == 1 and "Upgrade httpd, or rebuild mod_ballast" in done.stdout
