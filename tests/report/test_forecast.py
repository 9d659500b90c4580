"""The baselines and the error measure, on systems whose answers are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan_training.episodes.logs.resample import wrap
from rhoplan_training.report import forecast
from rhoplan_training.report.findings import Errors, PlanTime, prediction_warnings, speed_warnings
from rhoplan_training.report.forecast import Windows


def wheel(seed, size):
    """A damped wheel that goes round many times. Its angle is recorded wrapped."""
    actions, states = np.random.default_rng(seed).uniform(-1, 3, (300, 1)), [np.zeros(2)]
    for (torque,) in actions:
        angle, speed = states[-1]
        states.append(np.array([wrap(angle + 0.1 * speed), 0.8 * speed + 0.5 * torque]))
    return Episode(np.array(states)[:, :size], actions)


def manifest_of(episode, **fields):
    entry = Entry(name="state", shape=episode.observations.shape[1:])
    interface = Interface(observation=[entry], action_low=[-1], action_high=[3], **fields)
    features = interface.features(episode.observations)
    return SimpleNamespace(interface=interface, normalisation=Normalisation.of(features))


def windows_of(episode, manifest):
    starts = forecast.spread_starts([episode], 10, manifest.interface.frames, 1000)
    return Windows.at(starts, [episode], 10, manifest)


def test_the_linear_baseline_solves_a_linear_system_across_the_wrap():
    train, heldout = wheel(0, 2), wheel(1, 2)
    manifest = manifest_of(train, angles=[0])
    linear, test = forecast.linear(windows_of(train, manifest)), windows_of(heldout, manifest)

    def worst(predictor):
        return np.abs(forecast.misses(predictor(test), test, manifest.interface)).max()

    assert worst(linear) < 1e-3
    assert worst(lambda windows: linear(windows) + np.array([2 * np.pi, 0])) < 1e-3
    assert worst(forecast.shuffled(linear)) > 1
    assert worst(forecast.persistence) > 1


def test_windows_hold_the_features_that_the_model_was_trained_on():
    episode = wheel(0, 1)
    manifest = manifest_of(episode, angles=[0], frames=3)
    windows = windows_of(episode, manifest)
    features = manifest.normalisation.apply(manifest.interface.features(episode.observations))
    np.testing.assert_array_equal(windows.features, features[2:291])
    np.testing.assert_allclose(windows.actions[0], (episode.actions[2:12] - 1) / 2, atol=1e-6)


def test_windows_never_cross_an_episodes_end():
    episodes = [Episode(np.zeros((length + 1, 1)), np.zeros((length, 1))) for length in (11, 4, 10)]
    assert forecast.spread_starts(episodes, 10, 1, 99) == [(0, 0), (0, 1), (2, 0)]
    assert forecast.spread_starts(episodes, 10, 4, 99) == [(0, 1)]


def test_an_angles_spread_is_taken_round_the_circle():
    observations = np.array([[3.1, 0.1], [-3.1, 0.1]])
    interface = manifest_of(wheel(0, 2), angles=[0]).interface
    assert forecast.spreads(observations, interface).tolist() == [pytest.approx(np.pi - 3.1), 0]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, None),
        ({"shuffled_actions": 1.05}, "ignores actions"),
        ({"linear": 0.9}, "loses to a linear one"),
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
