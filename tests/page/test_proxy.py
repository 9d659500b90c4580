"""The page and the API's viewer under a proxy's path prefix. Any request outside it is a fault."""

import shlex

import pytest

from page.browsing import expect, in_view, type_key
from page.proxy import proxy


@pytest.fixture(scope="module")
def front(server):
    with proxy(server.url) as running:
        yield running


@pytest.fixture(scope="module")
def page(open_model, front):
    with open_model("cartpole-swingup", url=front.url, key=None) as opened:
        yield opened


def test_everything_loads_and_the_copied_request_has_the_prefix(page, front):
    expect(page.locator("#world .chart svg")).to_have_count(2)
    expect(page.locator("#by-model")).to_contain_text("cartpole-swingup")
    assert shlex.split(page.get_by_label("The request").text_content())[1] == f"{front.url}/plan"
    assert page.get_by_role("link", name="API").evaluate("link => link.href") == f"{front.url}/docs"


def test_a_server_that_comes_back_with_a_new_key_asks_in_view_and_polling_goes_on(page, front, site, server):
    page.locator("#by-model").scroll_into_view_if_needed()
    front.upstream = site.url
    expect(page.locator("#status")).to_have_text("locked")
    assert in_view(page.get_by_label("API key")) and page.evaluate("scrollY") > 500

    front.upstream = server.url
    expect(page.locator("#status")).to_contain_text("models")
    expect(page.get_by_label("API key")).to_be_hidden()

    front.upstream = site.url
    type_key(page, site.key)
    expect(page.locator("#status")).to_have_text(f"{len(site.client.models())} models")


@pytest.mark.parametrize("keyed", [False, True])
def test_the_api_viewer_sends_a_plan_with_no_internet(page, front, site, server, keyed):
    front.upstream = site.url if keyed else server.url
    page.evaluate("sessionStorage.clear()")  # Or the viewer would take the key that the page was given.
    page.goto(f"{front.url}/docs")
    if keyed:
        page.get_by_role("button", name="Authorize").click()
        page.locator(".modal-ux input").fill(site.key)
        page.get_by_label("Apply credentials").click()
        page.get_by_role("button", name="Close", exact=True).last.click()
    page.locator(".opblock-summary-path[data-path='/plan']").click()
    page.get_by_role("button", name="Try it out").click()
    if keyed:
        page.locator(".body-param__text").fill('{"observation": [0, -1, 0, 0, 0]}')
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"action"')
