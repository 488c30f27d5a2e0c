"""The tarball and the package, and the migration page's steps exactly as it prints them."""
import re
import shutil
import subprocess
import tarfile

import pytest

from rig.httpd import ROOT, balancer, children_of, made
from rig.net import HOST, Load, wait_for

# They share one package, which is built in out/deb.
pytestmark = pytest.mark.xdist_group("package")

BLOCKS = re.findall(r"(?:^    .*\n)+", (ROOT / "docs/migrating.md").read_text(), re.M)
PACKAGE, SWAP, BACK, FROM_SOURCE = BLOCKS[:4]
MANAGER = "/etc/apache2/mods-available/proxy_balancer.conf"


@pytest.fixture(scope="module")
def package():
    """The build fails if lintian finds an error, or if the tarball does not build with ./configure && make."""
    build, install = PACKAGE.split("&&")
    done = subprocess.run(build, shell=True, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    assert done.returncode == 0, done.stdout
    (path,) = ROOT.glob(install.split()[-1])
    return path


@pytest.fixture
def stock_site(debian, backends):
    """A running site on mod_proxy_balancer, whose manager is enabled as Debian suggests, at another address."""
    debian.run("a2enmod -q proxy_http lbmethod_byrequests")
    site = balancer(backends("ab"), "stickysession=ID", path="/app/")
    debian.path("/etc/apache2/sites-enabled/app.conf").write_text(site)
    manager = debian.path(MANAGER)
    suggested = re.sub(r"^#(?=[<\t])", "", manager.read_text(), flags=re.M)
    manager.write_text(suggested.replace("/balancer-manager", "/ops"))
    debian.start()
    return debian


def has_api(debian):
    return debian.get("/ops/api/v1/balancers").headers["Content-Type"].startswith("application/json")


def reload_by(debian, steps):
    old = children_of(debian.pid)
    debian.run(steps)
    wait_for(lambda: not old & children_of(debian.pid), "the old children to exit")


def move_there_and_back(debian):
    manager = debian.path(MANAGER).read_text()
    with Load(lambda: debian.get("/app/")) as load:
        assert not has_api(debian)
        reload_by(debian, SWAP)
        load.more(50)
        assert has_api(debian) and "balancer://app" in debian.get("/ops").text
        assert debian.get("/balancer-manager").status == 404
        assert re.search(r"mod_ballast [\d.]+ runs 1 balancer\b", debian.log)
        assert "balancer://app" in debian.run(f"ballastctl --url http://{HOST}:{debian.port}/ops status")

        reload_by(debian, BACK)
        load.more(50)
        assert not has_api(debian) and "balancer://app" in debian.get("/ops").text
    assert not load.failures and {response.member for response in load.results} == {"a", "b"}
    assert debian.path(MANAGER).read_text() == manager
    complaints = re.findall(r".*(?::(?:warn|error|crit|emerg)\]|exit signal).*", debian.log)
    assert not [line for line in complaints if "AH10187" not in line], "mod_proxy_balancer misses a Referer, no more"


def test_the_tarball_has_the_sources_and_nothing_that_was_built(package):
    with tarfile.open(next(package.parent.glob("*.orig.tar.gz"))) as tarball:
        names = {member.name.partition("/")[2] for member in tarball if member.isfile()}
    assert {"configure", "LICENSE", "NOTICE", "build/test", "docs/migrating.md", "htdocs/vendor/uPlot.LICENSE"} <= names
    assert not [name for name in names if re.search(r"^(out|node_modules|\.git)/|\.(o|so|pyc)$|^Makefile$", name)]


def test_installing_the_package_changes_nothing_in_a_running_server(stock_site, package):
    def observed():
        return stock_site.pid, stock_site.log, sorted(stock_site.path("/etc/apache2/mods-enabled").iterdir())

    wait_for(lambda: "Command line" in stock_site.log)
    before = observed()
    stock_site.install(package)
    assert observed() == before and not has_api(stock_site)
    assert stock_site.path("/usr/include/apache2/ballast_lbmethod.h").exists()
    scripts = subprocess.check_output(["dpkg-deb", "--info", package, "postinst"], text=True)
    assert not re.search("apache2_invoke|a2enmod|invoke-rc", scripts)


def test_a_site_moves_to_the_package_and_back_without_a_failed_request(stock_site, package):
    stock_site.install(package)
    move_there_and_back(stock_site)


def test_a_site_moves_to_a_build_from_source_and_back(stock_site, directory):
    unversioned = [line.strip("/") for line in (ROOT / ".gitignore").read_text().split()]
    source = shutil.copytree(ROOT, directory / "source", ignore=shutil.ignore_patterns(".git", *unversioned))
    steps = FROM_SOURCE.replace("./configure", "./configure CFLAGS=-O0")
    if not stock_site.real:
        steps = steps.replace("make install", f"make install DESTDIR={stock_site.root} bindir=/usr/bin")
    stock_site.environment["PATH"] += ":/usr/local/bin"
    stock_site.run(steps, cwd=source)
    stock_site.move_paths()
    move_there_and_back(stock_site)

    stock_site.run(re.search("make install[^&]*", steps)[0].replace("install", "uninstall"), cwd=source)
    assert not stock_site.path(f"{made('moduledir')}/mod_ballast.so").exists()


def test_no_manager_is_exposed_unless_the_operator_has_one(debian, package):
    debian.install(package)
    debian.run("a2enmod -q proxy_ballast")
    debian.start()
    assert "ballast_module" in debian.run("apache2ctl -M")
    assert [debian.get(f"/balancer-manager{path}").status for path in ("", "/metrics")] == [404, 404]


def test_an_edit_survives_a_reboot(stock_site, package):
    stock_site.install(package)
    stock_site.run("sed -i 's/^#BalancerPersist/BalancerPersist/' /etc/apache2/mods-available/proxy_ballast.conf")
    reload_by(stock_site, SWAP)
    stock_site.run(f"ballastctl --url http://{HOST}:{stock_site.port}/ops drain app a")
    stock_site.halt()
    stock_site.run("rm -r /var/run/apache2 /var/lock/apache2")
    stock_site.start()
    assert {stock_site.get("/app/").member for _ in range(6)} == {"b"}
    assert stock_site.path("/var/lib/apache2/ballast").stat().st_mode & 0o777 == 0o700


def test_heartbeat_is_enabled_without_bringing_the_old_module_back(debian, package):
    debian.install(package)
    debian.run("a2enmod -q proxy_ballast_heartbeat")
    loaded = debian.run("apache2ctl -M").split()
    assert "lbmethod_heartbeat_module" in loaded and "proxy_balancer_module" not in loaded


def test_enabling_both_modules_is_refused_in_either_order(stock_site, package):
    stock_site.install(package)
    assert "proxy_balancer is enabled" in stock_site.run("a2enmod proxy_ballast", check=False)
    reload_by(stock_site, SWAP)
    assert "a2dismod" in stock_site.run("a2enmod lbmethod_bytraffic; apache2ctl configtest", check=False)


def test_the_swap_does_nothing_if_the_installation_has_failed(stock_site):
    stock_site.run(SWAP, check=False)
    assert "proxy_balancer_module" in stock_site.run("apache2ctl -M")


def test_the_package_is_not_removed_while_it_is_enabled(stock_site, package):
    stock_site.install(package)
    reload_by(stock_site, SWAP)
    assert "First go back" in stock_site.try_to_remove(package)
    assert "ballast_module" in stock_site.run("apache2ctl -M")
    reload_by(stock_site, BACK)
    assert "First go back" not in stock_site.try_to_remove(package)
    assert stock_site.get("/app/").status == 200


def test_the_operators_own_state_directory_wins(stock_site, package, directory):
    stock_site.install(package)
    with stock_site.path(MANAGER).open("a") as conf:
        conf.write(f"BalancerPersist On\nBallastStateDir {directory}/mine\n")
    reload_by(stock_site, SWAP)
    assert (directory / "mine/state.xml").exists()


def test_links_in_the_installed_manual_lead_somewhere(debian, package):
    debian.install(package)
    pages = list(debian.path("/usr/share/doc/libapache2-mod-ballast").rglob("*.md"))
    links = [page.parent / link for page in pages for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and not [link for link in links if not link.exists() and not link.is_symlink()]
