"""The page at /, in headless Chromium."""

import re
import shlex
import signal
from urllib.parse import urlencode

import pytest

from servers import Scrape, connect

expect = pytest.importorskip("playwright.sync_api").expect

COLOURS = """canvas => new Set(new Uint32Array(
    canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data.buffer)).size"""


def type_key(page, key):
    page.get_by_label("API key").fill(key)
    page.get_by_role("button", name="Connect").click()


def cells(page, selector):
    return page.locator(selector).locator("td").all_inner_texts()


@pytest.fixture(scope="module")
def page(open_page, site):
    page = open_page("/#" + urlencode({"world": site.world}))
    expect(page.locator("#flow canvas")).to_have_count(2)
    yield page
    page.close()


def test_a_key_is_asked_for_and_markup_stays_text_even_without_the_content_security_policy(open_page, site):
    page = open_page("/#" + urlencode({"world": site.world}), key=None, bypass_csp=True)
    type_key(page, "wröng ключ")
    expect(page.locator("#key-note")).to_have_text("The server refused that key.")
    expect(page.locator("#world")).to_be_hidden()
    type_key(page, f" {site.key} ")

    expect(page.locator("#world .tabs span").first).to_have_text(site.world)
    expect(page.locator("#flow .tabs span")).to_have_text(site.flow)
    expect(page.locator("#flow .legend span").first).to_have_text(site.markup)
    expect(page.locator("#flow option").first).to_have_text(site.markup)
    expect(page.locator("#world details .note").last).to_have_text(site.markup)
    expect(page.locator("#refused li")).to_contain_text(["<img src=x onerror=alert(1)>"])
    assert page.locator("main script, main img").count() == 0
    assert site.key not in page.url

    command = page.evaluate(
        "async name => (await import('./page/dom.js')).command('drive', name).textContent", site.world
    )
    assert shlex.split(command) == ["drive", site.world]
    page.close()


def test_a_world_model_shows_its_diagnosis_and_presets(page, site):
    found = site.client.diagnose(site.world)
    expect(page.locator("#world .headline strong")).to_have_text(f"ρ {found.rho:.2f}")
    expect(page.locator("#world .badge")).to_have_text(found.regime)
    curve, returns = page.locator("#world .chart").all()
    tips = [f"depth {depth}: {ratio:.2f}×" for depth, ratio in found.curve.items()]
    assert curve.locator(".dot title").all_text_contents() == tips
    assert returns.locator("text.strong").all_text_contents() == ["full", "router", "auto"]


def test_the_chart_and_the_table_rank_the_presets_by_one_figure(page):
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#world .panel > .scroll tbody tr").all()]
    # auto's row is its check on fresh seeds, not the trials that chose it.
    assert [(row[0], row[2]) for row in rows] == [
        ("full", "100%"),
        ("router", "90%"),
        ("auto", "80%"),
        ("policy", "50%"),
    ]
    full, router, auto = (float(ring.get_attribute("cy")) for ring in page.locator("#world .ring").all())
    assert auto - router == pytest.approx(router - full) and auto > full
    assert page.locator("#world .chart").last.locator(".dot").count() == 3


def test_the_terms_and_every_preset_are_explained(page, site):
    for words in ("ρ (rho) is", "The regime says", "A block is", "Kept is"):
        expect(page.locator("#world .panel")).to_contain_text(words)
    presets = next(model.presets for model in site.client.models() if model.name == site.world)
    assert page.locator("#world .words dt").all_inner_texts() == list(presets)
    assert all(text.endswith(".") for text in page.locator("#world .words dd").all_inner_texts())


def test_a_model_calibrated_on_goals_shows_errors_with_every_preset_on_the_same_seeds(page):
    page.get_by_role("button", name="tracker").click()
    expect(page.locator("#world .panel")).to_contain_text("Error is a planner's distance")
    rows = [row.locator("td").all_inner_texts() for row in page.locator("#world .panel > .scroll tbody tr").all()]
    assert [(row[0], *row[2:4]) for row in rows] == [(name, "1.20×", "2.40×") for name in ("full", "router", "auto")]
    tips = page.locator("#world .chart").last.locator(".dot title").all_text_contents()
    assert len(tips) == 3 and all("1.20× full's error" in tip for tip in tips)  # As in the table.


def test_a_model_that_does_not_control_is_marked_and_a_refused_bundle_is_shown(page):
    expect(page.locator("#refused")).to_contain_text("manifest.json: No such file")
    expect(page.locator("#world .heading button", has_text="does not control")).to_have_text(re.compile("^useless"))
    expect(page.locator("#plan")).not_to_contain_text("does not control")
    page.get_by_role("button", name="useless").click()
    expect(page.locator("#plan .warning")).to_contain_text("does not control its task")


def test_a_tab_opens_another_model_and_the_address_remembers_it(page, site):
    page.get_by_role("button", name="uncalibrated").click()
    expect(page.locator("#world .badge")).to_have_text("undetermined")
    expect(page.locator("#world .panel")).to_contain_text("Not calibrated.")
    assert page.url.endswith("#world=uncalibrated")
    page.locator("#world .heading button").first.click()
    expect(page.locator("#world .chart")).to_have_count(2)


def test_live_figures_are_each_over_the_plans_that_they_name(page, site):
    def plan(**fields):
        return site.client.plan([0, -1, 0, 0, 0], site.world, **fields)

    plan(preset="auto"), plan(preset="router"), plan(preset="full")
    assert plan(preset="router", deadline_ms=1e-6).stopped == "deadline"
    surprise = plan(history=[[0, -1, 0, 0, 0]], past_actions=[[0.05]]).raw["surprise"]
    with connect(site, headers={"Authorization": f"Bearer {site.key}"}) as http:
        scrape = Scrape(http)

    def share(presets, **labels):
        names = "rhoplan_blocks_total", "rhoplan_baseline_blocks_total"
        spent, baseline = (sum(scrape(name, preset=preset, **labels) for preset in presets) for name in names)
        return spent / baseline

    plans, row = scrape("rhoplan_request_blocks_count", model=site.world), page.locator("#by-model tbody tr").first
    expect(row.locator("td").nth(2)).to_have_text(f"{plans:.0f}")
    name, _, _, blocks, of_full, missed, _, _, median = row.locator("td").all_text_contents()
    assert (name, missed) == (site.world, "1")
    assert abs(int(blocks.replace(",", "")) - scrape("rhoplan_blocks_total", model=site.world) / plans) <= 0.5
    assert of_full == f"{round(100 * share(['auto', 'router', 'full'], model=site.world), 1):g}%"
    assert float(median) == pytest.approx(surprise, rel=0.5, abs=0.13)  # To within a bucket.
    saved = 1 - share(["auto", "router"], stopped="done")
    assert page.locator("#saved strong").inner_text() == f"{round(100 * saved, 1):g}%"


def test_on_a_phone_polling_keeps_the_scroll_and_the_selection_and_names_stay_in_view(page, site):
    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("for (const box of document.querySelectorAll('.scroll')) box.scrollLeft = 150")
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#saved .note'))")
    selected, count = page.evaluate("String(getSelection())"), page.locator("#by-model td").nth(2)
    plans = int(count.inner_text())
    site.client.plan([0, -1, 0, 0, 0], site.world)
    expect(count).to_have_text(str(plans + 1))
    assert page.evaluate("String(getSelection())") == selected != ""
    assert page.locator("#by-model .scroll").evaluate("box => box.scrollLeft") == 150
    for name in page.locator("#world .preset, #world text.strong, #world .words dt").all():
        assert 0 <= (box := name.bounding_box())["x"] < box["x"] + box["width"] <= 390
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.set_viewport_size({"width": 1280, "height": 720})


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


def test_a_stopped_server_is_said_to_be_and_the_page_mends_itself_when_it_returns(page):
    page.route("**/*", down := lambda route: route.abort())
    page.locator("#tolerance").fill("0")
    page.get_by_role("button", name="useless").click()
    expect(page.locator(".problem[role=alert]")).to_have_text(["The server does not answer."] * 3)
    expect(page.locator("#flow table")).to_have_count(0)  # Its figures were another tolerance's.
    expect(page.locator("#outage")).to_contain_text("What is shown is from")
    expect(page.locator("#plans strong")).to_have_text("–")
    page.unroute("**/*", down)
    expect(page.locator(".problem[role=alert]")).to_have_count(0)
    expect(page.locator("#flow tbody td").first).to_have_text("Doubling, tol 3")
    expect(page.locator("#outage")).to_be_hidden()


def test_a_hung_server_does_not_look_live(page, site):
    site.process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#status")).to_have_text("not updating", timeout=20_000)  # Work may take 30 s.
    finally:
        site.process.send_signal(signal.SIGCONT)
    expect(page.locator("#status")).to_have_text(f"{len(site.client.models())} models")


@pytest.mark.parametrize("keyed", [False, True])
def test_the_api_viewer_sends_a_plan_with_no_internet(open_page, site, server, keyed):
    page = open_page("/docs", url=site.url if keyed else server.url, key=None)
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
    page.close()


def test_a_refusal_is_shown_and_can_be_retried(page):
    page.route("**/diagnose?*", lambda route: route.fulfill(status=503, json={"detail": "the queue is full"}), times=1)
    page.get_by_role("button", name="uncalibrated").click()
    expect(page.locator("#world .problem")).to_have_text("the queue is full")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#world .badge")).to_have_text("undetermined")
