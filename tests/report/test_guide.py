"""The commands of docs/tutorial.md, as written but for shorter training, no calibration and a free port."""

import math
import re
import socket
import subprocess
import time
from contextlib import suppress

import httpx
import pytest


def test_the_log_is_read_and_built(guide):
    assert re.search(r"Transitions +9900", guide.inspected)
    assert "50 ms" in guide.inspected
    assert "warning" not in guide.inspected
    model, persistence, linear, mlp, shuffled = map(float, re.search(r"all \(MSE /\D*(.*)", guide.built)[1].split())
    assert model < min(linear / 4, mlp, persistence / 100, shuffled / 100)
    assert re.search("History +none needed", guide.built) and re.search("Invariant columns +none", guide.built)
    assert (guide.folder / "models/pendulum/report.html").stat().st_size < 300_000


def test_the_served_model_drives_the_robot(guide):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    serve, *control = ([word.replace("8000", port) for word in command] for command in (guide.serve, *guide.control))
    with subprocess.Popen(serve, cwd=guide.folder, env=guide.environment) as server:
        try:
            for _ in range(600):
                assert server.poll() is None
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).is_success:
                        break
                time.sleep(0.1)
            upright, swayed = ([*map(float, re.findall(r"-?\d+\.\d+", guide.run(each)))] for each in control)
        finally:
            server.terminate()
    assert [math.remainder(upright[0], math.tau), upright[1]] == pytest.approx([0, 0], abs=0.05)
    assert swayed == pytest.approx([-0.25, 0.1], abs=0.035)
