"""Writes the manual's picture of the page, with the zoo's drone in flight.

python tests/page/screenshot.py
"""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

from rhoplan.server.child import child_server

PICTURE = Path(__file__).parents[2] / "docs/figures/page.png"

if __name__ == "__main__":
    with child_server(env={"RHOPLAN_API_KEY": ""}) as server, sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        # So tall that nothing scrolls, and the bar with the action is at the foot of its panel.
        page = browser.new_page(viewport={"width": 1280, "height": 2000})
        page.goto(server.url)
        page.locator("#flow canvas").first.wait_for()  # Until then the server is busy, and plans are slow.
        page.get_by_role("button", name="Fly").click()
        beside_mast = "x => x.value > -1"
        page.wait_for_function(beside_mast, arg=page.get_by_label("x now", exact=True).element_handle())
        page.get_by_role("button", name="Pause").dispatch_event("click")
        end = page.locator("#world .panel details").bounding_box()["y"]
        page.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": 1280, "height": end})
