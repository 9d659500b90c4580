"""The main path, in Firefox."""

import shutil

import pytest

from page.firefox import firefox
from servers import until


def test_in_firefox_a_user_unlocks_the_page_flies_is_told_of_a_mistake_and_reads_the_charts(site, tmp_path):
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if not path:
        pytest.skip("Firefox is not on PATH")
    with firefox(path, tmp_path) as tab:
        tab.open(f"{site.url}/")
        until(lambda: tab.read("#key-form:not([hidden])"))
        tab.enter("#key", site.key)
        until(lambda: tab.read(".region text") == ["mast"])
        assert tab.read(".action dt") == ["fx", "fz"]

        tab.drag(".goal circle", right=-60)
        goal = float(*tab.read("[aria-label='x goal']", "value"))
        assert 1.2 < goal < 1.9
        until(lambda: abs(float(*tab.read("[aria-label='x now']", "value")) - goal) < 0.2)

        tab.enter("[aria-label='vx goal']", "1,5")
        until(lambda: tab.read("[aria-invalid=true]", "value") == ["1,5"])
        assert "“1,5”" in tab.read(".trouble")[0]

        tab.drag("#world .tabs button")
        until(lambda: tab.read("#world .chart text.strong") == ["auto", "router", "full"])
        until(lambda: tab.read("#flow canvas") and tab.read("#flow .ct-line") and tab.read("#by-model td"))
        assert not tab.errors
