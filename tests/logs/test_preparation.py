"""From samples to a data set: periods, gaps, angles, bounds, history and the held-out part."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.resample import as_decisions, resample, wrap
from rhoplan_training.episodes.logs.split import hold_out


@pytest.fixture
def read(tmp_path):
    def read(*tables, repeat=None, **options):
        for number, columns in enumerate(tables):
            pl.DataFrame(columns, nan_to_null=True, strict=False).write_csv(tmp_path / f"{number}.csv")
        return read_corpus([tmp_path], LogOptions(**{"observation": ["x"], "action": ["u"]} | options), repeat)

    return read


def ramp(times):
    return {"time": times, "x": 3 * times, "u": np.floor(times * 10 + 1e-9), "r": np.ones(len(times))}


def test_two_periods_become_the_slower_and_a_fast_log_gets_longer_decisions(read):
    corpus = read(ramp(np.arange(501) * 0.002), ramp(np.arange(201) * 0.005), reward="r")
    assert (corpus.interface.period_s, corpus.interface.action_repeat) == (0.02, 4)
    assert len(corpus.decisions) == 2
    for episode in corpus.decisions:
        np.testing.assert_allclose(episode.observations[:, 0], 0.06 * np.arange(51), atol=1e-9)
        np.testing.assert_allclose(episode.actions[:, 0], np.arange(50) // 5, atol=1e-9)
        np.testing.assert_allclose(episode.rewards, 4)


@pytest.mark.parametrize(
    ("options", "period_s", "repeat"),
    [
        ({"repeat": 1}, 0.005, 1),
        ({"decision_period": 0.05}, 0.05, 10),
        ({"decision_period": 0.012}, 0.012, 2),
    ],
)
def test_the_decision_period_can_be_chosen(read, options, period_s, repeat):
    corpus = read(ramp(np.arange(201) * 0.005), **options)
    assert (corpus.interface.period_s, corpus.interface.action_repeat) == (period_s, repeat)
    np.testing.assert_allclose(np.diff(corpus.decisions[0].observations[:, 0]), 3 * period_s)


def resonance(hertz, noise=0.0, gain=0.0):
    """Sampled at 600 Hz, and driven by noise less `gain` times the reading."""
    rng, pole, state, rows = np.random.default_rng(0), np.exp((-0.1 + 1j) * 2 * np.pi * hertz / 600), 0j, []
    for step in range(3000):
        seen = state.imag + noise * rng.normal()
        rows.append((step / 600, seen, rng.normal() - gain * seen))
        state = pole * state + (1 - abs(pole)) ** 0.5 * rows[-1][2]
    return dict(zip(("time", "x", "u"), np.array(rows).T, strict=True))


@pytest.mark.parametrize(("hertz", "repeats"), [(70, (1, 2)), (25, (4, 5, 6)), (3, (12,))])
def test_a_decision_is_short_enough_to_see_a_fast_plant(read, hertz, repeats):
    corpus = read(resonance(hertz))
    assert corpus.interface.action_repeat in repeats
    assert corpus.interface.period_s == pytest.approx(corpus.interface.action_repeat / 600, rel=1e-3)
    assert ("too quickly" in corpus.warnings[0]) == (hertz > 3)


def test_noise_and_vibration_do_not_shorten_a_decision(read):
    assert read(resonance(3, noise=1)).interface.action_repeat == 12
    assert read(resonance(1, noise=1, gain=0.3), observation_before_action=True).interface.action_repeat == 12
    shaken = resonance(3)
    assert read(shaken | {"x": shaken["x"] + np.sin(440 * shaken["time"])}).interface.action_repeat == 12


def test_a_lost_sample_is_bridged_but_a_gap_or_a_restart_splits(read):
    times = np.concatenate([np.delete(np.arange(20), 7), np.arange(30, 40), np.arange(5)]) * 0.1
    corpus = read(ramp(times))
    assert [len(episode) for episode in corpus.samples] == [19, 9, 4]
    np.testing.assert_allclose(corpus.samples[0].observations[:, 0], 0.3 * np.arange(20))
    assert corpus.samples[0].actions[5:9, 0] == pytest.approx([5, 6, 6, 8])
    assert "row 31, column 'time': steps back" in corpus.warnings[0]
    assert "row 21, column 'time': gaps" in corpus.warnings[1]


@pytest.mark.parametrize("lag", [0, 0.001])
def test_topics_sampled_apart_are_joined(read, lag):
    """Each state has a row of its own, and so has the command that follows it."""
    steps = np.arange(40) // 2
    is_state = np.arange(40) % 2 == 0
    table = {
        "time": steps * 0.1 + lag * ~is_state,
        "x": np.where(is_state, steps, np.nan),
        "u": np.where(is_state, np.nan, steps),
    }
    corpus = read(table)
    (episode,) = corpus.samples
    assert corpus.interface.period_s == 0.1
    assert len(episode) >= 18
    np.testing.assert_allclose(episode.observations[:, 0], np.arange(len(episode) + 1), atol=0.02)
    np.testing.assert_allclose(episode.actions[:, 0], np.arange(len(episode)), atol=0.02)
    assert "row 3, column 'x': empty cells are interpolated" in corpus.warnings[0]


def test_a_sensor_that_drops_out_is_not_invented(read):
    table = ramp(np.arange(30) * 0.1)
    table["y"] = np.where((np.arange(30) < 10) | (np.arange(30) >= 20), 1.0, np.nan)
    corpus = read(table, observation=["x", "y"])
    assert [len(episode) for episode in corpus.samples] == [9, 9]
    assert "row 12, column 'time': rows are left out" in corpus.warnings[0]


def test_an_angle_is_interpolated_the_short_way_round(read):
    times = np.delete(np.arange(60), 31) * 0.1  # The lost sample lies at the wrap.
    table = ramp(times) | {"x": wrap(times)}
    corpus = read(table, angle=["X"])
    assert corpus.interface.kinds.angles == (0,)
    np.testing.assert_allclose(wrap(corpus.samples[0].observations[:, 0] - np.arange(60) * 0.1), 0, atol=1e-9)
    assert "'x' wraps by 2π" in read(table).refusals[0]
    with pytest.raises(RhoplanError, match="give --degrees x"):
        read(table | {"x": np.degrees(table["x"])}, angle=["x"])


def test_bounds_and_constant_columns(read):
    table = ramp(np.arange(101) * 0.1) | {"c": np.full(101, 0.1), "k": np.full(101, 1500)}
    corpus = read(table, observation=["x", "c"], action=["u", "k"])
    assert (corpus.interface.action_low, corpus.interface.action_high) == ((0, 1500), (99, 1500))
    assert "never change, so nothing is learned of them: 'c'" in corpus.warnings[0]
    assert "Action 1 never changes" in corpus.warnings[1]
    wide = read(table, action_low=[-500])
    assert (wide.interface.action_low, wide.interface.action_high) == ((-500,), (99,))
    assert "the logs cover 0 to 99" in wide.warnings[0]
    with pytest.raises(RhoplanError, match="no action ever changes"):
        read(table, action=["k"]).dataset()


def pendulum():
    rng, angle, speed, rows = np.random.default_rng(0), 3.0, 0.0, []
    for torque in rng.uniform(-4, 4, 2000):
        rows.append((np.cos(angle), np.sin(angle), angle, speed, torque))
        speed += 0.05 * (3 * torque - 10 * np.sin(angle) - 0.03 * speed)
        angle += 0.05 * speed
    return dict(zip("csavu", np.array(rows).T, strict=True))


def test_an_angle_that_never_wraps_is_pointed_out(read):
    assert read(pendulum(), observation=list("av")).warnings == [
        "'a' acts like an angle that goes round many times. If it is, give it to --angle."
    ]
    assert read(pendulum(), observation=list("av"), angle=["a"]).warnings == []


def test_frames_are_stacked_only_when_asked_for(read):
    assert read(pendulum(), observation=list("cs")).interface.frames == 1
    assert read(pendulum(), observation=list("cs"), frames=65).interface.frames == 65


def counting(length, first=0, terminated=False):
    steps = first + np.arange(length + 1.0)
    return Episode(steps[:, None], steps[:-1, None], steps[:-1], terminated)


def test_a_termination_survives_a_longer_period():
    episode, interface = counting(7, terminated=True), Interface(observation=[], action_low=[0], action_high=[9])
    for coarse in (as_decisions(episode, 3, interface), resample(episode, np.arange(8.0), 3, interface)):
        assert coarse.observations[:, 0].tolist() == [1, 4, 7]
        assert (coarse.actions[:, 0].tolist(), coarse.rewards.tolist()) == ([2, 5], [6, 15])


def test_one_recording_gives_eight_long_pieces():
    train, heldout = hold_out([counting(2000)], frames=1)
    assert [len(piece) for piece in heldout] == [60] * 8
    assert sum(map(len, train)) == 2000 - 8 * 62


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.integers(1, 30) | st.integers(1, 900), max_size=60), st.integers(48, 400), st.integers(1, 3))
def test_the_parts_share_nothing_and_keep_every_row_in_step(lengths, longest, frames):
    episodes = [counting(length, 1000 * at, True) for at, length in enumerate([*lengths, longest])]
    train, heldout = hold_out(episodes, frames)
    seen = [np.concatenate([piece.observations[:, 0] for piece in part]) for part in (train, heldout)]
    assert not set(seen[0]) & set(seen[1])
    assert min(map(len, heldout)) >= 9 + frames
    assert sum(map(len, episodes)) - sum(map(len, train + heldout)) in range(4 * len(heldout) + 1)
    for piece in train + heldout:
        assert piece.observations[:-1, 0].tolist() == piece.actions[:, 0].tolist() == piece.rewards.tolist()
        number, step = divmod(int(piece.observations[-1, 0]), 1000)
        assert piece.terminated == (step == len(episodes[number]))
