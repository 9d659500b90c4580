"""The page at /, in headless Chromium."""

import shlex

import pytest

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
    page = open_page()
    type_key(page, site.key)
    expect(page.locator("#flow canvas")).to_have_count(2)
    yield page
    page.close()


@pytest.fixture(autouse=True)
def nothing_goes_wrong_in_the_browser(site):
    yield
    faults, site.faults[:] = list(site.faults), []
    assert not faults


def test_a_key_is_asked_for_and_markup_stays_text_even_without_the_content_security_policy(open_page, site):
    page = open_page(bypass_csp=True)
    type_key(page, "wröng ключ")
    expect(page.locator("#key-note")).to_have_text("The server refused that key.")
    expect(page.locator("#world")).to_be_hidden()
    type_key(page, f" {site.key} ")

    expect(page.locator("#world .tabs span").first).to_have_text(site.world)
    expect(page.locator("#flow .tabs span")).to_have_text(site.flow)
    expect(page.locator("#flow .legend span").first).to_have_text(site.markup)
    expect(page.locator("#flow option").first).to_have_text(site.markup)
    expect(page.locator("#world details .note").last).to_have_text(site.markup)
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
    across = [float(dot.get_attribute("cx")) for dot in returns.locator(".dot").all()]
    down = [float(dot.get_attribute("cy")) for dot in returns.locator(".dot").all()]
    assert across[0] < across[1] < across[2] and down[0] > down[1] > down[2]
    # auto's row is its check on fresh seeds, not the trials that chose it.
    assert cells(page, "#world .panel > .scroll tbody tr:nth-child(3)")[2:7] == ["100", "99%", "777", "97%", "95.1%"]


def test_a_tab_opens_another_model_and_the_address_remembers_it(page, site):
    page.get_by_role("button", name="uncalibrated").click()
    expect(page.locator("#world .badge")).to_have_text("undetermined")
    expect(page.locator("#world .panel")).to_contain_text("Not calibrated.")
    assert page.url.endswith("#world=uncalibrated")
    page.locator("#world .tabs button").first.click()
    expect(page.locator("#world .chart")).to_have_count(2)


def test_live_savings_count_only_finished_auto_and_router_plans(page, site):
    def plan(**fields):
        return site.client.plan([0, -1, 0, 0, 0], site.world, **fields)

    saving = [plan(preset="auto").compute, plan(preset="router").compute]
    plan(preset="full")
    assert plan(preset="router", deadline_ms=1e-6).stopped == "deadline"
    saved = 1 - sum(each.blocks for each in saving) / sum(each.baseline_blocks for each in saving)
    expect(page.locator("#by-model td").nth(2)).to_have_text("4")
    assert page.locator("#by-model td").first.text_content() == site.world
    assert page.locator("#saved strong").inner_text() == f"{round(100 * saved, 1):g}%"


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


def test_a_refusal_is_shown_and_can_be_retried(page):
    page.route("**/diagnose?*", lambda route: route.fulfill(status=503, json={"detail": "the queue is full"}), times=1)
    page.get_by_role("button", name="uncalibrated").click()
    expect(page.locator("#world .problem")).to_have_text("the queue is full")
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#world .badge")).to_have_text("undetermined")
