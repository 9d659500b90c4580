"""Flying a drone on the page: what is drawn, and what may be done meanwhile."""

import math
import re
from contextlib import contextmanager

import numpy as np
import pytest

from page.browsing import choose, expect, field, press, replan, settle, to_pixels
from rhoplan.planning.expressions import FUNCTIONS


@pytest.fixture(scope="module")
def opened(open_model):
    return open_model("mass")


@pytest.fixture
def page(opened):
    yield opened
    if opened.get_by_role("button", name="Pause").count():
        press(opened, "Pause")
    press(opened, "Reset")
    settle(opened)


@contextmanager
def plans_sent(page):
    sent = []
    page.on("request", record := lambda request: request.url.endswith("/plan") and sent.append(request.post_data_json))
    yield sent
    page.remove_listener("request", record)


def await_plans(page, count):
    for _ in range(count):
        with page.expect_response("**/plan"):
            pass


def shaded(page, *place):
    """The names of what is drawn over a place, the drone and its goal aside."""
    script = """([x, y]) => [...document.querySelectorAll(".arena .area, .arena .mast circle")]
        .filter(shape => shape.isPointInFill(new DOMPoint(x, y).matrixTransform(shape.getScreenCTM().inverse())))
        .map(shape => shape.parentNode.textContent)"""
    return page.evaluate(script, to_pixels(page)(*place).tolist())


def drag(page, start, end):
    pixels = to_pixels(page)
    page.mouse.move(*pixels(*start))
    page.mouse.down()
    page.mouse.move(*pixels(*end), steps=3)
    page.mouse.up()
    press(page, "Pause")  # Dragging sets it off.
    press(page, "Restart")
    settle(page)


def outside(page):
    """The parts of the scene that are not wholly in the arena."""
    script = """arena => [".drone", ".goal circle:last-of-type", ".predicted"].filter(name => {
        const [box, part] = [arena, arena.querySelector(name)].map(node => node.getBoundingClientRect());
        const [x, y] = [(part.left + part.right) / 2, (part.top + part.bottom) / 2];
        const { left, right, top, bottom } = name === ".drone" ? { left: x, right: x, top: y, bottom: y } : part;
        return left < box.left || right > box.right || top < box.top || bottom > box.bottom;
    })"""
    return page.locator(".arena").evaluate(script)


def test_an_imported_drone_flies_round_a_dragged_mast_to_a_dragged_goal(page):
    drag(page, (2.2, 2.2), (1.5, 1.8))
    drag(page, (-0.6, 1.8), (0, 1.8))
    page.get_by_label("Move the goal").press("ArrowUp")
    press(page, "Pause")
    press(page, "Restart")
    settle(page)
    expect(field(page, "x now")).to_have_value("-2.2")
    with plans_sent(page) as sent:
        press(page, "Fly")
        arrived = "([x, z]) => Math.hypot(x.value - 1.5, z.value - 1.9) < 0.1"
        page.wait_for_function(arrived, arg=[field(page, f"{name} now").element_handle() for name in "xz"])

    assert sent[-1]["goal"] == pytest.approx({"x": 1.5, "z": 1.9}, abs=0.03)
    mast = sent[-1]["parameters"]
    assert (mast["mx"], mast["mz"]) == pytest.approx((0, 1.8), abs=0.03)
    places = [(each["observation"]["x"], each["observation"]["z"]) for each in sent]
    beside = [place for place in places if abs(place[0]) < 0.6]
    assert beside and min(math.dist(place, (mast["mx"], mast["mz"])) for place in beside) > 0.59


def test_each_constraint_on_the_position_is_drawn_from_its_own_text(page):
    lines = [
        "mast: hypot(x - 1, z - 1) >= 0.4",
        "<b>band: 0.7 < observation[1] < 3 + 0.1 * x",
        "speed: abs(vx) <= 9",
        "end: final * x < 3",
    ]
    field(page, "Constraints").fill("\n".join(lines))
    replan(page)
    assert shaded(page, -0.6, 1.8) == []
    for angle in np.linspace(0.1, 3, 4):
        inside, beside = (1 + radius * np.array([math.cos(angle), math.sin(angle)]) for radius in (0.38, 0.42))
        assert (shaded(page, *inside), shaded(page, *beside)) == (["mast"], [])
    assert [shaded(page, x, z) for x, z in ((-2, 0.65), (-2, 2.9), (2, 2.9))] == [["<b>band"], ["<b>band"], []]
    assert page.locator(".region text").all_text_contents() == ["mast", "<b>band"]
    expect(page.locator(".flight")).to_contain_text("Not drawn: end.")


def test_a_constraint_of_any_name_is_dragged_by_the_parameters_that_place_it(page):
    field(page, "Constraints").fill("tree: (x - a)**2 + (z - b)**2 > 0.25")
    field(page, "Parameters").fill("a = 1\nb = 1")
    replan(page)
    drag(page, (1, 1), (0, 3))
    assert replan(page)[0]["parameters"] == pytest.approx({"a": 0, "b": 3}, abs=0.03)
    assert (shaded(page, 1, 1), shaded(page, 0, 3)) == ([], ["tree"])


def test_the_page_reads_an_expression_as_the_server_does(page, site):
    texts = [
        "-x**2 + 2**-z < 2**x**2 - -z",
        "(x - z - 1 - .5e1 >= x / z / 2. * 3)",
        "((x) + 1) * 0x1_0 <= 1_0 * (z) <= 1E+3",
        "min(x, z, 0.3,) + max(x, +z) * abs(x) > hypot(x, z, 2) - atan2(z, x)",
        "sqrt(z) + exp(x) * log(z) <= sin(x) * cos(z) + tanh(x) + wrap(5 * x) + pi",
        "0 < observation[0] + µ < z",
    ]
    assert set(FUNCTIONS) == set(re.findall(r"(\w+)\(", " ".join(texts)))
    constraints = {f"c{index}": text for index, text in enumerate(texts)}
    request = {"model": "mass", "constraints": constraints, "parameters": {"µ": [0.25, 9]}}
    task = {"costs": {"effort": "fx**2"}, "horizon": 1, "predict": True}
    reply = site.client.plan([-1.3, 0.7, 0, 0, 0], **request, **task).raw
    script = """async ([model, request, reply]) => {
        const { regions } = (await import("./page/regions.js")).regionsOf(model, request, reply);
        return Object.fromEntries(regions.map(({ name, slack }) => [name, slack(reply.predicted_observations[0])]));
    }"""
    model = next(each.raw for each in site.client.models() if each.name == "mass")
    assert page.evaluate(script, [model, request, reply]) == pytest.approx(reply["margins"], rel=1e-5)


def test_the_drone_and_its_goal_stay_in_view(page):
    for label, text in (("x goal", "40"), ("z now", "-25"), ("x now", "3000")):
        field(page, label).fill(text)
        replan(page)
        assert outside(page) == []
    expect(page.locator(".flight")).to_contain_text("A square is 1,000 m.")
    press(page, "Reset")
    expect(page.locator(".flight")).to_contain_text("A square is 1 m.")


def test_typing_does_not_disturb_a_flight_and_counts_once_it_is_finished(page):
    press(page, "Fly")
    with plans_sent(page) as sent:
        for label, half in (("Costs", "tilt: 0.1 * pit"), ("vx goal", "-")):
            field(page, label).press_sequentially(half)
            await_plans(page, 3)
            expect(page.locator("#plan .trouble")).to_be_empty()
            assert "vx" not in sent[-1]["goal"] and ("costs" in sent[-1]) == (label != "Costs")
            field(page, label).press_sequentially("ch**2" if label == "Costs" else "0.5")
        field(page, "vx goal").press("Enter")
        await_plans(page, 3)
    assert (sent[-1]["costs"], sent[-1]["goal"]["vx"]) == ({"tilt": "0.1 * pitch**2"}, -0.5)
    assert sent[-1]["observation"] != sent[-2]["observation"] and "warm_start" in sent[-1]


def test_a_disturbance_has_a_field_whose_forecast_is_planned_for_drawn_and_flown(page):
    choose(page, "windy")
    assert replan(page)[0]["disturbances"] == {"wind": 0}
    field(page, "wind").fill("1,5")
    press(page, "Plan")
    expect(field(page, "wind")).to_have_attribute("aria-invalid", "true")

    field(page, "wind").fill("2, -3")
    field(page, "Constraints").fill("lee: x <= 1 + wind")
    request, reply = replan(page)
    assert request["disturbances"] == {"wind": [2, -3]}
    speeds = [0, *(row[3] for row in reply["predicted_observations"])]
    assert np.diff(speeds)[:3] / 0.1 - np.array(reply["actions"])[:3, 0] == pytest.approx([2, -3, -3], abs=1e-3)
    assert (shaded(page, 2.9, 1), shaded(page, 3.1, 1)) == ([], ["lee"])
    lines = [line.get_attribute("d").count("L") for line in page.locator(".path.fixed .ct-line").all()]
    assert lines == [11, 22]  # The discrete action is drawn in steps.

    with plans_sent(page) as sent:
        press(page, "Fly")
        await_plans(page, 4)
    assert sent[-1]["history"] and sent[-1]["disturbances"] == {"wind": [2, -3]}
    expect(page.locator("#plan .trouble")).to_be_empty()
