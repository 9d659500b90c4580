import numpy as np
import pytest
import torch

import rhoplan
from commands import train
from rhoplan.diagnosis.rho import audit_windows
from rhoplan_client import RequestError


def torch_errors(pipeline, windows, horizon, in_observations=False):
    """e_d from the trained torch model, one window at a time, with none of the service's code."""
    model, scaling = pipeline.fitted.network, pipeline.trainer.normalisation
    errors = np.zeros(6)
    for exit_index in range(6):
        seen = np.array([pipeline.heldout[each].observations[start : start + horizon + 1] for each, start in windows])
        seen = torch.tensor((seen - scaling.mean) / scaling.scale, dtype=torch.float32)
        actions = torch.tensor(np.array([pipeline.heldout[each].actions[start:][:horizon] for each, start in windows]))
        z = model.encoder(seen[:, 0])
        for step in range(horizon):
            z = model.predictor(z, actions[:, step])[exit_index]
            true = seen[:, step + 1]
            gap = pipeline.heads["probe"](z) - true if in_observations else z - model.target_encoder(true)
            errors[exit_index] += gap.square().mean().item() / horizon
    return errors


@pytest.mark.parametrize(("horizon", "space"), [(10, "latent"), (50, "latent"), (5, "observation")])
def test_the_served_rho_equals_torchs(smoke, horizon, space):
    folder, pipeline = smoke
    windows = audit_windows([(each.observations, each.actions) for each in pipeline.heldout], horizon)
    expected = torch_errors(pipeline, windows, horizon, space == "observation")
    found = rhoplan.load(folder).diagnose(horizon=horizon, space=space)
    assert found.windows == 256
    assert abs(expected[0] / expected[-1] - 1) > 0.005  # Or any pair of exits would pass.
    assert found.rho == pytest.approx(expected[0] / expected[-1], abs=1e-3)
    np.testing.assert_allclose(list(found.errors.values()), expected, rtol=1e-3)
    assert found.best_depth == 2 * (expected.argmin() + 1)
    assert (found.probe_r2 is not None) == (space == "observation")


def test_the_callers_episodes_are_used_whole(smoke):
    folder, pipeline = smoke
    episode = pipeline.heldout[1]
    found = rhoplan.load(folder).diagnose(episodes=[(episode.observations[:41], episode.actions[:40])])
    assert (found.windows, found.rho_ci) == (31, None)
    expected = torch_errors(pipeline, [(1, start) for start in range(31)], 10)
    np.testing.assert_allclose(list(found.errors.values()), expected, rtol=1e-3)


def test_horizon_and_space_leave_the_twins_alone(cartpole):
    plain, other = cartpole.diagnose(), cartpole.diagnose(horizon=3, space="observation")
    assert plain.rho == pytest.approx(plain.rho_k4, rel=1e-3) and other.rho != plain.rho
    assert (other.rho_k1, other.rho_k4, other.regime) == (plain.rho_k1, plain.rho_k4, plain.regime)
    assert plain.rho_ci[0] < plain.rho < plain.rho_ci[1]
    assert other.probe_r2 > 0.9 and plain.provisional


def test_an_untrained_model_gets_no_regime(smoke, tmp_path):
    (tmp_path / "idle.toml").write_text("[fit]\nsteps = 1\nrate = 1e-9\n[heads]\nsteps = 1\n")
    arguments = ["--profile", "smoke", "--recipe", tmp_path / "idle.toml", "--run", smoke[0].with_name("tiny.run")]
    train("audit", "dmc:cartpole-swingup", *arguments, "--out", tmp_path / "idle")
    found = rhoplan.load(tmp_path / "idle").diagnose()
    assert (found.healthy, found.regime) == (False, "undetermined")
    assert "nothing changes" in found.reason and "unhealthy" in found.advice


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"horizon": 51}, "less than or equal to 50"),
        ({"space": "pixels"}, "'latent' or 'observation'"),
        ({"episodes": [(np.zeros((5, 5)), np.zeros((4, 1)))]}, "longest has 4"),
        ({"episodes": [(np.zeros((15, 4)), np.zeros((14, 1)))]}, r"observations\[0\] has 4 numbers"),
        ({"episodes": [(np.zeros((15, 5)), np.zeros((9, 1)))]}, "15 observations and 9 actions"),
        ({"episodes": [(np.zeros((5100, 5)), np.zeros((5099, 1)))], "horizon": 50}, "limit is 250,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(cartpole, options, cause):
    with pytest.raises(RequestError, match=cause):
        cartpole.diagnose(**options)
