"""The panel of a flow network."""

import pytest

from page.browsing import expect

COLOURS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""


def cells(page, selector):
    return page.locator(selector).locator("td").all_inner_texts()


def test_the_dial_redraws_the_maps_at_a_new_cost(page):
    def forces():
        return float(cells(page, "#flow tbody tr:first-child")[1])

    def effort():
        return page.get_by_label("Effort map").evaluate("canvas => canvas.toDataURL()")

    before, picture = forces(), effort()
    page.locator("#tolerance").fill("1")
    expect(page.locator("#flow .headline")).to_have_text("tol 1")
    expect(page.locator("#flow .columns")).to_have_attribute("aria-busy", "false")
    assert forces() < before / 2
    assert effort() != picture
    assert float(cells(page, "#flow tbody tr:nth-child(2)")[1]) == pytest.approx(forces(), abs=0.55)


def test_a_click_on_the_chosen_plane_traces_that_input(page, site):
    page.get_by_label("Across").select_option("x")
    page.get_by_label("Up", exact=True).select_option("y")
    expect(page.locator("#flow .columns")).to_have_attribute("aria-busy", "false")
    assert page.get_by_label("Decision map").evaluate(COLOURS) > 2
    side = page.get_by_label("Decision map").bounding_box()["width"]
    # The top of the upper moon is at (0, 1), and the bottom of the lower one at (1, -0.5).
    for right, down, label in ((0.36, 0.11, site.markup), (0.66, 0.93, "plain")):
        page.get_by_label("Decision map").click(position={"x": right * side, "y": down * side})
        expect(page.locator("#flow .columns")).to_have_attribute("aria-busy", "false")
        expect(page.locator("#flow figure").last).to_contain_text(f"Label {label} after")


def test_the_arrow_keys_move_the_ring(page):
    def place():
        expect(page.locator("#flow .columns")).to_have_attribute("aria-busy", "false")
        return page.locator(".probe").first.evaluate("ring => [ring.style.left, ring.style.top].map(parseFloat)")

    left, top = place()
    page.get_by_label("Effort map").focus()
    for key in ("ArrowLeft", "ArrowUp", "ArrowUp"):
        page.keyboard.press(key)
        moved = place()  # Each redraws the map, which must keep the focus.
    assert moved == pytest.approx([left - 4, top - 8])
