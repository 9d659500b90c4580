"""A real server with a key, and a real browser."""

import shutil
from dataclasses import dataclass, field
from subprocess import Popen
from urllib.parse import urlencode

import pytest

from page.models import FLOW, MARKUP, write_models
from page.screens import LAPTOP
from rhoplan.server.child import child_server
from rhoplan_client import Client

KEY = "open-sesame"

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
    "--no-proxy-server",
]


@dataclass
class Site:
    url: str
    client: Client
    process: Popen
    key: str = KEY
    markup: str = MARKUP
    world: str = MARKUP
    flow: str = FLOW
    # What the browser did that it should not have.
    faults: list[str] = field(default_factory=list)


@pytest.fixture(scope="package")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("Chromium is not on PATH")
    with playwright.sync_playwright() as driver:
        playwright.expect.set_options(timeout=30_000)
        yield driver.chromium.launch(executable_path=path, args=_FLAGS)


@pytest.fixture(scope="package")
def site(browser, tmp_path_factory):
    models = tmp_path_factory.mktemp("models")
    write_models(models, tmp_path_factory.mktemp("graphs"))
    options = ["--no-zoo", "--default-model", "uncalibrated", "--workers", "1", "--max-queue", "3"]
    with (
        child_server(models, options, {"RHOPLAN_API_KEY": KEY}) as server,
        Client(server.url, api_key=KEY) as client,
    ):
        yield Site(server.url, client, server.process)


@pytest.fixture(scope="package")
def open_page(browser, site):
    def watch(holds, fault):
        if not holds:
            site.faults.append(fault)

    def opened(path="/", url=site.url, key=KEY, **options):
        """Nothing off this machine can be reached. With `key`, the page's form is filled in."""
        page = browser.new_page(**{"viewport": LAPTOP, **options})
        page.on("pageerror", lambda error: site.faults.append(str(error)))
        page.on("dialog", lambda dialog: (site.faults.append("a script ran"), dialog.dismiss()))
        page.on("console", lambda message: watch("Content Security Policy" not in message.text, message.text))
        page.on("request", lambda request: watch(request.url.startswith(f"{url}/"), f"fetched {request.url}"))
        page.goto(url + path)
        if key:
            page.get_by_label("API key").fill(key)
            page.get_by_role("button", name="Connect").click()
        return page

    return opened


@pytest.fixture(scope="package")
def page(open_page, site):
    """With every panel drawn, which takes seconds. A file that needs less has a `page` of its own."""
    opened = open_page("/#" + urlencode({"world": site.world}))
    opened.locator("#flow canvas").last.wait_for()
    return opened


@pytest.fixture(scope="module")
def open_model(open_page):
    pages = []

    def opened(name, **options):
        """With no flow network open, since its maps take the server seconds."""
        page = open_page("/#" + urlencode({"world": name, "flow": "none"}), **options)
        pages.append(page)
        page.wait_for_function("() => document.querySelector('.path')")
        return page

    yield opened
    for page in pages:
        page.close()


@pytest.fixture(autouse=True)
def nothing_goes_wrong_in_the_browser(site):
    yield
    faults, site.faults[:] = list(site.faults), []
    assert not faults
