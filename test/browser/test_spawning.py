"""A balancer that spawns its members, in the dashboard."""
from rig.net import wait_for
from rig.spawning import make_site, php_pool, runs


def test_the_restart_button_replaces_the_processes(page, httpd, directory):
    server = httpd(php_pool(make_site(directory)), modules=["proxy_fcgi"])
    pid = server.get().member
    page.open(server, "#balancer=app")
    page.sees("tbody .member", "spawned")
    page.click(".tools > button", "Restart")
    page.click(".modal button", "Restart")
    page.sees(".events li", "restart of its processes", "in the dashboard")
    wait_for(lambda: not runs(pid), "the old process to stop")
    assert server.get().member not in (None, pid)


def test_other_balancers_have_no_restart_button(app):
    app.sees(".tools", "Settings")
    assert not [button for button in app.all(".tools > button") if button.is_displayed() and "Restart" in button.text]


def test_no_processes_is_healthy_and_a_crash_loop_shows_its_exit_status(page, httpd, directory):
    site = make_site(directory)
    server = httpd(php_pool(site, "minprocs=0"), modules=["proxy_fcgi"]).expect_log("exited with status 1")
    page.open(server, "#balancer=app")
    page.sees(".title", "Healthy")
    server.reload(php_pool(site, command="/bin/false"), wait_for_old=False)
    page.sees(".title", "Unavailable", "exited with status 1")
