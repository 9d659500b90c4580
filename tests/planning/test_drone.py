"""The example drone's true dynamics, from a torch module to closed-loop flight."""

import re
from dataclasses import replace

import numpy as np
import pytest
from examples import mast
from examples.drone_graph import export
from examples.drone_tasks import TASKS, figures, fly

import rhoplan
from plants import imported


@pytest.fixture(scope="module")
def true_drone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drone")
    export(str(folder / "drone.onnx"))
    names = {"observation": "x,z,pitch,vx,vz,q,thrust", "action": "throttle,pitch_cmd"}
    bounds = {"action_low": "0,-0.6", "action_high": "1,0.6", "period": 0.05}
    return rhoplan.load(imported(folder / "true", folder / "drone.onnx", **names, **bounds))


@pytest.mark.parametrize(
    ("name", "seconds", "most"),
    [
        ("eight", 4, {"rms_error": 0.02}),
        ("slow", 5.5, {"final_error": 0.06, "fastest_vx": 1.05}),
        ("hover", 2, {"final_error": 0.02, "jitter": 0.03}),
    ],
)
def test_it_flies_with_default_settings(true_drone, name, seconds, most):
    task = replace(TASKS[name], seconds=seconds)
    found = figures(task, fly(true_drone, "true", task, 4_000_000))
    assert all(found[figure] < bar for figure, bar in most.items()), found


def test_it_goes_round_a_mast_that_it_would_otherwise_hit(true_drone):
    task = replace(TASKS["mast"], seconds=4)
    level = {"goal_weights": {"x": 1, "z": 10}}  # Left to itself, it would climb over the mast to gain speed.
    kept, ignored = (
        figures(task, fly(true_drone, "true", task, 4_000_000, **level, **more)) for more in ({}, {"constraints": None})
    )
    assert ignored["nearest_mast"] < 0.4 and kept["nearest_mast"] > 0.57 and kept["final_error"] < 0.1


def test_the_demo_shows_what_each_constraint_changes(capsys):
    mast.main()
    shown = re.findall(
        r"centre: (\S+) m. Fastest: (\S+) m/s. From the goal at the end: (\S+) cm", capsys.readouterr().out
    )
    nearest, fastest, missed = np.array(shown, float).T
    assert nearest[0] < 0.4 and nearest[1:].min() > 0.6
    assert fastest[1] > 2.5 and fastest[2] < 1.55 and missed.max() < 6
