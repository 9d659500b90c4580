"""`improve` in an environment, and on latent models with and without a stored network."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rhoplan
from commands import refusal, train
from kills import Killed
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.store import read_bundle
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_client.envs import make_env
from rhoplan_client.episode import play
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.models.latent.trainer import LatentTrainer
from rhoplan_training.models.refit import lambda_returns
from rhoplan_training.models.stored import has_network
from rhoplan_training.rounds import improvement
from rhoplan_training.rounds.comparison import Comparison, ForecastErrors, Returns
from rhoplan_training.rounds.ledger import Ledger

FIXTURES = Path(__file__).parents[1] / "fixtures"
RELEASED = FIXTURES / "world-model-v1"
COMMAND = ["gym:Pendulum-v1", "--rounds", 2, "--decisions", 20, "--planner", '{"depth": 4, "candidates": 8}', "--json"]


@pytest.fixture
def always_better(monkeypatch):
    monkeypatch.setattr(Comparison, "objection", lambda _: None)  # A smoke model's returns are chance.


@pytest.mark.parametrize(
    "model",
    ["cartpole-swingup", "walker-walk", *sorted(FIXTURES.glob("world-model-v2-latent*"))],
    ids=lambda each: Path(each).name,
)
def test_a_latent_models_networks_are_loaded_whether_or_not_it_stores_them(model):
    bundle = read_world_model(model)
    _, network, heads = LatentTrainer.load(bundle)
    z, action = torch.randn(5, network.latent), torch.rand(5, network.action_size)
    graphs = {name: Graph(bundle.files, name, RuntimeOptions()) for name in ("exit_12", "decoder")}
    np.testing.assert_allclose(
        network.predictor(z, action)[-1], graphs["exit_12"](z.numpy(), action.numpy()), atol=1e-3
    )
    np.testing.assert_allclose(heads["decoder"](z), graphs["decoder"](z.numpy()), atol=1e-4)
    assert heads.keys() == {"probe", "decoder", "router", *bundle.manifest.heads}


def test_a_new_latent_bundle_stores_the_very_network_that_was_trained(smoke):
    _, network, heads = LatentTrainer.load(read_bundle(smoke[0]))
    torch.testing.assert_close(network.state_dict(), smoke[1].fitted.network.state_dict(), rtol=0, atol=0)
    torch.testing.assert_close(heads["prior"].state_dict(), smoke[1].heads["prior"].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(("change", "cause"), [({"width": 5}, "is not the network"), ({"exits": "whole"}, "differs")])
def test_graphs_that_are_not_of_the_bundles_settings_are_refused(change, cause):
    bundle = read_bundle(RELEASED)
    bundle.manifest.provenance.config["model"] |= change
    with pytest.raises(rhoplan.RhoplanError, match=cause):
        LatentTrainer.load(bundle)


def test_rounds_refit_a_released_bundle_and_resume_without_running_an_episode_twice(
    tmp_path, monkeypatch, always_better
):
    old, seeds, real = read_bundle(RELEASED), [], improvement.run_episode

    def counted(planner, env, seed, **options):
        seeds.append(seed)
        if len(seeds) == 7:
            raise Killed
        return real(planner, env, seed, **options)

    monkeypatch.setattr(improvement, "run_episode", counted)
    folder = shutil.copytree(RELEASED, tmp_path / "pendulum")
    with pytest.raises(Killed):
        train("improve", folder, *COMMAND, "--out", folder)
    assert read_bundle(folder).version == old.version
    result = train("improve", folder, *COMMAND, "--out", folder)
    first = seeds[0]
    assert [seed - first for seed in seeds] == [0, 1, 2, 3, 4, 5, 6, 6, 7, 0, 1, 2, 3] and first > 10_000_000
    assert result["returns"]["decisions"] == 12 * 20 and result["new_heldout"]["ratio"] < 0.97

    new, z = read_bundle(folder), np.random.default_rng(0).normal(size=(4, old.manifest.latent_size)).astype("f")
    for name in ("value", "prior", "decoder"):
        before, after = (Graph(each.files, name, RuntimeOptions())(z) for each in (old, new))
        assert not np.allclose(before, after)
    assert new.manifest.calibration.outdated and new.manifest.goal_units == old.manifest.goal_units
    assert not rhoplan.load(folder).plan([1, 0, 0]).settings.calibrated
    assert has_network(new.files) and not has_network(old.files)
    assert Ledger.of(new).collected == 8  # So the next command starts from other states.


def test_a_table_of_steps_trains_a_released_bundle_but_not_its_value_or_prior(tmp_path, always_better):
    torques = np.repeat(np.random.default_rng(0).uniform(-2, 2, 300), 4)[:, None]
    plan = iter(torques)
    seen = np.vstack(
        [play(make_env("gym:Pendulum-v1"), lambda _: next(plan), seed).observations[:-1] for seed in range(6)]
    )
    rows = np.column_stack([np.arange(1200) // 200, np.arange(1200) % 200 * 0.05, seen, torques])
    header = "episode,time,observation[0],observation[1],observation[2],action"
    np.savetxt(tmp_path / "log.csv", rows, "%.7g", ",", header=header, comments="")
    result = train("improve", RELEASED, tmp_path / "log.csv", "--out", tmp_path / "new", "--json")
    assert 250 < result["training_decisions"] + result["new_heldout"]["decisions"] < 300
    old, new = read_bundle(RELEASED), read_bundle(tmp_path / "new")
    z = np.ones((1, old.manifest.latent_size), np.float32)
    for name in ("value", "prior"):
        np.testing.assert_array_equal(*(Graph(each.files, name, RuntimeOptions())(z) for each in (old, new)))


def test_an_environment_that_does_not_fit_is_refused(built, tmp_path):
    out = ["--out", tmp_path / "new"]
    assert "(5 numbers), but the model" in refusal("rhoplan-train", "improve", RELEASED, "dmc:cartpole-swingup", *out)
    assert "--planner: " in refusal("rhoplan-train", "improve", RELEASED, "gym:Pendulum-v1", "--planner", "{}", *out)
    assert "nothing to pursue" in refusal("rhoplan-train", "improve", built, "gym:MountainCarContinuous-v0", *out)


@pytest.mark.parametrize(("terminated", "expected"), [(False, 10.0), (True, None)])
def test_the_values_that_it_teaches_leave_a_true_value_as_it_is(terminated, expected):
    path = Episode(np.zeros((7, 1)), np.zeros((6, 1)), np.ones(6), terminated)
    truth = np.full(7, expected) if expected else 10 * (1 - 0.9 ** np.arange(6, -1, -1))
    later = np.append(truth[1:-1], 99.0 if terminated else truth[-1])
    np.testing.assert_allclose(lambda_returns(path, later, 0.9), truth[:-1])


@pytest.mark.parametrize(
    ("ratio", "gains", "objection"),
    [
        (0.5, [5, -5, 4, -4], None),
        (0.5, [-5, -6, -4, -5], "no better in closed loop"),
        (1.0, [5, 6, 4, 5], None),
        (1.0, [5, -5, 4, -4], "no better on the new held-out"),
        (1.0, [0, 0, 0, 0], "no better on the new held-out"),
        (None, [5, 6, 4, 5], "diverge"),
    ],
)
def test_better_forecasts_do_not_excuse_a_clear_loss_of_return(ratio, gains, objection):
    errors = ForecastErrors(decisions=1, old_model={}, new_model={}, ratio=ratio)
    returns = Returns(by_round=[[0, 0, 0, 0], gains], decisions=1)
    found = Comparison(training_decisions=1, changed=False, new_heldout=errors, old_heldout=errors, returns=returns)
    assert found.objection() is None if objection is None else objection in found.objection()
