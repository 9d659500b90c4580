"""The baselines and the error measure, on systems whose answers are known."""

import numpy as np
import pytest

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface
from rhoplan_training.checks.report import baselines, forecast
from rhoplan_training.checks.report.findings import Errors, PlanTime, prediction_warnings, speed_warnings
from rhoplan_training.checks.report.forecast import Windows
from rhoplan_training.episodes.logs.resample import wrap


def wheel(seed, size):
    """A damped wheel that goes round many times. Its angle is recorded wrapped."""
    actions, states = np.random.default_rng(seed).uniform(-1, 3, (300, 1)), [np.zeros(2)]
    for (torque,) in actions:
        angle, speed = states[-1]
        states.append(np.array([wrap(angle + 0.1 * speed), 0.8 * speed + 0.5 * torque]))
    return Episode(np.array(states)[:, :size], actions)


def interface_of(episode):
    entry = Entry(name="state", shape=episode.observations.shape[1:])
    return Interface(observation=[entry], action_low=[-1], action_high=[3], kinds={"angles": [0]})


def windows_of(episode, earlier=0):
    return Windows.at(
        forecast.spread_starts([episode], earlier, 10, 1000), [episode], earlier, 10, interface_of(episode)
    )


def worst(predictor, size, earlier=0):
    heldout = wheel(1, size)
    test = windows_of(heldout, earlier)
    return np.abs(forecast.misses(predictor(test), test, interface_of(heldout))).max()


@pytest.mark.parametrize("reach", [3, 64])
def test_the_linear_baseline_solves_a_linear_system_across_the_wrap(reach):
    training = windows_of(wheel(0, 2))
    linear = baselines.linear(training, baselines.Inputs(training, interface_of(wheel(0, 2)), 0, 0), reach)
    assert worst(linear, 2) < 1e-3
    assert worst(lambda windows: linear(windows) + np.array([2 * np.pi, 0]), 2) < 1e-3
    assert worst(forecast.shuffled(linear), 2) > 1
    assert worst(baselines.persistence, 2) > 1


def test_the_mlp_baseline_carries_its_own_predictions_into_its_past():
    """The speed is not observed, so only the last change and action tell it."""
    training = windows_of(wheel(0, 1), earlier=1)
    mlp = baselines.small_mlp(training, baselines.Inputs(training, interface_of(wheel(0, 1)), 1, 1), 500)
    test = windows_of(wheel(1, 1), earlier=1)
    errors = forecast.misses(mlp(test), test, interface_of(wheel(1, 1)))
    assert np.sqrt(np.square(errors).mean()) < 0.1 < 1 < worst(baselines.persistence, 1)


def test_windows_hold_the_past_that_there_is():
    episode = wheel(0, 1)
    windows = Windows.at([(0, 1), (0, 5)], [episode], 2, 10, interface_of(episode))
    np.testing.assert_array_equal(
        windows.history[:, :, 0], [[np.nan, *episode.observations[:2, 0]], episode.observations[3:6, 0]]
    )
    np.testing.assert_allclose(windows.past_actions[1], (episode.actions[3:5] - 1) / 2, atol=1e-6)
    np.testing.assert_allclose(windows.actions[1], (episode.actions[5:15] - 1) / 2, atol=1e-6)


def test_windows_never_cross_an_episodes_end():
    episodes = [Episode(np.zeros((length + 1, 1)), np.zeros((length, 1))) for length in (11, 4, 10)]
    assert forecast.spread_starts(episodes, 0, 10, 99) == [(0, 0), (0, 1), (2, 0)]
    assert forecast.spread_starts(episodes, 3, 10, 99) == [(0, 1)]


def test_an_angles_spread_is_taken_round_the_circle():
    observations = np.array([[3.1, 0.1], [-3.1, 0.1]])
    interface = interface_of(wheel(0, 2))
    assert forecast.spreads(observations, interface).tolist() == [pytest.approx(np.pi - 3.1), 0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"shuffled_actions": 1.05}, "ignores actions"),
        ({"linear": 0.9, "mlp": 0.9}, None),
        ({"linear": 0.5, "mlp": 0.6}, "loses to a linear one, with 2 times"),
        ({"mlp": 0.25}, "loses to a small MLP, with 4 times"),
        ({"persistence": 0.9}, "nothing changes"),
        ({"model": None}, "not finite"),
    ],
)
def test_each_fault_has_its_warning(changes, expected):
    errors = Errors(**{"model": 1, "persistence": 3, "linear": 2, "shuffled_actions": 2} | changes)
    assert [expected in warning for warning in prediction_warnings(errors, {})] == [True] * bool(expected)


def test_one_bad_column_is_not_hidden_by_the_mean():
    good = Errors(model=1, persistence=3, linear=2, shuffled_actions=2)
    (warning,) = prediction_warnings(good, {"a": good, "b": good.model_copy(update={"linear": 0.5})})
    assert warning.endswith("loses to a linear one on 'b'.")


def test_plan_time_is_judged_by_its_slow_tail():
    times = PlanTime(preset="auto", plans=40, median_ms=15, p95_ms=25)
    assert speed_warnings(times, 0.03) == []
    assert "too slow" in speed_warnings(times, 0.02)[0]
    assert "unknown" in speed_warnings(times, None)[0]
