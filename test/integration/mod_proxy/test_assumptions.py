"""Where mod_proxy, its transports or another release of them do something that is easy to overlook."""
import socket

import pytest

from rig import net
from rig.httpd import ONE_CHILD, ROOT, balancer, load, load_ballast
from rig.net import HOST, wait_for
from rig.programs import build_module, certificate
from rig.protocols import SERVERS

H2 = ["http2", "proxy_http2"]


@pytest.fixture
def site(httpd):
    """With one child, so that each request meets the connection of the one before."""

    def start(conf, **options):
        server = httpd(conf, sizing=ONE_CHILD, **options)
        return server.expect_log(r"\[proxy(_\w+)?:error\]", 'to "(down|ejected)"')

    return start


@pytest.fixture
def helper(directory):
    """Builds a module from C text that defines register_hooks(), and returns its LoadModule line."""

    def build(text):
        source = directory / "source" / "mod_helper.c"
        source.parent.mkdir()
        source.write_text(
            f"#include <mod_proxy.h>\n{text}\n"
            "AP_DECLARE_MODULE(helper) = {STANDARD20_MODULE_STUFF, .register_hooks = register_hooks};\n"
        )
        return build_module(directory, source, "-Wc,-Wno-unused-parameter")

    return build


# ---- A POST is neither lost nor repeated ----


def close_connections(member, last_words=b""):
    for connection in list(member.connections):
        connection.sendall(last_words)
        connection.shutdown(socket.SHUT_RDWR)
    wait_for(lambda: not member.connections)


GOAWAY_AFTER_FIRST_STREAM = bytes.fromhex("000008 07 00 00000000 00000001 00000000")


@pytest.mark.parametrize("last_words", [b"", GOAWAY_AFTER_FIRST_STREAM], ids=["silently", "with-goaway"])
def test_a_post_reaches_an_h2c_member_that_closed_its_idle_connection(site, backends, last_words):
    (a,) = backends("a", "h2c")
    server = site(balancer([a]), modules=H2)
    assert server.get().status == 200
    wait_for(lambda: server.column("busy") == [0])
    close_connections(a, last_words)
    assert server.request("POST", "/", b"hello").status == 200
    assert [(request.method, request.body) for request in a.requests] == [("GET", b""), ("POST", b"hello")]


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_an_h2c_member_that_died_while_idle_counts_as_a_failed_connect(site, backends, method):
    a, b = backends("ab", "h2c")
    server = site(balancer([a, b], ballast="retryon=connect"), modules=H2)
    assert server.served(2) == "ab"
    a.stop()
    wait_for(lambda: not a.connections)
    assert server.request(method, "/").text == "b"


def test_a_post_reaches_an_h2_member_when_another_host_name_needs_a_new_connection(site, httpd, directory):
    conf = f"Protocols h2\nSSLEngine On\nSSLCertificateFile {certificate(directory)}\n"
    member = httpd(conf, loading=load("proxy"), modules=["ssl", "http2"]).expect_log("AH01906", "AH01909")
    (member.directory / "page").write_text("a")
    member.name, member.url = "a", f"h2://{HOST}:{member.port}"
    conf = "SSLProxyEngine On\nSSLProxyCheckPeerName Off\nProxyPreserveHost On\n"
    server = site(conf + balancer([member]), modules=["ssl", *H2])
    for host in ("one.test", "two.test"):
        assert server.request("POST", "/page", b"hello", {"Host": host}).status == 200
        wait_for(lambda: server.column("busy") == [0])


def test_h2c_does_not_repeat_a_post_that_died_on_a_reused_connection(site, backends):
    (a,) = backends("a", "h2c")
    server = site(balancer([a]), modules=H2)
    assert server.request("POST", "/first").status == 200
    wait_for(lambda: server.column("busy") == [0])
    a.resets()
    assert server.request("POST", "/second").status == 502
    assert [request.target for request in a.requests] == ["/first", "/second"]


# ---- Answers that a transport returns as a status ----


def test_a_304_from_an_scgi_member_keeps_its_headers(site, backends, monkeypatch):
    def serve(sock, stream, backend):
        sock.recv(65536)
        sock.sendall(b'Content-Type: text/plain\r\nETag: "x"\r\nCache-Control: max-age=60\r\n\r\nbody')

    monkeypatch.setitem(SERVERS, "scgi", serve)
    server = site(balancer(backends("a", "scgi")), modules=["proxy_scgi"])
    response = server.get(headers={"If-None-Match": '"x"'})
    assert (response.status, response.headers["ETag"], response.headers["Cache-Control"]) == (304, '"x"', "max-age=60")


# ---- mod_proxy_http2 before 2.4.64, which sends an error page of its own ----

OLD_HTTP2 = """
static int send_or_die(request_rec *r, proxy_worker *worker, proxy_server_conf *conf, char *url,
                       const char *host, apr_port_t port)
{
    static _Thread_local int inside;
    if (inside || strncmp(url, "h2", 2) != 0) {
        return DECLINED;
    }
    inside = 1;
    int status = proxy_run_scheme_handler(r, worker, conf, url, host, port);
    inside = 0;
    if (status != OK && !r->eos_sent) {
        ap_die(status, r);
    }
    return status;
}

static void register_hooks(apr_pool_t *pool)
{
    proxy_hook_scheme_handler(send_or_die, NULL, NULL, APR_HOOK_REALLY_FIRST);
}
"""


@pytest.fixture
def old_site(site, helper):
    return lambda conf: site(conf, loading=load("proxy") + load_ballast() + helper(OLD_HTTP2), modules=[*H2, "include"])


@pytest.mark.parametrize("document", ["", "ErrorDocument 503 /sorry\n"], ids=["plain", "errordocument"])
def test_a_transports_own_error_page_does_not_precede_a_failover(old_site, backends, document):
    a, b = backends("ab", "h2c")
    a.stop()
    client = net.connect(old_site(document + balancer([a, b])).port)
    response = net.send(client, "POST", "/", b"hello")
    assert (response.status, response.text, response.headers["Connection"]) == (200, "b", None)
    assert net.send(client, "GET", "/next").text == "b"
    assert [(request.target, request.body) for request in b.requests] == [("/", b"hello"), ("/next", b"")]


def test_a_transports_own_error_page_gives_way_to_the_errordocument(old_site, backends):
    (a,) = backends("a", "h2c")
    a.resets()
    response = old_site('ErrorDocument 502 "sorry"\n' + balancer([a])).request("POST", "/")
    assert (response.status, response.text) == (502, "sorry")
    assert len(a.requests) == 1


def test_a_transports_own_error_page_does_not_precede_an_errordocuments_failover(old_site, backends):
    a, b = backends("ab", "h2c")
    a.stop()
    response = old_site("ErrorDocument 404 /app/sorry\n" + balancer([a, b], path="/app/")).get("/missing")
    assert response.text == "b"


def test_a_transports_own_error_page_stays_out_of_an_include(old_site, backends):
    a, b = backends("ab", "h2c")
    a.stop()
    b.answers(200, b'[<!--#include virtual="/parts/" -->]')
    c, d = backends("cd", "h2c")
    c.stop()
    conf = "<Location /page/>\nOptions +Includes\nSetOutputFilter INCLUDES\n</Location>\n"
    conf += balancer([a, b], path="/page/") + balancer([c, d], name="parts", path="/parts/")
    assert old_site(conf).get("/page/").text == "[d]"


# ---- mod_proxy_hcheck ----

LIKE_HCHECK = """
static int handle(request_rec *r)
{
    if (strcmp(r->handler, "hcheck") != 0) {
        return DECLINED;
    }
    static proxy_worker *held, *own;
    proxy_server_conf *conf = ap_get_module_config(r->server->module_config, &proxy_module);
    if (!held) {
        held = APR_ARRAY_IDX(((proxy_balancer *)conf->balancers->elts)->workers, 0, proxy_worker *);
        held->s->updated = 0;
    }
    if (ap_proxy_define_worker(r->pool, &own, NULL, NULL, held->s->name_ex, 0)) {
        return HTTP_INTERNAL_SERVER_ERROR;
    }
    ap_rputs(held->s->name_ex, r);
    return OK;
}

static int tell(request_rec *r)
{
    if (strcmp(r->handler, "checking") != 0) {
        return DECLINED;
    }
    proxy_server_conf *conf = ap_get_module_config(r->server->module_config, &proxy_module);
    apr_array_header_t *workers = ((proxy_balancer *)conf->balancers->elts)->workers;
    ap_rputs(APR_ARRAY_IDX(workers, 0, proxy_worker *)->s->updated ? "no" : "yes", r);
    return OK;
}

static void register_hooks(apr_pool_t *pool)
{
    ap_hook_handler(handle, NULL, NULL, APR_HOOK_MIDDLE);
    ap_hook_handler(tell, NULL, NULL, APR_HOOK_MIDDLE);
}
"""


@pytest.fixture
def checked_site(site, helper):
    """/hcheck takes the first steps of a check of the first worker. /checking tells whether one seems under way."""
    conf = "".join(f"<Location /{name}>\nSetHandler {name}\n</Location>\n" for name in ("hcheck", "checking"))
    return lambda members: site(
        conf + balancer(members, "growth=1", path=""), loading=load("proxy") + load_ballast() + helper(LIKE_HCHECK)
    )


def test_a_check_can_go_on_when_its_member_is_removed(checked_site, backends):
    a, b = backends("ab")
    server = checked_site([a, b])
    assert server.get("/hcheck").text == a.url
    server.call("DELETE", "balancers/app/members/a")
    wait_for(lambda: server.get("/hcheck").text != a.url)
    assert server.get("/hcheck").status == 200


@pytest.mark.parametrize("added", [False, True], ids=["configured", "added"])
def test_a_check_that_a_restart_cut_off_does_not_block_later_ones(checked_site, backends, added):
    (a,) = backends("a")
    server = checked_site([] if added else [a])
    if added:
        server.call("POST", "balancers/app/members", {"url": a.url})
        server.balancer()
    server.get("/hcheck")
    assert server.get("/checking").text == "yes"
    server.reload(hard=True)
    assert server.get("/checking").text == "no"


# ---- Other modules and releases ----


def test_a_foreign_method_hears_nothing_of_an_errordocument_from_another_balancer(site, backends, directory):
    a, b = backends("ab")
    a.answers(404)
    foreign = build_module(directory, ROOT / "test/integration/modules/mod_foreign.c")
    conf = "ProxyErrorOverride On\nErrorDocument 404 /pages/sorry?id=.b\n"
    conf += balancer([b], "stickysession=id lbmethod=bytraffic", name="pages", path="/pages/")
    server = site(conf + balancer([a], "lbmethod=fewest"), loading=load("proxy") + load_ballast() + foreign)
    assert server.get().text == "b"
    assert server.column("lbstatus", "pages") == [0]
