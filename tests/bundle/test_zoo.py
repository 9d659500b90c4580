"""What must hold of every world model in the zoo, and of the stored fixture of each format version."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from examples.drone import Drone
from examples.drone_tasks import TASKS, figures, fly
from rich.console import Console

import rhoplan
import rhoplan_zoo
from commands import refusal, serve_side
from rhoplan.bundle.episodes import load_episodes
from rhoplan.bundle.store import read_bundle
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions
from rhoplan_client.envs import make_env
from rhoplan_training.config import Config, StoredConfig, make_config, read_toml, source_defaults
from rhoplan_training.episodes.collect import interface_of
from rhoplan_training.research.study.claims import NINE
from rhoplan_training.support.markdown import read_section

ZOO = sorted(path.parent for path in rhoplan_zoo.BUNDLES.glob("*/step.onnx"))
FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("world-model-v*"))
every_bundle = pytest.mark.parametrize("folder", ZOO + FIXTURES, ids=lambda path: path.name)
the_zoo = pytest.mark.parametrize("folder", [path for path in ZOO if path.name in NINE], ids=lambda path: path.name)


def test_nothing_is_missing():
    assert {path.name for path in ZOO} == {*NINE, "drone"} and FIXTURES
    assert sum(path.stat().st_size for path in rhoplan_zoo.BUNDLES.rglob("*")) < 40e6


@every_bundle
def test_each_exit_runs_under_stock_onnxruntime_and_equals_the_step_graph(folder):
    bundle, rng = read_bundle(folder), np.random.default_rng(0)
    manifest = bundle.manifest
    z = rng.normal(size=(300, manifest.latent_size)).astype(np.float32)
    actions = rng.uniform(-1, 1, (300, manifest.interface.input_size)).astype(np.float32)
    model, exits = open_dynamics(Sessions(bundle, RuntimeOptions())), rng.permutation(300) % len(manifest.depths)
    routed = model.step_each(z, actions, exits)
    for index, depth in enumerate(manifest.depths):
        path = folder / f"exit_{depth:02d}.onnx"
        onnx.checker.check_model(path)
        (stock,) = onnxruntime.InferenceSession(path).run(None, {"z": z, "action": actions})
        np.testing.assert_allclose(model.step(z, actions, depth), stock, atol=1e-5)
        np.testing.assert_allclose(routed[exits == index], stock[exits == index], atol=1e-4)


@every_bundle
def test_every_preset_plans_within_bounds_and_the_audit_is_reproduced(folder):
    model = rhoplan.load(folder)
    info, observation = model.models()[0], load_episodes(folder / "heldout.npz")[-1].observations[5]
    task = {} if info.raw["has_reward"] else {"goal": observation}
    task["disturbances"] = dict.fromkeys(info.raw["disturbance_names"], 0) or None
    for preset in info.presets:
        actions = model.plan(observation, preset=preset, seed=0, **task).actions
        assert np.all((info.action_low <= actions) & (actions <= info.action_high))
    found = model.diagnose()
    assert found.rho == pytest.approx(info.raw["rho"], rel=1e-3)


@the_zoo
def test_it_matches_its_simulator_and_its_recipe(folder):
    manifest = read_bundle(folder).manifest
    assert manifest.interface == interface_of(make_env(f"dmc:{folder.name}").spec, manifest.interface.action_repeat)
    written = read_toml(rhoplan_zoo.RECIPES / f"{folder.name}.toml")
    recipe = make_config("compact", source_defaults("compact", from_logs=False), written)
    if recipe.dynamics == "state":
        recipe = recipe.for_state_model(recipe.collect.decisions)
    stored = StoredConfig.model_validate(manifest.provenance.config).model_dump()
    explorer = stored["collect"]["explorer"]
    if explorer.pop("kind", None) == "categorical":  # The name under which a single critic with no bonus is stored.
        explorer |= {"critics": 1, "entropy_bonus": False}
    stored["calibrate"]["states"] = recipe.calibrate.states  # Unused with a simulator.
    assert Config.model_validate(stored | {"search": recipe.search, "dynamics": manifest.dynamics}) == recipe
    assert recipe.search.model_dump(exclude_none=True).items() <= manifest.search.model_dump().items()
    rollouts = {8: [8, 1, 4], 4: [4, 1]}[recipe.fit.k]
    assert [(twin.k, twin.healthy) for twin in manifest.twins] == [(k, True) for k in rollouts]
    assert manifest.calibration.mode == "closed_loop" and manifest.calibration.auto.planner.candidates >= 8


@pytest.mark.parametrize(
    ("task", "figure", "least", "most"),
    [("far", "final_error", 0, 0.06), ("eight", "rms_error", 0, 0.05), ("mast", "nearest_mast", 0.55, 1)],
)
def test_the_drone_flies_its_tasks(task, figure, least, most):
    assert least < figures(TASKS[task], fly(rhoplan.load("drone"), "drone", TASKS[task], seed=0))[figure] < most


def test_the_drone_holds_a_goal_when_sent_nothing_but_its_observation():
    model, drone = rhoplan.load("drone"), Drone()
    observation = drone.reset(seed=0)[0]
    for step in range(100):
        observation = drone.step(model.plan(observation, goal={"x": -2, "z": 1}, seed=step).action)[0]
    assert drone.state[:2] == pytest.approx([-2, 1], abs=0.1)


def test_the_drone_is_lost_at_speed_but_not_far_away():
    plan = rhoplan.load("drone").plan([50, 80, 0, 30, 0, 0], goal={"x": 0})
    assert plan.unfamiliar == ["vx"] and not plan.settings.calibrated


def test_each_of_the_nine_says_that_it_controls_its_task():
    controlled = {line.split()[0] for line in serve_side("models").splitlines() if line.split()[-1:] == ["yes"]}
    assert controlled == set(NINE)


def test_the_listing_keeps_each_name_whole_in_80_columns(monkeypatch):
    monkeypatch.setattr("rhoplan.views.out", Console(width=80))
    assert {path.name for path in ZOO} <= set(serve_side("models").split())


def test_the_listing_refuses_a_bundle_in_place_of_the_folder_that_holds_it():
    assert "give the folder that holds it" in refusal("rhoplan", "models", "--models", FIXTURES[0])


def test_the_zoo_page_follows_from_these_bundles_and_their_results():
    root = Path(__file__).parents[2]
    section = runpy.run_path(str(root / "benchmarks/zoo_page.py"))["section"]
    assert section() == read_section(root / "docs/results.md", "zoo")
