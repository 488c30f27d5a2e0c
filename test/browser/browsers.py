"""Headless Chromium and Firefox, and the dashboard as a user meets it."""
import os
import shutil

from selenium import webdriver
from selenium.common import exceptions
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.firefox.service import Service as FirefoxService

from rig.httpd import MANAGER, ROOT
from rig.net import wait_for

DESKTOP = (1440, 900)
PHONE = (375, 740)
PATIENCE = 40

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # No name resolves, so nothing can leave loopback.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
]

# The page changes each second, so an element can go, or be covered, between finding it and using it.
PASSING = (
    exceptions.StaleElementReferenceException,
    exceptions.ElementClickInterceptedException,
    exceptions.ElementNotInteractableException,
)

VISIBLE = "[...document.querySelectorAll(arguments[0])].filter(element => element.checkVisibility())"
WORDS = "each.innerText.replace(/\\s+/g, ' ').trim()"


def program(name):
    path = shutil.which(name) or shutil.which(name, path=ROOT / "out/tools/gecko/bin")
    assert path, f"{name} is not installed; build/test installs it"
    return path


def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium")
    options.accept_insecure_certs = True
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    driver = webdriver.Chrome(service=Service(program("chromedriver")), options=options)
    driver.set_script_timeout(2 * PATIENCE)
    return driver


def start_firefox(log):
    options = webdriver.FirefoxOptions()
    options.binary_location = program("firefox-esr")
    options.add_argument("-headless")
    # No name resolves, so nothing can leave loopback.
    options.set_preference("network.dns.disabled", True)
    options.set_preference("network.proxy.type", 0)
    driver = webdriver.Firefox(service=FirefoxService(program("geckodriver"), log_path=str(log)), options=options)
    driver.set_script_timeout(2 * PATIENCE)
    driver.log = log
    return driver


def address(backend):
    """A member's name as the dashboard shows it."""
    return backend.url.removeprefix("http://")


def row(backend):
    return f'tr:has([aria-label="Select {address(backend)}"])'


def labelled(label):
    return f'[aria-label="{label}"]'


class Page:
    """Methods take CSS selectors, see only what is visible, and wait for what they need."""

    def __init__(self, driver):
        self.driver = driver
        self.run = driver.execute_script
        self.expected = []
        self.prepare()

    def prepare(self):
        self.driver.get_log("browser")
        self.resize(DESKTOP)
        self.prefer("light")
        self.allow_scripts(True)

    def resize(self, size):
        metrics = {"width": size[0], "height": size[1], "deviceScaleFactor": 1, "mobile": size == PHONE}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def allow_scripts(self, allowed):
        self.driver.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": not allowed})

    def open(self, server, route=""):
        self.visit(server.url + MANAGER + route)

    def visit(self, url):
        self.driver.get(url)
        self.find(".dashboard h1")

    # ---- Looking ----

    def until(self, condition, what):
        def attempt():
            try:
                return condition()
            except PASSING:
                return None

        try:
            return wait_for(attempt, what, PATIENCE)
        except AssertionError as error:
            raise AssertionError(f"{error}. The page says:\n{self.text('body')[:3000]}") from None

    def all(self, selector):
        return self.run(f"return {VISIBLE}", selector)

    def find(self, selector):
        return self.until(lambda: self.all(selector), selector)[0]

    def texts(self, selector):
        return self.run(f"return {VISIBLE}.map(each => {WORDS})", selector) or []

    def text(self, selector):
        return " ".join(self.texts(selector))

    def value(self, selector):
        return self.find(selector).get_property("value")

    def sees(self, selector, *words):
        self.until(lambda: any(all(word in text for word in words) for text in self.texts(selector)), repr(words))

    def lists(self, selector, texts):
        """Spaces are ignored, since Firefox gives one where a line may break."""

        def bare(texts):
            return [text.replace(" ", "") for text in texts]

        self.until(lambda: bare(self.texts(selector)) == bare(texts), f"{selector} to be {texts}")

    def loses(self, selector):
        self.until(lambda: not self.all(selector), f"{selector} to go")

    def has_focus(self, selector):
        return self.run("return document.activeElement.matches(arguments[0])", selector)

    # ---- Acting ----

    def click(self, selector, text=None):
        def attempt():
            found = self.run(
                f"const found = {VISIBLE}.find(each => {WORDS}.startsWith(arguments[1]));"
                "found?.scrollIntoView({block: 'center'}); return found",
                selector,
                text or "",
            )
            return found and (found.click() or True)

        self.until(attempt, f"{selector} {text or ''} to take a click")

    def type(self, selector, *keys):
        """Replaces what the control holds."""
        control = self.find(selector)
        control.send_keys(Keys.CONTROL, "a")
        control.send_keys(Keys.BACKSPACE, *keys)

    def press(self, *keys):
        webdriver.ActionChains(self.driver).send_keys(*keys).perform()

    def tab_to(self, selector):
        for _ in range(100):
            self.press(Keys.TAB)
            if self.has_focus(selector):
                return
        raise AssertionError(f"Tab never reaches {selector}")

    # ---- Judging ----

    def expect_console(self, *fragments):
        """Chromium itself logs each refused or failed request. Any other error or warning fails the test."""
        self.expected += fragments

    def surprises(self):
        entries = self.driver.get_log("browser")
        loud = [entry["message"] for entry in entries if entry["level"] in ("SEVERE", "WARNING")]
        return [message for message in loud if not any(fragment in message for fragment in self.expected)]

    def audit(self):
        """Fails on any serious or critical finding of axe-core."""
        if not self.run("return 'axe' in window"):
            self.run((ROOT / "node_modules/axe-core/axe.min.js").read_text())
        found = self.driver.execute_async_script(
            """
            const [done] = arguments;
            scrollTo(0, 0);
            axe.run({preload: false, resultTypes: ["violations"]}).then(({violations}) => done(violations
                .filter(({impact}) => impact === "serious" || impact === "critical")
                .flatMap(({id, nodes}) => nodes.map(node => `${id}: ${node.html} ${node.failureSummary}`))),
                error => done([String(error)]));
            """
        )
        assert not found, "\n".join(found)


class FirefoxPage(Page):
    """Firefox has no emulation here, and tells of a script's errors only in its driver's log."""

    def resize(self, size):
        self.driver.set_window_size(*size)

    def prepare(self):
        self.resize(DESKTOP)
        self.read = len(self.driver.log.read_text())

    def surprises(self):
        lines = self.driver.log.read_text()[self.read :].splitlines()
        return [line for line in lines if line.startswith("JavaScript error: http")]
