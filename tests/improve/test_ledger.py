"""The split of new episodes, given what a bundle remembers."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lift import run
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.store import read_bundle
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.split import cut
from rhoplan_training.rounds.ledger import LEDGER_FILE, Ledger

FIXTURES = Path(__file__).parents[1] / "fixtures"
EMPTY = Ledger(np.empty(0, np.uint64), np.empty(0, np.uint64))
LONG = run(0, 1200)


def rows(episodes):
    return {row.tobytes() for episode in episodes for row in episode.observations}


def test_one_long_episode_is_split_by_time_and_the_same_way_when_given_again():
    first = EMPTY.split([LONG], 3)
    assert len(first.heldout) > 1 and not rows(first.train) & rows(first.heldout)
    again = EMPTY.noting(first.train, first.heldout).split([LONG], 3)
    assert (rows(again.train), rows(again.heldout)) == (rows(first.train), rows(first.heldout))


@given(st.integers(100, 1100), st.integers(1, 20))
def test_a_recording_that_has_grown_keeps_its_held_out_part(length, frames):
    first = EMPTY.split([cut(LONG, 0, length)], 1)
    later = EMPTY.noting(first.train, first.heldout).split([LONG], frames)
    assert not rows([*later.train, *later.earlier]) & rows([*first.heldout, *later.heldout])
    assert len(rows(later.heldout) & rows(first.train)) <= 1


def test_an_episode_that_is_there_twice_is_not_on_both_sides():
    split = EMPTY.split([LONG, run(1, 300), LONG], 1)
    assert not rows(split.train) & rows(split.heldout)


def test_only_held_out_episodes_are_refused():
    with pytest.raises(RhoplanError, match="held out all of these"):
        EMPTY.noting([], [LONG]).split([LONG], 1)


def test_a_stored_ledger_still_knows_its_episodes():
    # Written by `Ledger.file`, having trained on the first 30 of these decisions and held out the last 29.
    ramp = Episode(np.arange(122.0).reshape(61, 2) / 7, np.arange(60.0)[:, None] / 3)
    bundle = read_bundle(FIXTURES / "world-model-v1")
    stored = replace(bundle, files={**bundle.files, LEDGER_FILE: (FIXTURES / "ledger-v1.npz").read_bytes()})
    split = Ledger.of(stored).split([ramp], 1)
    assert (rows(split.train), rows(split.heldout)) == (rows([cut(ramp, 0, 30)]), rows([cut(ramp, 31, 60)]))
