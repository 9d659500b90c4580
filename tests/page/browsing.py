"""What a user does on the page, and what they can see of it."""

from urllib.parse import urlencode

import numpy as np
import pytest

expect = pytest.importorskip("playwright.sync_api").expect

_UNCOVERED = """node => {
    const { left, right, top, bottom } = node.getBoundingClientRect();
    const inside = left >= 0 && top >= 0 && right <= innerWidth && bottom <= innerHeight;
    return inside && node.contains(document.elementFromPoint((left + right) / 2, (top + bottom) / 2));
}"""
_OPACITY = """node => {
    let product = 1;
    for (; node; node = node.parentElement) product *= getComputedStyle(node).opacity;
    return product;
}"""


def in_view(element):
    """Whether all of it is on the screen, with nothing over its middle."""
    return element.evaluate(_UNCOVERED)


def strength(element):
    return element.evaluate(_OPACITY)


def type_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Connect").click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def field(page, label):
    return page.locator("#plan").get_by_label(label, exact=True)


def _await(page, condition):
    """This looks at every frame, where `expect` soon looks only once a second."""
    page.wait_for_function(f"() => {condition}")


def settle(page):
    """Wait until no plan is on its way."""
    _await(page, "document.querySelector('#plan .figures[aria-busy=false]')")


def choose(page, model):
    """Open another world model, and wait for both of its panels."""
    with page.expect_response(f"**/diagnose?{urlencode({'model': model})}"):
        page.locator("#world .heading button", has=page.get_by_text(model, exact=True)).click()
    _await(page, "!document.querySelector('#world [aria-busy=true]')")


def replan(page):
    """The request that the button sends, and its reply, once they are shown."""
    page.evaluate("document.activeElement.blur()")
    settle(page)
    with page.expect_response("**/plan") as sent:
        page.get_by_role("button", name="Plan", exact=True).dispatch_event("click")
    settle(page)
    assert "x-rhoplan-trial" in sent.value.request.headers
    return sent.value.request.post_data_json, sent.value.json()


def constraints(page):
    """The margin and the room of each, as they are shown."""
    rows = (row.locator("td").all_text_contents() for row in page.locator("[data-group=Margins] tbody tr").all())
    return {name: (margin, room) for name, margin, room, _ in rows}


def shown(page, group):
    box = page.locator(f"[data-group='{group}']")
    return dict(zip(box.locator("dt").all_text_contents(), box.locator("dd").all_text_contents(), strict=True))


def middle(element):
    box = element.evaluate("node => node.getBoundingClientRect().toJSON()")
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def to_pixels(page):
    """From metres, by where the drone and its goal are drawn, so it holds only while the two differ in x."""
    now, goal = (
        np.array([float(field(page, f"{axis} {kind}").input_value()) for axis in "xz"]) for kind in ("now", "goal")
    )
    drone = page.locator(".drone").evaluate("node => (({ e, f }) => [e, f])(node.getScreenCTM())")
    scale = (middle(page.locator(".goal circle").first)[0] - drone[0]) / (goal[0] - now[0])
    return lambda *place: drone + scale * (place - now) * [1, -1]
