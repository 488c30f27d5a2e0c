"""What each known client of the classic manager relies on. Each runs on stock too, which shows that
the reliance is described truly."""
import re
import subprocess
import urllib.parse
import uuid

import bs4
import lxml.html
import pytest

from rig import net
from rig.httpd import MANAGER, balancer
from rig.net import HOST, free_port
from rig.programs import Program, find


@pytest.fixture(params=[False, True], ids=["ours", "stock"])
def site(request, httpd, backends):
    status = "ProxyStatus On\n<Location /status>\nSetHandler server-status\n</Location>\nProxyPass /status !\n"
    members = backends("ab")
    server = httpd(
        status + balancer(members, "stickysession=ID"), stock=request.param, modules=["proxy_hcheck", "status"]
    )
    server.served(4, "/?size=2000")
    net.wait_for(lambda: server.column("busy") == [0, 0])
    return server, members


def test_ansible_follows_every_link_after_the_first_and_posts_its_query_back(site):
    server, members = site
    page = server.get(f"{MANAGER}/").text
    assert re.search(r"server version: apache/2\.4\.\d+", page.lower())
    links = [link["href"] for link in bs4.BeautifulSoup(page, "lxml")("a")[1:]]
    assert [link.rpartition("&nonce=")[0] for link in links] == [
        f"{MANAGER}/?b=app&w={member.url}" for member in members
    ]

    headers = {"Referer": server.url + links[1], "Content-Type": "application/x-www-form-urlencoded"}
    body = links[1].partition("?")[2] + "&w_status_D=0&w_status_N=1&w_status_H=0&w_status_I=0"
    assert server.request("POST", links[1], body, headers).status == 200
    heading, *rows = bs4.BeautifulSoup(server.get(links[1], headers=headers).text, "lxml")("table")[1]("tr")
    assert len(heading("th")) == len(rows[1]("td"))
    shown = {name.string: cell.string for name, cell in zip(heading("th"), rows[1]("td"))}
    assert (shown["Worker URL"], shown["Status"], shown["Busy"]) == (members[1].url, "Init Drn Ok ", "0")


def test_httpd_manager_reads_tables_in_pairs_and_posts_every_field(site):
    server, (a, _) = site
    page = bs4.BeautifulSoup(server.get(MANAGER).text, "lxml")
    assert ["Load Balancer Manager" in heading.text for heading in page("h1")] == [True]
    assert [line.text.partition(":")[0] for line in page("dt")[:2]] == ["Server Version", "Server Built"]
    settings, members = page("table")
    assert settings.find_previous_sibling("h3").a.text == "balancer://app"
    assert [cell.text for cell in settings("td")] == ["2 [2 Used]", "ID", "Off", "0", "1", "byrequests", "/", "Yes"]
    cells = members("tr")[1]("td")
    assert re.fullmatch(r" *[\d.]+[ KMGT]", cells[10].text)
    nonce = uuid.UUID(cells[0].a["href"].rpartition("nonce=")[2])

    flags = {f"w_status_{flag}": int(flag == "D") for flag in "INDHRS"}
    answer = server.post_form(
        {"w_lf": 1.0, "w_ls": 0, "w_wr": "a", "w_rr": "", "w": a.url, "b": "app", "nonce": nonce, **flags}
    )
    after = bs4.BeautifulSoup(answer.text, "lxml")
    after.form.extract()
    assert answer.status == 200 and after("table")[1]("tr")[1]("td")[5].text == "Init Dis "


def test_apache_balancermanager_uses_xpath_and_a_host_header_without_a_port(site):
    server, members = site
    page = lxml.html.fromstring(server.get(MANAGER).body)
    assert page.xpath("//h3/a/text()") == ["balancer://app"]
    assert page.xpath("//table[2]/tr/td[1]/a/text()") == [member.url for member in members]
    nonce = urllib.parse.parse_qs(page.xpath("//table[2]/tr/td[1]/a/@href")[0])["nonce"][0]
    for member in members:
        server.post_form({"b": "app", "w": member.url, "nonce": nonce, "w_lf": "1.00", "w_status_D": 1}, {"Host": HOST})
    assert server.column("status") == ["Init Dis "] * 2


def test_check_httpd_balancer_reads_one_line_per_member_without_its_tags(site):
    server, members = site
    before, block = re.sub("<[^>]*>", " ", server.get(MANAGER).text).split("LoadBalancer Status for  balancer:")
    assert block.startswith("//app ") and "http://" not in before
    lines = [line.split()[:6] for line in block.splitlines() if "http://" in line]
    assert lines == [[member.url, member.name, "1.00", "0", "Init", "Ok"] for member in members]


def test_the_zabbix_template_needs_bare_headings_and_a_second_table(site):
    server, members = site
    _, section = server.get(MANAGER).text.split("<h3>")
    assert re.match(r"[^<]*<a [^>]*>balancer://app</a>", section)
    rows = section.split("<table")[2].partition("</table>")[0].split("<tr")[2:]
    cells = [[re.sub("<[^>]*>", "", cell).strip() for cell in re.findall("<td>(.*?)</td>", row)] for row in rows]
    assert [(row[0], row[5], row[6]) for row in cells] == [(member.url, "Init Ok", "2") for member in members]


def test_the_prometheus_apache_exporter_reports_each_member(site, keep, directory):
    server, (a, _) = site
    port = free_port()
    usage = subprocess.run([find("prometheus-apache-exporter"), "--help"], capture_output=True, text=True)
    listen = "web.listen-address" if "web.listen-address" in usage.stdout + usage.stderr else "telemetry.address"
    command = [
        find("prometheus-apache-exporter"),
        f"--scrape_uri={server.url}/status?auto",
        f"--{listen}={HOST}:{port}",
    ]
    keep(Program("exporter", command, directory / "exporter.log", port, env={})).wait()
    metrics = net.request(port, "GET", "/metrics").text
    assert f'apache_proxy_balancer_accesses_total{{balancer="balancer://app",worker="{a.url}"}} 2\n' in metrics
    assert f'apache_proxy_balancer_status{{balancer="balancer://app",status="Init Ok",worker="{a.url}"}} 1\n' in metrics
