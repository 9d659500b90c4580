"""The alerts and the dashboard, against a real Prometheus."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"

pytestmark = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")), reason="prometheus and promtool are not on PATH"
)


def test_each_alert_fires_for_its_own_fault():
    cases = Path(__file__).with_name("alerts.test.yml")
    done = subprocess.run(["promtool", "test", "rules", cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_dashboard_query_returns_data_from_a_server_with_a_key():
    done = subprocess.run([sys.executable, DEPLOY / "check_monitoring.py"], capture_output=True, text=True, timeout=180)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok      panel Blocks saved" in done.stdout
