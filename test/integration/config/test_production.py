"""The site of docs/production.md, set up as that page says."""
import base64
import http.client
import re
import ssl
import subprocess
import textwrap

from rig.httpd import MANAGER, OUT, ROOT
from rig.net import HOST, free_port, wait_for
from rig.programs import certificate, find

PAGE = (ROOT / "docs/production.md").read_text()
ENABLED_BY_DEBIAN = ["auth_basic", "authn_core", "authn_file", "authz_user"]


def block(first):
    return textwrap.dedent(re.search(rf"^    {first}.*\n(?:    .*\n|\n)*", PAGE, re.M)[0])


def test_the_page_gives_a_working_and_guarded_site(httpd, backends, directory):
    a, b = backends("ab")
    port = free_port()
    pem = certificate(directory, "shop.example")

    def here(text):
        for old, new in [
            ("/etc/apache2", directory),
            ("${APACHE_LOG_DIR}", directory),
            ("*:443", f"{HOST}:{port}"),
            ("https://shop.example", f"https://{HOST}:{port}"),
            ("10.0.0.1:8080", a.address),
            ("10.0.0.2:8080", b.address),
        ]:
            text = text.replace(old, str(new))
        return text

    def get(path, user=None, **headers):
        trust = ssl.create_default_context(cafile=pem)
        trust.check_hostname = False
        if user:
            headers["Authorization"] = "Basic " + base64.b64encode(f"{user}:secret".encode()).decode()
        connection = http.client.HTTPSConnection(HOST, port, context=trust, timeout=20)
        connection.request("GET", path, headers={"Host": "shop.example", **headers})
        response = connection.getresponse()
        response.text = response.read().decode()
        connection.close()
        return response

    for line in here(block("sudo htpasswd -c")).split("\n")[:2]:
        subprocess.run([find("htpasswd"), "-i", *line.split()[2:]], input=b"secret", check=True)
    modules = re.search(r"a2enmod proxy_ballast proxy_http (.*)", PAGE)[1].split() + ENABLED_BY_DEBIAN
    server = httpd(f"Listen {HOST}:{port}\n" + here(block("# Keep drains")), modules=modules)
    server.expect_log("AH01906")  # the certificate signs itself

    first = get("/cart")
    cookie = first.headers["Set-Cookie"]
    assert "Secure" in cookie and {get("/", Cookie=cookie.split(";")[0]).text for _ in range(4)} == {first.text}
    (sent,) = [request for member in (a, b) for request in member.requests if request.target == "/cart"]
    assert (sent.headers["host"], sent.headers["x-forwarded-proto"]) == ("shop.example", "https")
    wait_for(lambda: any(request.target == "/health" for request in a.requests))
    wait_for(lambda: re.search(r'/cart.* 200 \d+ method "http://\S+ 200 ', (directory / "shop.log").read_text()))

    metrics = re.search(r"metrics_path: (\S+)", PAGE)[1]
    users = (None, "prometheus", "ops")
    assert [get(metrics, user).status for user in users] == [401, 200, 200]
    assert [get(f"{MANAGER}/api/v1/balancers", user).status for user in users[::2]] == [401, 200]
    server.expect_log("AH01631")
    assert get(f"{MANAGER}/api/v1/balancers", "prometheus").status == 401

    # ballastctl reaches the site by its address, so that needs a certificate of its own.
    pem = certificate(directory)
    server.expect_log("AH01909").reload(server.conf.replace("shop.example.pem", pem.name))
    environment = {"PATH": f"{OUT}:/usr/bin:/bin", "BALLAST_PASSWORD": "secret", "BALLAST_CACERT": str(pem)}
    *draining, enabling = here(block("export BALLAST_URL")).strip().split("\n")
    subprocess.run(["sh", "-ec", "\n".join(draining)], env=environment, check=True, timeout=60)
    server.stop()
    server.start()
    assert {get("/").text for _ in range(4)} == {"b"}
    subprocess.run(["sh", "-ec", f"{draining[0]}\n{enabling}"], env=environment, check=True, timeout=60)
    assert '"draining":true' not in get(f"{MANAGER}/api/v1/balancers", "ops").text.replace(" ", "")


def test_prometheus_accepts_the_pages_scrape(directory):
    (directory / "ballast.password").write_text("secret")
    (directory / "prometheus.yml").write_text(block("scrape_configs").replace("/etc/prometheus", str(directory)))
    assert subprocess.run([find("promtool"), "check", "config", directory / "prometheus.yml"]).returncode == 0
