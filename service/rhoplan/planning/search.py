"""What a search is: where to look next, given how the last candidates did. It never runs the model.

Its state is a value that goes in and comes out. Plans are (horizon, candidates, size), with the bounds at ±1.
"""

from collections.abc import Sequence
from typing import Protocol, TypeVar

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.ranking import Elites, Scored
from rhoplan.planning.task import Verdict, Work

S = TypeVar("S")


class Search(Protocol[S]):
    @property
    def candidates(self) -> int: ...

    @property
    def elites(self) -> int: ...

    @property
    def watched(self) -> int:
        """How many of an iteration's first candidates `refit` needs to see whole."""

    @property
    def closing(self) -> int:
        """How many plans `finalists` gives."""

    def start(self, starts: Floats) -> S: ...

    def draw(self, state: S, first: int, count: int, rng: np.random.Generator) -> Floats:
        """`count` of an iteration's candidates, from number `first` on. They are asked for in order."""

    def refit(self, state: S, elites: Elites, watched: Sequence[Verdict], best: Scored) -> Work[S]:
        """`best` is the leader over all iterations so far."""

    def finalists(self, state: S) -> Floats:
        """What the last iteration suggests. None of it is returned unless it is scored first."""

    def choose(self, state: S, finalist: Scored, best: Scored) -> Scored: ...
