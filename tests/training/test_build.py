import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import rhoplan
from commands import refusal, serve_side, train
from rhoplan.bundle.store import read_bundle
from rhoplan.server.child import child_server
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env

CARTPOLE = "dmc:cartpole-swingup"


def test_a_smoke_build_is_served_on_a_socket_and_drives_dm_control(smoke):
    with child_server(smoke[0].parent, ["--no-zoo"]) as running:
        driven = serve_side(
            "drive", "tiny", "--url", running.url, "--fields", '{"candidates": 4}', "--preset", "full", "--json"
        )
    assert driven["plans"] == 250
    # A smoke model controls nothing. But any slip in units, repeats or seeds on the way would change the return.
    local = run_episode(rhoplan.load(smoke[0]), make_env(CARTPOLE), 0, candidates=4, preset="full")
    assert driven["returns"] == [pytest.approx(local.trajectory.rewards.sum(), rel=1e-9)]
    assert np.ptp(local.trajectory.actions) > 0.1


def test_stages_reuse_finished_work_and_an_uncalibrated_auto_is_full(smoke, tmp_path):
    folder, run = smoke[0], smoke[0].with_name("tiny.run")
    stamps = {path: path.stat().st_mtime_ns for path in run.rglob("*.safetensors")}
    for stage in ("collect", "fit", "heads", "export"):
        assert not (tmp_path / "again").exists()
        train(stage, CARTPOLE, "--profile", "smoke", "--run", run, "--out", tmp_path / "again")
    assert stamps == {path: path.stat().st_mtime_ns for path in run.rglob("*.safetensors")}
    assert (tmp_path / "again/weights.bin").read_bytes() == (folder / "weights.bin").read_bytes()
    plan = rhoplan.load(tmp_path / "again").plan([0, 1, 0, 0, 0])
    assert not plan.settings.calibrated and plan.compute.blocks == plan.compute.baseline_blocks


@pytest.mark.parametrize("dynamics", ["latent", "state"])
def test_the_prior_has_its_own_size(smoke, tmp_path, dynamics):
    (tmp_path / "recipe.toml").write_text(f"dynamics = '{dynamics}'\n[heads]\nprior_width = 24\nprior_layers = 3\n")
    run = shutil.copytree(smoke[0].with_name("tiny.run"), tmp_path / "wide.run")
    options = ["--profile", "smoke", "--recipe", tmp_path / "recipe.toml", "--no-twin", "--run", run]
    train("export", CARTPOLE, *options, "--out", tmp_path / "wide")
    wide = read_bundle(tmp_path / "wide")
    latent = wide.manifest.latent_size
    assert wide.manifest.macs["prior"] == 24 * (latent + 2 * 24 + 1)
    assert wide.manifest.macs["value"] == 16 * (latent + 16 + 1)


def test_calibrating_again_changes_the_version_and_keeps_other_files(smoke, tmp_path):
    folder = shutil.copytree(smoke[0], tmp_path / "tiny")
    (folder / "notes.txt").write_text("mine")
    result = train("calibrate", folder, "--budget-ms", 1000, "--workers", 2, "--json")
    model = rhoplan.load(folder)
    assert rhoplan.load(smoke[0]).models()[0].version != model.models()[0].version == result["version"]
    assert model.plan([0, 1, 0, 0, 0]).settings.candidates == result["auto"]["planner"]["candidates"]
    assert (result["budget_ms"], result["mode"]) == (1000, "closed_loop")
    assert (folder / "notes.txt").read_text() == "mine" and [path.name for path in tmp_path.iterdir()] == ["tiny"]
    assert "no planner fits" in refusal("rhoplan-train", "calibrate", folder, "--budget-ms", 1e-4)


def test_a_model_no_better_than_random_stays_full_and_says_so(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    folder = shutil.copytree(Path(__file__).parents[1] / "fixtures/world-model-v1", tmp_path / "idle")
    auto = train("calibrate", folder, "--env", "gym:ledge:Unpaid-v0", "--json")["auto"]
    assert (auto["qualified"], auto["reason"]) == (False, "full is no better than random")
    model = rhoplan.load(folder)
    compute = model.plan([0, 1, 0]).compute
    assert compute.blocks == compute.baseline_blocks
    assert model.models()[0].controls is False
    (line,) = [line for line in serve_side("models", "--models", tmp_path).splitlines() if "idle" in line]
    assert line.split()[-1] == "no"


@pytest.mark.parametrize("dynamics", ["latent", "state"])
def test_a_users_environment_with_terminations(tmp_path, monkeypatch, dynamics):
    """Every step pays the same, so only a model of termination gives a reason to back away from the edge."""
    monkeypatch.syspath_prepend(Path(__file__).parent)
    (tmp_path / "recipe.toml").write_text(
        f"dynamics = '{dynamics}'\n[collect]\npolicy = 'random'\n[heads]\nsteps = 300\nrate = 0.02\n"
    )
    options = ["--profile", "smoke", "--recipe", tmp_path / "recipe.toml", "--horizon", 3, "--no-twin"]
    train("audit", "gym:ledge:Ledge-v0", *options, "--out", tmp_path / "ledge")
    model = rhoplan.load(tmp_path / "ledge")
    assert model.plan({"x": 0.97}, seed=0).action[0] < 2
    assert model.plan({"x": 0.9}, action_low=14, seed=0).predicted_return < 1.5
    # Most episodes here end at the time limit, far from the edge. That must not look like falling.
    assert model.plan({"x": -0.5}, seed=0).predicted_return > 2.9
    assert model.models()[0].raw["dynamics"] == dynamics
    # Random actions push it off in about half of the episodes.
    assert not any(run_episode(model, make_env("gym:ledge:Ledge-v0"), seed).trajectory.terminated for seed in range(8))
    with pytest.raises(rhoplan.RhoplanError, match="no policy prior"):
        model.plan([0.0], preset="policy")


def test_a_log_without_rewards_plans_by_goal_and_is_calibrated_offline(tmp_path):
    rng = np.random.default_rng(0)
    push = rng.uniform(-1, 1, 1500)
    angle = np.cumsum(np.r_[0, push[:-1]]) * 0.5
    np.savetxt(
        tmp_path / "log.csv", np.c_[np.arange(1500) * 0.1, angle, push], delimiter=",", header="time,q,u", comments=""
    )
    (tmp_path / "recipe.toml").write_text("[fit]\nsteps = 120\n[heads]\nsteps = 200\nrate = 0.02\n")
    columns = ["--observation", "q", "--action", "u", "--angle", "q", "--frames", 1, "--horizon", 2, "--no-twin"]
    options = ["--profile", "smoke", "--recipe", tmp_path / "recipe.toml", "--out", tmp_path / "wheel", "--json"]
    assert train("build", tmp_path / "log.csv", *columns, *options)["calibration"]["mode"] == "offline"
    model = rhoplan.load(tmp_path / "wheel")
    with pytest.raises(rhoplan.RhoplanError, match="send a `goal`"):
        model.plan([0.0])
    # The short way from 2.8 to -2.8 is forwards, through π.
    assert model.plan({"q": 2.8}, goal={"q": -2.8}, preset="full", seed=0).action[0] > 0.3
    assert model.plan({"q": 2.8 - 6 * np.pi}, goal={"q": 2.0}, preset="full", seed=0).action[0] < -0.3
    controller, q = model.controller(seed=0), 2.8
    for _ in range(12):
        q += 0.5 * controller.act({"q": q}, {"q": -1.0})[0]
    assert q == pytest.approx(2 * np.pi - 1, abs=0.1)
    assert str(tmp_path) not in (tmp_path / "wheel/manifest.json").read_text()

    train("export", tmp_path / "log.csv", *columns, *options, "--goal", json.dumps({"q": 1.0}))
    assert rhoplan.load(tmp_path / "wheel").plan([0.0], seed=0).action[0] > 0.3


@pytest.mark.parametrize(
    ("source", "flags", "repeat"),
    [("gym:Pendulum-v1", [], 2), ("log.csv", [], 1), ("log.csv", ["--action-repeat", 3], 3)],
)
def test_the_paper_profile_repeats_a_simulators_steps_and_not_a_logs_rows(tmp_path, monkeypatch, source, flags, repeat):
    monkeypatch.chdir(tmp_path)
    push = np.random.default_rng(0).uniform(-1, 1, 300).repeat(3)
    table = np.c_[np.arange(900) * 0.01, np.cumsum(np.r_[0, push[:-1]]), push]
    np.savetxt("log.csv", table, delimiter=",", header="time,x,u", comments="")
    collect = "collect.decisions = 300\n" * (source != "log.csv")
    Path("recipe.toml").write_text(collect + "model.width = 8\nfit = { steps = 2, warmup = 1 }\nheads.steps = 2")
    columns = ["--observation", "x", "--action", "u"] * (source == "log.csv")
    train("export", source, *columns, *flags, "--profile", "paper", "--recipe", "recipe.toml", "--out", "model")
    assert rhoplan.load(tmp_path / "model").models()[0].raw["action_repeat"] == repeat


def test_a_simulator_with_discrete_actions_gets_a_model_that_plans_on_them(tmp_path):
    train("export", "gym:CartPole-v1", "--profile", "smoke", "--no-twin", "--out", tmp_path / "model")
    assert set(rhoplan.load(tmp_path / "model").plan([0, 0, 0.1, 0], seed=0).actions.ravel()) <= {0, 1}


def test_a_declared_invariant_column_is_reported_and_never_unfamiliar(tmp_path):
    push = np.random.default_rng(0).uniform(-1, 1, 200)
    table = np.c_[np.arange(200) * 0.1, np.cumsum(np.r_[0, push[:-1]]), np.r_[0, push[:-1]], push]
    np.savetxt(tmp_path / "log.csv", table, delimiter=",", header="time,x,v,u", comments="")
    (tmp_path / "recipe.toml").write_text(
        "[model]\nfind_invariant = false\n[fit]\nsteps = 2\n[calibrate]\nenabled = false"
    )
    options = ["--observation", "x,v", "--action", "u", "--profile", "smoke", "--recipe", tmp_path / "recipe.toml"]
    report = train("build", tmp_path / "log.csv", *options, "--invariant", "X", "--out", tmp_path / "cart", "--json")
    assert report["invariant"] == ["x"]
    plan = rhoplan.load(tmp_path / "cart").plan([500, 50], goal={"x": 0})
    assert plan.unfamiliar == ["v"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["dmc:walker-wak"], "walker-walk"),
        (["gym:Nothing-v0"], "cannot open"),
        ([CARTPOLE, "--profile", "huge"], "compact, paper, smoke"),
        ([CARTPOLE, "--goal", "[1, 2]"], "expects 5"),
        ([CARTPOLE, "--goal", "{up"], "not JSON"),
        ([CARTPOLE, "--angle", "q"], "describes a log"),
        ([CARTPOLE, "--invariant", "x"], "has no 'x'"),
        ([CARTPOLE, "--recipe", "missing.toml"], "missing.toml"),
        ([CARTPOLE, "log.csv"], "not both"),
    ],
)
def test_a_mistake_is_refused_before_any_work(tmp_path, arguments, cause):
    assert cause in refusal("rhoplan-train", "build", *arguments, "--out", tmp_path / "model")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "recipe", "cause"),
    [
        ("log.csv", "model.latent = 8", "model.latent is a setting of the latent model, and this is a state model"),
        (CARTPOLE, "dynamics = 'state'\nfit.bfloat16 = false", "fit.bfloat16 is a setting of the latent model"),
        ("log.csv", "collect.decisions = 500", "this build is from logs"),
        (CARTPOLE, "model.frames = 1", 'take it out, or set dynamics = "state"'),
    ],
)
def test_a_setting_of_the_other_kind_of_model_is_refused(tmp_path, source, recipe, cause):
    (file := tmp_path / "recipe.toml").write_text(recipe)
    assert cause in refusal("rhoplan-train", "build", source, "--recipe", file, "--out", tmp_path / "model")


def test_a_folder_that_is_not_a_bundle_is_never_replaced(tmp_path):
    (tmp_path / "thesis.tex").write_text("precious")
    assert "not a bundle" in refusal("rhoplan-train", "build", CARTPOLE, "--out", tmp_path)
    assert (tmp_path / "thesis.tex").read_text() == "precious"
