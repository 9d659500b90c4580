"""numba's work is done before the server is ready, and once among its workers.

Each server is a new process, since this one has compiled every kernel that any test imports.
"""

import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from itertools import product
from pathlib import Path

import numba
from numba.core.event import install_recorder
from starlette.testclient import TestClient

from rhoplan.server.app import create_app
from rhoplan.server.child import child_server
from rhoplan.server.settings import Settings
from rhoplan_zoo import BUNDLES
from servers import HANGING, until

GOAL = {"goal": {"x": 2, "z": 2}}
TASKS = [
    GOAL,
    {"reference": [{"x": 0.1 * step} for step in range(30)], "predict": True, "deadline_ms": 1},
    {**GOAL, "constraints": {"mast": "hypot(x - 1, z - 2) >= r", "speed": "abs(vx) <= 1"}, "parameters": {"r": 0.5}},
    {"costs": {"bill": "price * action[0] + max(0, 2 - z)"}, "parameters": {"price": [1, 2, 3]}},
    {**GOAL, "max_action_change": 0.1, "previous_action": [0.4, 0], "pending_actions": [[0.4, 0]], "horizon": 1},
    {**GOAL, "warm_start": [[0.4, 0]] * 20, "history": [[0, 2, 0, 0, 0, 0]], "past_actions": [[0.4, 0]], "adapt": True},
]
SEARCHES = [
    *({"preset": preset} for preset in ("auto", "full", "router", "paper")),
    *({"depth": depth} for depth in ("tapered", "corrected", "cascade")),
]


def serve_and_listen(models: Path) -> None:
    """It starts with a flow network alone, which needs no kernel. The world models arrive once it is ready."""
    shutil.copytree(BUNDLES / "moons", models / "moons")
    app = create_app(Settings(models=models, zoo=False, default_model="moons"))
    with TestClient(app, base_url="http://127.0.0.1") as http:
        assert http.get("/readyz").status_code == 200
        # numba takes this lock to read a kernel from its cache, too.
        with install_recorder("numba:compiler_lock") as recorder:
            for name in ("drone", "cartpole-swingup"):
                shutil.copytree(BUNDLES / name, models / name)
            until(lambda: len(http.get("/models").json()["models"]) == 3)
            drone = {"model": "drone", "observation": [0, 2, 0, 0, 0, 0]}
            cartpole = {"model": "cartpole-swingup", "observation": HANGING}
            bodies = [drone | task | search for task, search in product(TASKS, SEARCHES)]
            bodies += [cartpole | task | search for task, search in product([{}, {"goal": HANGING}], SEARCHES)]
            for body in bodies:
                assert (reply := http.post("/plan", json=body)).status_code == 200, (body, reply.text)
            assert http.get("/diagnose?model=drone&horizon=2").status_code == 200
            assert http.post("/infer", json={"model": "moons", "inputs": [[0.1, 0.4]]}).status_code == 200
            assert not recorder.buffer
            numba.njit(lambda: 0)()
            assert recorder.buffer, "the recorder hears nothing"


def test_nothing_compiles_once_the_server_is_ready(tmp_path):
    path = os.pathsep.join([str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {"PYTHONPATH": path, "RHOPLAN_API_KEY": ""}
    done = subprocess.run([sys.executable, __file__, tmp_path], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_one_worker_compiles_and_the_other_reads_its_kernels(tmp_path):
    """Unoptimised, which is quicker."""
    tracing = {"NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_DEBUG_CACHE": "1", "PYTHONUNBUFFERED": "1"}
    with child_server(args=["--workers", "2"], env={**tracing, "NUMBA_OPT": "0"}) as server:
        until(lambda: server.log.read_text().count('"ready"') == 2)
        log = server.log.read_text()
    saved, loaded = (Counter(re.findall(rf"data {verb} '(.+?)'", log)) for verb in ("saved to", "loaded from"))
    assert set(saved.values()) == {1}
    assert loaded == saved


if __name__ == "__main__":
    serve_and_listen(Path(sys.argv[1]))
