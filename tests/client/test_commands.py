import ctypes.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import rhoplan
from commands import refusal, serve_side, train
from plants import imported, linear_graph, simulate
from rhoplan_client import Client, RhoplanError
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import EnvSpec, Step, hold, make_env
from rhoplan_client.episode import play
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions


def test_http_and_in_process_give_the_same_answers(server, walker):
    observation = np.linspace(-1, 1, 24)
    with Client(server.url) as client:
        remote = client.plan(observation, "walker-walk", seed=5)
        assert client.diagnose("walker-walk", horizon=2).raw == walker.diagnose(horizon=2).raw
    local = walker.plan(observation, seed=5)
    assert remote.raw | {"timing": None} == local.raw | {"timing": None}


def drive(server, *options, model="cartpole-swingup"):
    return serve_side("drive", model, "--url", server.url, *options, "--json")


def test_planning_over_http_beats_the_prior_alone(server):
    prior, planned = (drive(server, "--preset", preset) for preset in ("policy", "full"))
    # The cartpole's gain is small, but alone in the zoo it is alike on every seed: 4 to 6.
    assert planned["mean_return"] > prior["mean_return"] + 2 > 870


QUICK = {"depth": 2, "candidates": 4, "iterations": 1, "horizon": 2}


@pytest.mark.parametrize("hidden", [[], ["--no-pending"]])
def test_a_recording_replays_exactly_in_the_simulator(server, tmp_path, hidden):
    summary = drive(server, "--record", tmp_path, "--delay", 2, "--seed", 3, "--fields", json.dumps(QUICK), *hidden)
    seen = train("inspect", tmp_path, "--json")
    assert (seen["transitions"], seen["action_repeat"], seen["decision_period_s"]) == (250, 4, 0.04)
    assert seen["mean_return"] == pytest.approx(summary["mean_return"])
    (episode,) = read_corpus([tmp_path], LogOptions(), None).decisions
    actions = iter(episode.actions)
    again = play(make_env("dmc:cartpole-swingup"), lambda _: next(actions), 3, action_repeat=4)
    assert again.observations.tolist() == episode.observations.tolist()


def test_doubtful_decisions_are_counted(server):
    impossible = ["--constraints", '{"far": "position[0] >= away"}', "--parameters", '{"away": 99}']
    shown = serve_side("drive", "cartpole-swingup", "--url", server.url, *impossible, "--fields", json.dumps(QUICK))
    assert "of 250 decisions with `auto`: 250 infeasible" in shown
    late = drive(server, "--fields", '{"goal": [0, 1, 0, 0, 0], "deadline_ms": 1e-6}')
    assert (late["late"], late["infeasible"], late["plans"]) == (250, 0, 250)


class Plant:
    """The linear plant of `plants`, as an environment. It ends itself after 40 decisions."""

    spec = EnvSpec({"x": (), "v": ()}, (-2,), (2,), 0.3)

    def reset(self, seed):
        self.state, self.steps = np.zeros(2), 0
        return self.state

    def step(self, action):
        self.state, self.steps = simulate(self.state, [action])[0], self.steps + 1
        return Step(self.state, 0.0, self.steps == 40, False)


@pytest.mark.parametrize("delay", [0, 2])
def test_a_whole_reference_is_tracked_with_no_lag(tmp_path, delay):
    model = rhoplan.load(imported(tmp_path / "plant", linear_graph(tmp_path / "plant.onnx")))
    path = np.sin(np.arange(1, 80) / 4)
    reference = [{"x": x} for x in path]
    run = run_episode(model, Plant(), 0, delay=delay, reference=reference, record=tmp_path / "flown")
    flown = run.trajectory.observations[21:, 0]  # Once it has caught up.
    early, on_time, late = (np.abs(flown - path[20 + shift : 40 + shift]).max() for shift in (1, 0, -1))
    assert on_time < 0.05 and min(early, late) > 0.2
    corpus = read_corpus([tmp_path / "flown"], LogOptions(), None)
    assert (corpus.interface.action_names, corpus.decisions[0].terminated) == (("u",), True)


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
    assert "not both" in refusal(*drive, "--goal", "[0]", "--reference", "[[0]]")
    assert "row 0 of the trajectory" in refusal(*drive, "--reference", "[0, 1]")
    assert "cannot record" in refusal(*drive, "--record", __file__)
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
