"""The load test runs in its own process, because Locust patches the standard library. No figure here is a speed."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from rhoplan.server.child import child_server
from rhoplan_client import Client

ROOT = Path(__file__).parents[2]
KEY = {"RHOPLAN_API_KEY": "open-sesame"}

pytestmark = pytest.mark.skipif(find_spec("locust") is None, reason="the `load` extra is not installed")


def loadtest(url, out, *options):
    command = [sys.executable, "-m", "loadtests.loadtest", "--url", url, "--out", out, "--model", "cartpole-swingup"]
    return subprocess.run(
        [*command, *options], capture_output=True, text=True, timeout=180, env=os.environ | KEY, cwd=ROOT
    )


@pytest.fixture(scope="module")
def url():
    with child_server(env=KEY) as server:
        yield server.url


def test_the_report_has_the_work_that_the_server_counted(url, tmp_path):
    done = loadtest(url, tmp_path, "--seconds", "0.2")
    assert done.returncode == 0, done.stderr
    results = json.loads((tmp_path / "loadtest.json").read_text())
    plans = {row["name"]: row for row in results["plan"]["rows"]}
    with Client(url, api_key=KEY["RHOPLAN_API_KEY"]) as client:
        full_blocks = client.plan([0, -1, 0, 0, 0], preset="full").compute.blocks
    assert list(plans) == ["full", "router", "auto"]
    assert 0 <= plans["full"]["saturated"]["work"] - full_blocks <= 12  # One more step, for a surprise.
    assert all(row["fleets"] and not row["saturated"]["failures"] for row in plans.values())
    adaptive, trained, equal, reference = (row["saturated"]["work"] / 64 for row in results["infer"]["rows"])
    assert (trained, reference) == (17, 257)
    assert equal == pytest.approx(adaptive, rel=0.1)
    assert f"{plans['full']['saturated']['work']:,.0f}" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_model_that_is_not_served_gets_one_message(url, tmp_path):
    done = loadtest(url, tmp_path, "--flow-model", "nothing")
    assert done.returncode == 1
    assert done.stderr.startswith("error: the server has no flow network 'nothing'; it has moons")


def test_a_load_that_is_on_time_after_a_lighter_one_was_late_does_not_count():
    def row(*p99s):
        level = {"replies": 9, "failures": {}}
        *fleets, saturated = ({**level, "robots": n, "per_s": 10 * n, "p99_ms": ms} for n, ms in enumerate(p99s, 1))
        return {"fleets": fleets, "saturated": saturated}

    rows = [row(20, 30, 100, 10), row(20, 170, 80, 10), row(170, 80, 10)]
    code = "from loadtests.load_stages import robots_held; from loadtests.load_report import best_rate\n"
    code += f"print([(robots_held(row['fleets'], 100), best_rate(row, 100)) for row in {rows}])"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert done.stdout.strip() == "[(3, 40), (1, 10), (0, 0.0)]", done.stderr
