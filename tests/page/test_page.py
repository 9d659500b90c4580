"""The page as a whole: its key, its tabs, its live figures, and a server that goes away."""

import json
import shlex
import signal
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest

from page.browsing import choose, expect, settle, strength, type_key
from page.screens import PHONE
from servers import HANGING, Scrape, connect, until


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


def test_a_refused_bundle_is_shown(page):
    expect(page.locator("#refused")).to_contain_text("manifest.json: No such file")


def test_each_model_is_said_to_control_or_not_or_to_be_untested(page, site):
    states = {site.world: "controls", "mass": "not tested in closed loop", "useless": "does not control"}
    for name, state in states.items():
        tab = page.locator("#world .heading button", has=page.get_by_text(name, exact=True))
        assert tab.locator("small").all_inner_texts()[-1:] == [state]
        tab.click()
        expect(page.locator("#plan").get_by_text("This model")).to_contain_text(state)
    expect(page.locator("#world .panel")).to_contain_text("No planner was shown to beat not planning.")


def test_an_unknown_model_in_the_address_is_named_and_no_other_is_opened(page):
    page.evaluate("location.hash = 'world=<b>mas&flow=moon'")
    try:
        expect(page.locator("#world [role=alert]")).to_contain_text("“<b>mas”")
        expect(page.locator("#flow [role=alert]")).to_contain_text("“moon”")
        expect(page.locator("[aria-pressed=true], #plan:visible, #flow .panel:visible")).to_have_count(0)
    finally:
        page.evaluate("location.hash = ''")
    expect(page.locator(".arena")).to_be_visible()
    expect(page.locator(".unknown:visible")).to_have_count(0)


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
    assert "broken" in plan(constraints={"far": "position[0] > 9"}).raw["warnings"]
    surprise = plan(history=[[0, -1, 0, 0, 0]], past_actions=[[0.05]]).raw["surprise"]
    with connect(site, headers={"Authorization": f"Bearer {site.key}"}) as http:
        scrape = Scrape(http)

    def share(presets, **labels):
        names = "rhoplan_blocks_total", "rhoplan_baseline_blocks_total"
        spent, baseline = (sum(scrape(name, preset=preset, **labels) for preset in presets) for name in names)
        return spent / baseline

    plans, row = scrape("rhoplan_request_blocks_count", model=site.world), page.locator("#by-model tbody tr").first
    expect(row.locator("td").nth(2)).to_have_text(f"{plans:.0f}")
    name, _, _, blocks, of_full, missed, infeasible, warnings, median = row.locator("td").all_text_contents()
    assert name == site.world
    assert int(missed) == scrape("rhoplan_deadline_misses_total", model=site.world) > 0
    assert int(infeasible) == scrape("rhoplan_infeasible_total", model=site.world) > 0
    assert f"{scrape('rhoplan_warnings_total', model=site.world, code='broken'):.0f} broken" in warnings
    assert abs(int(blocks.replace(",", "")) - scrape("rhoplan_blocks_total", model=site.world) / plans) <= 0.5
    assert of_full == f"{round(100 * share(['auto', 'router', 'full', 'paper', 'policy'], model=site.world), 1):g}%"
    assert float(median) == pytest.approx(surprise, rel=0.5, abs=0.13)  # To within a bucket.
    saved = 1 - share(["auto", "router"], stopped="done")
    assert page.locator("#saved strong").inner_text() == f"{round(100 * saved, 1):g}%"


def test_on_a_phone_polling_keeps_the_scroll_and_the_selection_and_names_stay_in_view(page, site):
    usual = page.viewport_size
    page.set_viewport_size(PHONE)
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
    page.set_viewport_size(usual)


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


def test_a_frozen_server_does_not_look_live_and_old_figures_are_faint_under_a_new_choice(page, site):
    settle(page)
    figures = [
        page.locator(each).first for each in (".path", "[data-group='Action to take now']", "[data-group=Costs]")
    ]
    assert [strength(each) for each in figures] == [1, 1, 1]
    site.process.send_signal(signal.SIGSTOP)
    try:
        page.get_by_label("Preset").select_option("paper")
        expect(page.locator("#status")).to_have_text("not updating", timeout=20_000)  # Work may take 30 s.
        assert max(strength(each) for each in figures) < 0.5
        until(lambda: strength(page.locator("#by-model")) < 0.5)
        expect(page.get_by_text("Planning…")).to_be_visible()
    finally:
        site.process.send_signal(signal.SIGCONT)
    expect(page.locator("#status")).to_have_text(f"{len(site.client.models())} models")
    settle(page)
    assert [strength(each) for each in figures] == [1, 1, 1]


def test_a_503_from_diagnose_is_shown_leaves_planning_alone_and_can_be_retried(page, site):
    episode = {"observations": [HANGING] * 1000, "actions": [[0]] * 999}
    slow = json.dumps({"episodes": [episode], "horizon": 50})
    key = {"Authorization": f"Bearer {site.key}"}

    def behind_a_full_queue(route):
        with ExitStack() as clients, connect(site, headers=key) as http:
            for _ in range(4):
                client = clients.enter_context(closing(HTTPConnection(urlsplit(site.url).netloc)))
                client.request("POST", "/diagnose", slow, key)
            until(lambda: Scrape(http)("rhoplan_queue_depth", queue="diagnose") == 3)
            route.fulfill(response=route.fetch())

    page.route("**/diagnose?*", behind_a_full_queue, times=1)
    choose(page, "uncalibrated")
    expect(page.locator("#world .panel .problem")).to_contain_text("the diagnose queue is full")
    expect(page.locator(".path")).to_have_count(6)
    page.get_by_role("button", name="Try again").click()
    expect(page.locator("#world .badge")).to_have_text("undetermined")
