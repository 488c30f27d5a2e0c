"""One browser of each kind for all the tests that a process runs, with a fresh tab for each."""
import pytest
from browsers import FirefoxPage, Page, start_chromium, start_firefox

from rig.httpd import balancer


def pytest_generate_tests(metafunc):
    """Firefox's runs are one group, so that only one process starts it."""
    if metafunc.definition.get_closest_marker("firefox_too"):
        firefox = pytest.param("firefox", marks=pytest.mark.xdist_group("firefox"))
        metafunc.parametrize("browser", ["chromium", firefox], indirect=True)


@pytest.fixture(scope="session")
def chromium():
    driver = start_chromium()
    yield driver
    driver.quit()


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    driver = start_firefox(tmp_path_factory.mktemp("firefox") / "driver.log")
    yield driver
    driver.quit()


@pytest.fixture
def browser(request):
    return request.getfixturevalue(getattr(request, "param", "chromium"))


@pytest.fixture
def page(browser, configured):
    """Asks for `configured` so that the tab closes before the servers stop."""
    home = browser.current_window_handle
    browser.switch_to.new_window("tab")
    tab = (FirefoxPage if browser.name == "firefox" else Page)(browser)
    yield tab
    surprises = tab.surprises()
    browser.close()
    browser.switch_to.window(home)
    assert not surprises, "unexpected messages in the console:\n" + "\n".join(surprises[:10])


@pytest.fixture
def members(backends):
    return backends("abc")


@pytest.fixture
def server(httpd, members):
    return httpd(balancer(members, "stickysession=ROUTE"))


@pytest.fixture
def app(page, server):
    """The page, showing balancer://app."""
    page.open(server, "#balancer=app")
    return page
