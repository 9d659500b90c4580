import time

import numpy as np
import pytest

from rhoplan.planning.cem import Search, _noise, cem
from rhoplan.planning.deadline import Deadline, OutOfTime
from rhoplan.planning.objectives import Anchored
from rhoplan.planning.strategies import Strategy, exits_under, ranked, roll_out

A = np.array([[1.0, 0.3], [0.0, 0.9]], np.float32)
B = np.array([[0.05], [0.4]], np.float32)
START = np.array([[0.6, -0.2]], np.float32)
HORIZON, EFFORT = 4, 0.3


def linear_step(z, actions):
    return z @ A.T + actions @ B.T


def quadratic(latents, actions):
    return -np.square(latents[1:]).sum(axis=(0, 2)) - EFFORT * np.square(actions).sum(axis=(0, 2))


def riccati_optimum():
    cost, gains = np.eye(2), []
    for _ in range(HORIZON):
        gains.append(np.linalg.solve(EFFORT + B.T @ cost @ B, B.T @ cost @ A))
        cost = np.eye(2) + A.T @ cost @ (A - B @ gains[-1])
    state, actions = START[0], []
    for gain in reversed(gains):
        actions.append(-gain @ state)
        state = A @ state + B @ actions[-1]
    return np.array(actions)


def search(score, iterations=12, bound=1.0, deadline=None):
    starts = np.zeros((HORIZON, 1, 1), np.float32)
    settings = Search(candidates=128, iterations=iterations, spread=0.6, correlation=0.3)
    rng = np.random.default_rng(0)
    return cem(score, lambda a: np.clip(a, -bound, bound), starts, settings, rng, deadline or Deadline())


def score(actions):
    return Strategy(linear_step).score(quadratic, START, actions)


@pytest.mark.parametrize(("weight", "best"), [(1.0, 0.7), (10.0, 0.25)])
def test_an_anchor_holds_the_plan_as_near_as_its_weight_says(weight, best):
    """a − weight × (a − 0.2)² peaks at 0.2 + 1 / (2 × weight)."""
    objective = Anchored(lambda _, actions: actions.sum(axis=(0, 2)), np.full((HORIZON, 1), 0.2, np.float32), weight)
    result = search(lambda actions: Strategy(linear_step).score(objective, START, actions))
    np.testing.assert_allclose(result.actions, best, atol=0.02)


def test_finds_the_optimum_of_a_linear_system():
    optimum = riccati_optimum()
    result = search(score)
    assert np.abs(optimum).max() > 0.2
    np.testing.assert_allclose(result.actions, optimum, atol=0.01)
    assert result.score == pytest.approx(score(optimum[:, None].astype(np.float32))[0], abs=1e-3)


def test_a_bound_that_cuts_off_the_optimum_is_reached():
    assert search(score, bound=0.1).actions[0, 0] == pytest.approx(-0.1, abs=0.005)


def test_a_cascade_ranks_by_the_deep_score_alone():
    actions = np.random.default_rng(0).uniform(-1, 1, (HORIZON, 32, 1)).astype(np.float32)
    sketch = lambda z, a: linear_step(z, a) * 0.8  # noqa: E731
    scores = Strategy(linear_step, sketch).score(quadratic, START, actions)
    finalists = np.argsort(-quadratic(roll_out(sketch, START, actions), actions))[:8]
    assert set(np.flatnonzero(np.isfinite(scores))) == set(finalists)
    np.testing.assert_allclose(scores[finalists], score(actions)[finalists], rtol=1e-6)


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
def test_a_non_finite_score_ranks_last(poison):
    result = search(lambda actions: ranked(np.where(actions[0, :, 0] > 0, np.float32(poison), score(actions))))
    np.testing.assert_allclose(result.actions, riccati_optimum(), atol=0.02)


def test_with_no_finite_score_the_start_is_returned():
    result = search(lambda actions: np.full(actions.shape[1], -np.inf, np.float32))
    assert result.score is None and result.iterations == 12 and not result.actions.any()


def test_a_deadline_inside_an_iteration_keeps_the_one_before():
    calls = []

    def interrupted(actions):
        calls.append(1)
        if len(calls) == 3:
            raise OutOfTime
        return score(actions)

    result = search(interrupted)
    assert result.iterations == 2
    np.testing.assert_array_equal(result.actions, search(score, iterations=2).actions)


def test_an_iteration_that_would_not_fit_is_not_started(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slow(actions):
        now[0] += 1.0
        return score(actions)

    assert search(slow, deadline=Deadline(4.5)).iterations == 4
    assert now[0] == 4.0


def test_noise_has_unit_variance_and_the_asked_correlation():
    noise = _noise(np.random.default_rng(0), (5, 20_000, 1), 0.7)[..., 0]
    np.testing.assert_allclose(noise.std(axis=1), 1, atol=0.02)
    np.testing.assert_allclose(np.diag(np.corrcoef(noise), 1), 0.7, atol=0.02)


def test_a_row_takes_the_shallowest_exit_under_the_threshold():
    difficulty = np.array([[0.1, 0.0], [0.9, 0.2], [1.0, 1.0]], np.float32)
    assert exits_under(difficulty, 0.5).tolist() == [0, 1, 2]
    assert exits_under(difficulty, 0.0).tolist() == [2, 2, 2]
    assert exits_under(difficulty, 1.0).tolist() == [0, 0, 0]
