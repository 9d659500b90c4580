"""The page's planning panel, in headless Chromium."""

import json
import math
import os
import shlex
import subprocess
import sys
from urllib.parse import urlencode

import pytest

expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def page(open_page):
    page = open_page(viewport={"width": 1280, "height": 1000})
    expect(page.locator("#flow canvas")).to_have_count(2)
    yield page
    page.close()


def replan(page):
    """The request that the button sends, and its reply, once they are shown."""
    expect(page.locator("#plan .figures")).to_have_attribute("aria-busy", "false")
    with page.expect_response("**/plan") as sent:
        page.get_by_role("button", name="Plan", exact=True).dispatch_event("click")
    expect(page.locator("#plan .figures")).to_have_attribute("aria-busy", "false")
    assert "x-rhoplan-trial" in sent.value.request.headers
    return sent.value.request.post_data_json, sent.value.json()


def shown(page, group):
    box = page.locator(f"[data-group='{group}']")
    return dict(zip(box.locator("dt").all_text_contents(), box.locator("dd").all_text_contents(), strict=True))


def drag(page, name, right_m, up_m):
    metre = page.locator(".arena").bounding_box()["width"] / 7.2
    box = page.locator(f".{name} circle").first.bounding_box()
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] / 2
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + right_m * metre, y - up_m * metre, steps=3)
    page.mouse.up()


def test_an_imported_drone_flies_round_a_dragged_mast_to_a_dragged_goal(page):
    expect(page.locator("#world .heading [aria-pressed=true]")).to_have_text("mass")
    expect(page.locator("#world .panel")).to_contain_text("This model has one depth.")
    assert page.locator("#preset option").all_inner_texts() == ["auto", "full", "paper"]
    drag(page, "goal", -0.7, -0.4)
    drag(page, "mast", 0.6, 0)
    page.get_by_label("Move the goal").press("ArrowUp")
    # Dragging has set it off. From the start again, the flight does not depend on how quick the drags were.
    page.get_by_role("button", name="Pause").click()
    page.get_by_role("button", name="Restart").click()
    expect(page.locator("#plan .figures")).to_have_attribute("aria-busy", "false")
    expect(page.get_by_label("x now", exact=True)).to_have_value("-2.2")
    sent = []
    page.on("request", record := lambda request: request.url.endswith("/plan") and sent.append(request.post_data_json))
    page.get_by_role("button", name="Fly").click()
    arrived = "([x, z]) => Math.hypot(x.value - 1.5, z.value - 1.9) < 0.1"
    page.wait_for_function(
        arrived, arg=[page.get_by_label(f"{name} now", exact=True).element_handle() for name in "xz"]
    )
    page.get_by_role("button", name="Pause").click()
    page.remove_listener("request", record)

    assert sent[-1]["goal"] == pytest.approx({"x": 1.5, "z": 1.9}, abs=0.02)
    mast = sent[-1]["parameters"]
    assert (mast["mx"], mast["mz"]) == pytest.approx((0, 1.8), abs=0.02)
    places = [(each["observation"]["x"], each["observation"]["z"]) for each in sent]
    beside = [place for place in places if abs(place[0]) < 0.6]
    assert beside and min(math.dist(place, (mast["mx"], mast["mz"])) for place in beside) > 0.59


def test_a_typed_task_is_sent_and_its_reply_is_shown(page, site):
    page.evaluate("hash => location.hash = hash", urlencode({"world": site.world}))
    page.get_by_label("position[0] now").fill("0.25")
    page.get_by_label("velocity[1] goal").fill("-1")
    page.get_by_label("Costs").fill("<img src=x>: k * action[0]**2\n\n")
    page.get_by_label("Constraints").fill("it's near: abs(position[0]) <= end\naction[0] > 2")
    page.get_by_label("Parameters").fill("k = 0.5\nend: [1, 0.9]")
    page.get_by_label("Decisions ahead").fill("4")
    request, reply = replan(page)
    assert (request["observation"]["position"][0], request["goal"]) == (0.25, {"velocity": [None, -1]})
    assert request["constraints"] == {"it's near": "abs(position[0]) <= end", "action[0] > 2": "action[0] > 2"}
    assert (request["parameters"], request["horizon"]) == ({"k": 0.5, "end": [1, 0.9]}, 4)

    margins = {name: float(text) for name, text in shown(page, "Margins").items()}
    assert margins == pytest.approx(reply["margins"], rel=0.01)
    assert float(shown(page, "Costs")["<img src=x>"]) == pytest.approx(reply["costs"]["<img src=x>"], rel=0.01)
    assert shown(page, "Compute")["Blocks"].startswith(f"{reply['compute']['blocks']:,}")
    expect(page.locator("#plan .cautions")).to_contain_text("No plan was found that keeps action[0] > 2.")
    first = page.locator(".path").first
    assert first.locator("b").inner_text() == "velocity[1]"
    assert len(first.locator("polyline").get_attribute("points").split()) == 5


def test_the_copied_requests_are_the_one_that_was_sent(page, site):
    request, _ = replan(page)
    page.get_by_role("button", name="Copy as curl").click()
    curl = page.get_by_label("The request").text_content()
    assert json.loads(shlex.split(curl)[-1]) == request
    assert site.key not in curl and "$RHOPLAN_API_KEY" in curl
    page.get_by_role("button", name="Copy as Python").click()
    script = page.get_by_label("The request").text_content() + "\nprint(sorted(plan.margins))"
    env = {**os.environ, "RHOPLAN_API_KEY": site.key}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert done.stdout.endswith(f"{sorted(request['constraints'])}\n"), done.stderr


@pytest.mark.parametrize(
    ("field", "text", "cause"),
    [
        ("Costs", "speed**2", "there is no name 'speed'"),
        ("Costs", "a: 1\na: 2", "Two costs are named “a”"),
        ("Parameters", "k = 0,5", "should be like"),
        ("position[0] now", "", "position[0] now needs a number"),
    ],
)
def test_a_mistake_is_named_and_takes_the_old_plan_away(page, field, text, cause):
    before = page.get_by_label(field).input_value()
    page.get_by_label(field).fill(text)
    page.get_by_role("button", name="Plan", exact=True).click()
    expect(page.locator("#plan .trouble")).to_contain_text(cause)
    expect(page.locator(".path")).to_have_count(0)
    page.get_by_label(field).fill(before)
    page.get_by_role("button", name="Plan", exact=True).click()
    expect(page.locator(".path")).to_have_count(6)
    expect(page.locator("#plan .trouble")).to_be_empty()
