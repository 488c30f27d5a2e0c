"""One Chromium for all the tests that a process runs, with a fresh tab for each."""
import pytest
from chromium import Page, start_chromium

from rig.httpd import balancer


@pytest.fixture(scope="session")
def browser():
    driver = start_chromium()
    yield driver
    driver.quit()


@pytest.fixture
def page(browser, configured):
    """Asks for `configured` so that the tab closes before the servers stop."""
    home = browser.current_window_handle
    browser.switch_to.new_window("tab")
    browser.get_log("browser")
    tab = Page(browser)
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
