"""What a newcomer sees of the zoo, on a laptop and on a phone."""

import re

import numpy as np
import pytest

from page.browsing import choose, constraints, expect, field, in_view, middle, press, replan, settle, to_pixels
from page.screens import LAPTOP, PHONE
from rhoplan_client import Client


@pytest.fixture(scope="module")
def page(open_model, server):
    return open_model("", url=server.url, key=None)


def test_the_first_plan_steers_and_is_in_view(page, server):
    expect(page.locator("#world [aria-pressed=true]")).to_have_text(re.compile("^drone"))
    request, _ = replan(page)
    pixels, arena = to_pixels(page), page.locator(".arena").bounding_box()
    with Client(server.url) as client:
        plans = [client.plan(**request, seed=seed) for seed in range(40)]
    assert all(plan.feasible and np.ptp(plan.actions, axis=0).min() > 0.01 for plan in plans)
    drawn = np.array([pixels(*row[:2]) for plan in plans for row in plan.predicted_observations])
    assert (np.abs(drawn - middle(page.locator(".arena"))) < [arena["width"] / 2, arena["height"] / 2]).all()


def test_a_replys_room_is_drawn_beside_each_constraint(page):
    field(page, "Constraints").fill("mast: hypot(x - mx, z - mz) >= radius\nspeed: abs(vx) <= 1\ngas: throttle < 2")
    reply = replan(page)[1]
    room, margins = reply["room"], reply["margins"]
    assert room["mast"] > 0 and room["speed"] > 0
    assert {name: float(shown) for name, (_, shown) in constraints(page).items()} == pytest.approx(room, rel=0.01)
    margin_bar, room_bar = (
        page.locator(".bars").nth(1).locator("i").evaluate_all("bars => bars.map(bar => parseFloat(bar.style.width))")
    )
    assert room_bar / margin_bar == pytest.approx(room["speed"] / margins["speed"], rel=0.01)
    edge, outline = (
        page.locator(f".region .{kind}").evaluate("path => path.getBBox().width") for kind in ("edge", "room")
    )
    assert 0.6 * (outline / edge - 1) == pytest.approx(room["mast"], rel=0.1, abs=0.002)
    press(page, "Reset")


@pytest.mark.parametrize("screen", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_the_action_or_the_error_and_its_field_are_in_view(page, screen):
    page.set_viewport_size(screen)
    if not page.locator(".arena").count():
        choose(page, "drone")
    page.evaluate("scrollTo(0, 0)")
    settle(page)
    action = page.locator("[data-group='Action to take now'] dd").first
    assert in_view(action)
    choose(page, "walker-walk")  # Its form is long, and its table scrolls.
    for label, text in (("velocity[8] now", ""), ("Constraints", "speed < 1")):
        before = field(page, label).input_value()
        field(page, label).fill(text)
        field(page, "orientations[0] now").focus()
        settle(page)
        press(page, "Plan")
        settle(page)
        assert in_view(page.locator("#plan .problem")) and in_view(field(page, label))
        field(page, label).fill(before)
        replan(page)
        assert in_view(action)
