"""What the page says of a model's check, its depth and its presets: the table, the charts and the terms."""

import re
from itertools import combinations

import pytest

from page.browsing import choose, expect, replan
from page.screens import PHONE
from rhoplan_client import Client

_BOXES = "nodes => nodes.map(node => ({ text: node.textContent, ...node.getBoundingClientRect().toJSON() }))"


@pytest.fixture(scope="module")
def page(open_model):
    return open_model("mass")


@pytest.fixture(scope="module")
def zoo(open_model, server):
    """On a phone, for each of the zoo's world models: its presets, its calibration, and what is shown."""
    page, found = open_model("drone", url=server.url, key=None, viewport=PHONE), {}
    with Client(server.url) as client:
        for model in client.models():
            if model.kind != "world_model":
                continue
            choose(page, model.name)
            chart = page.locator("#world .chart").last
            found[model.name] = {
                "presets": model.presets,
                "calibration": client.diagnose(model.name).raw["calibration"],
                "rows": rows(page),
                "texts": chart.locator("text").evaluate_all(_BOXES),
                "dots": chart.locator(".dot").evaluate_all(_BOXES),
            }
    assert len(found) >= 10
    page.close()
    return found


def rows(page):
    """Each preset's cells, by their headings."""
    lines = page.locator("#world .panel > .scroll tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )
    return {line[0]: dict(zip(lines[0], line, strict=False)) for line in lines[1:]}


def test_every_preset_of_every_zoo_model_has_a_row_with_its_return_or_a_reason(zoo):
    for name, model in zoo.items():
        assert set(model["rows"]) == set(model["presets"]), name
        calibration = model["calibration"]
        returns = {row["label"]: row["mean_return"] for row in (*calibration["rows"], *calibration["checks"])}
        for preset, row in model["rows"].items():
            if "Return" not in row:
                assert preset in ("paper", "router") and re.fullmatch(r"Not measured: \w.+\.", row["Planner"]), name
            elif label := {"full": "depth 12, 128 × 3", "policy": "prior alone"}.get(preset):
                assert float(row["Return"]) == pytest.approx(returns[label], rel=0.005), name
            else:
                assert any(float(row["Return"]) == pytest.approx(each, rel=0.005) for each in returns.values()), name


def test_the_planning_panel_does_not_contradict_the_table_on_what_was_measured(page):
    choose(page, "stubborn")
    for preset in ("router", "full"):
        page.get_by_label("Preset").select_option(preset)
        assert replan(page)[1]["settings"]["preset"] == preset
        assert "measured" not in page.locator("#plan .figures").inner_text()
    table = rows(page)
    assert table["router"]["Planner"].startswith("Not measured: nothing quicker was shown to do. So it sends every")
    assert table["auto"]["Return"] == table["full"]["Return"] == "800"
    expect(page.locator("#world .ties")).to_have_text("auto and full are the same planner.")
    choose(page, "guessed")
    assert rows(page)["router"]["Planner"].endswith("chose it as the best guess, and ran no trial of it.")


def test_no_label_of_the_chart_of_presets_overprints_another_or_a_planner(zoo):
    def overlap(a, b):
        return a["left"] < b["right"] and b["left"] < a["right"] and a["top"] < b["bottom"] and b["top"] < a["bottom"]

    for name, model in zoo.items():
        texts, dots = model["texts"], model["dots"]
        assert any("auto" in each["text"] for each in texts), name
        pairs = [*combinations(texts, 2), *((text, dot) for text in texts for dot in dots)]
        assert not [(a["text"], b["text"]) for a, b in pairs if overlap(a, b)], name


def test_the_charts_text_can_be_read_on_a_phone(zoo):
    for name, model in zoo.items():
        assert min(each["height"] for each in model["texts"]) >= 12, name
        assert all(0 <= each["left"] < each["right"] <= PHONE["width"] for each in model["texts"]), name


def test_baselines_do_not_squeeze_the_planners(page, site):
    choose(page, site.world)
    chart = page.locator("#world .chart").last
    heights = [dot["y"] for dot in chart.locator(".dot").evaluate_all(_BOXES)]
    assert max(heights) - min(heights) > 0.45 * chart.bounding_box()["height"]
    expect(page.locator("#world .legend").last).to_contain_text("policy: 50%, off the chart")


def test_a_world_model_shows_its_diagnosis(page, site):
    found = site.client.diagnose(site.world)
    expect(page.locator("#world .headline strong")).to_have_text(f"ρ {found.rho:.2f}")
    expect(page.locator("#world .badge")).to_have_text(found.regime)
    tips = [f"depth {depth}: {ratio:.2f}×" for depth, ratio in found.curve.items()]
    assert page.locator("#world .chart").first.locator(".dot title").all_text_contents() == tips


def test_the_chart_and_the_table_rank_the_presets_by_one_figure(page):
    # auto's row is its check on fresh seeds, not the trials that chose it.
    kept = {name: row.get("Kept") for name, row in rows(page).items()}
    assert kept == {"auto": "80%", "router": "90%", "full": "100%", "paper": None, "policy": "50%"}
    chart = page.locator("#world .chart").last
    assert chart.locator("text.strong").all_text_contents() == ["auto", "router", "full"]
    auto, router, full = (float(ring.get_attribute("cy")) for ring in chart.locator(".ring").all())
    assert auto - router == pytest.approx(router - full) and auto > full
    assert chart.locator(".dot").count() == 3


def test_the_terms_and_every_preset_are_explained(page, site):
    presets = next(model.presets for model in site.client.models() if model.name == site.world)
    assert {*presets, "prior", "cascade", "corrected", "routed", "tapered"} <= set(
        page.locator("#world .words dt").all_inner_texts()
    )
    assert all(text.endswith(".") for text in page.locator("#world .words dd").all_inner_texts())
    for words in ("ρ (rho) is", "The regime says", "A block is", "Kept is", "Return is"):
        assert words in page.locator("#world .panel").inner_text()


def test_presets_are_called_alike_only_where_their_bounds_meet(page):
    assert "cannot tell" not in page.locator("#world .panel").inner_text()
    choose(page, "noisy")
    expect(page.locator("#world .panel")).to_contain_text(
        "These trials cannot tell auto from router; nor router from full."
    )


def test_a_model_calibrated_on_goals_shows_errors_with_every_preset_on_the_same_seeds(page):
    choose(page, "tracker")
    expect(page.locator("#world .panel")).to_contain_text("Error is a planner's distance")
    errors = {name: (row["Error"], row["Worst kind"]) for name, row in rows(page).items() if "Error" in row}
    assert errors == dict.fromkeys(("full", "router", "auto"), ("1.20×", "2.40×"))
    tips = page.locator("#world .chart").last.locator(".dot title").all_text_contents()
    assert len(tips) == 3 and all("1.20× full's error" in tip for tip in tips)  # As in the table.


def test_an_import_with_one_depth_and_no_calibration_says_so_of_each_preset(page):
    choose(page, "mass")
    expect(page.locator("#world .panel")).to_contain_text("This model has one depth.")
    assert page.locator("#preset option").all_inner_texts() == ["auto", "full", "paper"]
    reasons = {name: row["Planner"] for name, row in rows(page).items()}
    assert reasons == dict.fromkeys(("auto", "full", "paper"), "Not measured: this model was not calibrated.")


def test_a_failed_check_is_flagged_and_shown_with_its_causes_and_step_responses(page, site):
    choose(page, "tracker")
    expect(page.locator("#world .heading button", has_text="failed its check")).to_have_text(re.compile("^tracker"))
    expect(page.locator("#plan > .warning")).to_contain_text("failed its build's check")
    check = page.locator("#check")
    expect(check.locator(".warning")).to_have_text("It does not arrive.")
    assert check.locator("li").all_text_contents() == [site.markup]
    expect(check).to_contain_text("Of 12 trials, 3 arrived, and 9 never went far")
    assert check.locator(".response b").all_text_contents() == [
        f"force → {name}" for name in (site.markup, "drift", "noise")
    ]
    said = ["1.75 after 3 decisions; gain 2", "1.75 after 3 decisions; does not settle", "The log cannot tell this."]
    assert check.locator(".response .note").all_text_contents() == said

    def heights(kind):
        path = check.locator(kind).first.get_attribute("d")
        return [float(y) for y in re.findall(r"[ML][\d.]+,([\d.]+)", path)]

    start, *line = heights(".ct-line")
    unit = start - line[0]
    assert [(start - y) / unit for y in line] == pytest.approx([1, 1.5, 1.75], abs=0.01)
    assert (start - min(heights(".ct-band-area"))) / unit == pytest.approx(1.85, abs=0.01)


def test_a_check_that_passed_raises_no_alarm_and_a_bundle_without_one_shows_none(page):
    choose(page, "noisy")
    expect(page.locator("#check .advice")).to_have_text("It arrives.")
    expect(page.locator("#check .warning, #plan > .warning")).to_have_count(0)
    choose(page, "mass")
    expect(page.locator("#check")).to_have_count(0)
