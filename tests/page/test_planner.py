"""The planning panel: its form, its answer, and the request to copy."""

import json
import os
import shlex
import subprocess
import sys
from typing import get_args

import pytest

from page.browsing import choose, constraints, expect, field, press, replan, shown
from rhoplan.engine.plan_messages import WarningCode


@pytest.fixture(scope="module")
def page(open_model, site):
    return open_model(site.world)


def test_a_typed_task_is_sent_and_its_reply_is_shown(page):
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

    margins = {name: float(margin) for name, (margin, _) in constraints(page).items()}
    assert margins == pytest.approx(reply["margins"], rel=0.01)
    assert float(shown(page, "Costs")["<img src=x>"]) == pytest.approx(reply["costs"]["<img src=x>"], rel=0.01)
    assert shown(page, "Compute")["Blocks"].startswith(f"{reply['compute']['blocks']:,}")
    expect(page.locator("#plan .cautions")).to_contain_text("No plan was found that keeps “action[0] > 2”.")
    first = page.locator(".path").first
    assert first.locator("b").inner_text() == "velocity[1]"
    assert first.locator(".ct-line").get_attribute("d").count("L") == 4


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


def test_a_replys_warnings_are_shown_with_their_names(page):
    field(page, "position[0] now").fill("70")
    warnings = replan(page)[1]["warnings"]
    assert {"unfamiliar", "broken"} <= set(warnings)
    for code, names in warnings.items():
        said = page.locator("#plan .cautions .warning", has_text=code).all_inner_texts()
        assert len(said) == 1 and all(name in said[0] for name in names)
    field(page, "position[0] now").fill("0.25")
    assert page.evaluate("async () => Object.keys((await import('./page/words.js')).WARNINGS)") == [
        *get_args(WarningCode)
    ]


def test_a_typed_task_outlives_a_change_of_model_and_back_until_it_is_reset(page, site):
    typed, _ = replan(page)
    choose(page, "useless")
    assert "constraints" not in replan(page)[0]
    choose(page, site.world)
    assert replan(page)[0] == typed

    field(page, "Costs").fill("half: k * act")
    page.goto(f"{site.url}/healthz")
    page.go_back()
    expect(field(page, "Costs")).to_have_value("half: k * act")
    expect(field(page, "velocity[1] goal")).to_have_value("-1")

    press(page, "Reset")
    page.reload()
    assert set(replan(page)[0]) == {"model", "observation", "preset", "predict"}


@pytest.mark.parametrize(
    ("label", "text", "cause"),
    [
        ("Costs", "speed**2", "there is no name 'speed'"),
        ("Costs", "a: 1\na: 2", "Two costs are named “a”"),
        ("Parameters", "k = 0,5", "should be like"),
        ("Parameters", "k = 1, , 2", "should be like"),
        ("Parameters", "k = 1\nk: 2", "Two parameters are named “k”"),
        ("position[0] now", "", "position[0] now needs a number"),
        ("position[0] now", "1,5", "needs a number like 1.5, and has “1,5”"),
        ("velocity[1] goal", "1e39", "beyond float32's range"),
        ("Decisions ahead", "2.5", "horizon"),
        ("Decisions ahead", "500", "the limit is 200"),
    ],
    ids=str,
)
def test_a_mistake_is_named_and_marked_and_takes_the_old_plan_away(page, label, text, cause):
    before = field(page, label).input_value()
    try:
        field(page, label).clear()
        field(page, label).press_sequentially(text)
        press(page, "Plan")
        expect(page.locator("#plan .trouble")).to_contain_text(cause)
        expect(page.locator(".path, [data-group]")).to_have_count(0)
        expect(page.locator("#plan [aria-invalid=true]")).to_have_count(1)
        expect(field(page, label)).to_have_attribute("aria-invalid", "true")
    finally:
        field(page, label).fill(before)
    replan(page)
    expect(page.locator(".path")).to_have_count(6)
    expect(page.locator("#plan .trouble *, #plan [aria-invalid=true]")).to_have_count(0)


def test_a_form_that_cannot_be_read_has_no_request_to_copy(page):
    field(page, "Parameters").fill("k")
    page.get_by_role("button", name="Copy as curl").click(force=True)
    try:
        expect(page.locator("#plan .trouble")).to_contain_text("should be like")
        assert "Copied" not in page.locator(".snippets").inner_text()
        assert "observation" not in page.get_by_label("The request").inner_text()
        expect(page.get_by_role("button", name="Copy as Python")).to_be_disabled()
    finally:
        field(page, "Parameters").clear()


def test_decisions_ahead_is_what_the_preset_and_the_task_come_to(page):
    horizons = []
    for preset, goal in (("full", ""), ("paper", ""), ("policy", ""), ("full", "0")):
        field(page, "Preset").select_option(preset)
        field(page, "position[0] goal").fill(goal)
        horizons.append(len(replan(page)[1]["actions"]))
        assert field(page, "Decisions ahead").get_attribute("placeholder") == str(horizons[-1])
    assert len(set(horizons)) == 4


def test_a_model_with_a_quaternion_starts_with_a_plan_and_takes_a_goal_in_its_angles(page):
    choose(page, "rigid")
    request, reply = replan(page)
    assert (request["goal"], "action" in reply) == ({"h": 0}, True)
    field(page, "yaw goal").fill("0.5")
    request, reply = replan(page)
    assert (request["goal"], "action" in reply) == ({"h": 0, "yaw": 0.5}, True)
