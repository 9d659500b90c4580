import ctypes.util
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from commands import refusal, serve_side
from rhoplan_client import Client, RhoplanError
from rhoplan_client.envs import hold, make_env


def test_http_and_in_process_give_the_same_answers(server, walker):
    observation = np.linspace(-1, 1, 24)
    with Client(server.url) as client:
        remote = client.plan(observation, "walker-walk", seed=5)
        assert client.diagnose("walker-walk", horizon=2).raw == walker.diagnose(horizon=2).raw
    local = walker.plan(observation, seed=5)
    assert remote.raw | {"timing": None} == local.raw | {"timing": None}


def test_auto_swings_the_pole_up_over_http(server):
    assert serve_side("drive", "cartpole-swingup", "--url", server.url, "--json")["mean_return"] > 800


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="rendering needs libOSMesa")
def test_a_video_has_a_frame_for_each_decision(server, tmp_path):
    """In a process of its own, since this one has already chosen no renderer."""
    options = ["--url", server.url, "--env", "gym:short:Cartpole-v0", "--video", tmp_path / "swing.gif"]
    command = [Path(sys.executable).with_name("rhoplan"), "drive", "cartpole-swingup", *options]
    subprocess.run(command, check=True, cwd=Path(__file__).parent, capture_output=True)
    with Image.open(tmp_path / "swing.gif") as video:
        assert (video.n_frames, video.size, video.info["duration"]) == (5, (240, 240), 40)


def test_diagnose_shows_the_curve_and_the_table():
    text = serve_side("diagnose", "cartpole-swingup")
    assert all(part in text for part in ("█", "Regime: ", "Closed-loop calibration", "prior alone"))


def test_mistakes(server):
    assert "cartpole-swingup" in refusal("rhoplan", "diagnose", "cartpol")
    assert "flow model" in refusal("rhoplan", "diagnose", "moons")
    drive = "rhoplan", "drive", "cartpole-swingup", "--url", server.url
    assert "the model has 5 and 1" in refusal(*drive, "--env", "gym:Pendulum-v1")
    assert "--goal is not JSON" in refusal(*drive, "--goal", "up")
    assert "must end in .gif" in refusal(*drive, "--video", "walk.mp4")
    assert "walker-walk" in refusal("rhoplan", "drive", "walker", "--url", server.url)


def test_a_seed_fixes_an_episode_and_its_end_is_not_stepped_past():
    env = make_env("dmc:cartpole-swingup")
    first = env.reset(3)
    assert not np.array_equal(first, env.reset(4)) and np.array_equal(first, env.reset(3))
    step = hold(env, [0.0], repeat=5000)
    assert (step.terminated, step.truncated) == (False, True)
    with pytest.raises(RhoplanError, match="reset"):
        env.step([0.0])
