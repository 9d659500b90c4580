"""A few readings that no plant gave are left out and named. Rare but real motion is not."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from commands import train
from lift import run
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan_training.episodes.logs.corpus import merge
from rhoplan_training.episodes.logs.log import Log
from rhoplan_training.episodes.logs.options import LogOptions

ROWS = 1200


def merged(*episodes):
    log = Log(Path("lift"), (Entry(name="z"), Entry(name="v")), list(episodes), 0.1, action_names=("force",))
    return merge([log], LogOptions(), None, [])


def transitions(episodes):
    return {
        (*each.observations[at], *each.actions[at], *each.observations[at + 1])
        for each in episodes
        for at in range(len(each))
    }


def test_inspect_names_one_reading_of_9999(tmp_path):
    episode = run(0, ROWS - 1)
    table = np.column_stack([0.1 * np.arange(ROWS), episode.observations, np.append(episode.actions, 0)])
    table[700, 1] = 9999
    np.savetxt(tmp_path / "log.csv", table, "%.9g", ",", header="time,z,v,force", comments="")
    result = train("inspect", tmp_path / "log.csv", "--observation", "z,v", "--action", "force", "--json")
    assert [each for each in result["warnings"] if "step 700: 'z' reads 9999" in each]
    assert result["observation_max"][0] < 5 and result["transitions"] == ROWS - 3


@given(
    st.dictionaries(st.integers(0, ROWS), st.sampled_from([9999, -9999, 65535, -999, 1e20]), min_size=1, max_size=5),
    st.integers(0, 1),
    st.sampled_from([1, 3, 10]),
    st.sampled_from([0, 5e5]),
)
def test_exactly_the_steps_that_touch_a_glitch_are_lost(marks, column, length, offset):
    clean = run(1, ROWS)
    clean = Episode(clean.observations + offset, clean.actions)
    seen = clean.observations.copy()
    for row, value in marks.items():
        seen[row : row + length, column] = value
    assert transitions(merged(Episode(seen, clean.actions)).samples) == transitions([clean]) & transitions(
        [Episode(seen, clean.actions)]
    )


def test_a_glitch_in_an_action_does_not_become_its_bound():
    episode = run(0, ROWS)
    episode.actions[50] = 9999
    corpus = merged(episode)
    assert corpus.interface.action_high[0] <= 3 and "'force' reads 9999" in corpus.warnings[0]


@pytest.mark.parametrize("level", [np.linspace(0, 3000, ROWS + 1), np.full(ROWS + 1, 20.0)], ids=["wide", "constant"])
def test_so_it_is_in_a_wide_column_and_in_a_constant_one(level):
    episode = run(0, ROWS)
    episode.observations[:, 1] = np.where(np.arange(ROWS + 1) == 9, 9999, level)
    assert max(each.observations[:, 1].max() for each in merged(episode).samples) == level.max()


def rare(rng):
    rows, few = np.arange(ROWS + 1), rng.random(ROWS + 1) < 0.01
    return {
        "a flag": few * 1.0,
        "a flag that is on once": (rows == 7) * 1.0,
        "a heater that is seldom on": few * 3000.0,
        "a touch sensor": few * rng.uniform(4, 6, len(rows)) + (rows == 3) * 0.01,
        "a heavy tail": rng.standard_t(3, len(rows)),
        "an angle that wraps once": (np.pi - 0.002 + 0.004 * (rows == 9) + rng.normal(0, 3e-4, len(rows)) + np.pi)
        % (2 * np.pi)
        - np.pi,
        "a late setpoint": 20 + 5.0 * (rows > ROWS - 30) + 0.5 * (rows > 500),
    }


@pytest.mark.parametrize("name", rare(np.random.default_rng(0)))
def test_what_is_rare_but_real_is_kept(name):
    episode = run(0, ROWS)
    episode.observations[:, 1] = rare(np.random.default_rng(0))[name]
    assert [len(each) for each in merged(episode).samples] == [ROWS]


def test_a_short_episode_at_another_place_is_kept():
    away = run(1, 20)
    assert [len(each) for each in merged(run(0, ROWS), Episode(away.observations + 1e5, away.actions)).samples] == [
        ROWS,
        20,
    ]
