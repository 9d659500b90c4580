"""What one round learns from, and how much each part counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rhoplan.bundle.episodes import Episode
from rhoplan.runtime.dynamics import Dynamics
from rhoplan_training.rounds.rehearsal import Correction, Transitions, find_change, imagine, paths_of

# Of training, beside 1 for the new episodes.
_EARLIER, _IMAGINED = 0.5, 0.33


@dataclass(frozen=True)
class Lessons:
    """`episodes` are the real ones, in the robot's units. `paths` are the same as z, and then the imagined ones."""

    episodes: list[Episode]
    paths: list[Episode]
    weights: list[float]  # Of each decision of each path.
    correction: Correction | None  # None if the robot seems not to have changed.

    @classmethod
    def of(
        cls, model: Dynamics, new: Sequence[Episode], earlier: Sequence[Episode], heldout: Sequence[Episode], seed: int
    ) -> Self:
        """`heldout` gives the usual errors, to tell a change by. Without it, the robot is taken to be the same."""
        fresh = paths_of(model, new)
        correction = find_change(model, Transitions.of(fresh), heldout) if heldout else None
        earlier = [] if correction else earlier  # They are of the robot as it was.
        known = paths_of(model, earlier)
        imagined = imagine(model, Transitions.of([*fresh, *known]), correction, seed)
        weights = [
            share / sum(map(len, paths))
            for paths, share in ((fresh, 1), (known, _EARLIER), (imagined, _IMAGINED))
            for _ in paths
        ]
        return cls([*new, *earlier], [*fresh, *known, *imagined], weights, correction)

    @property
    def real(self) -> list[Episode]:
        return self.paths[: len(self.episodes)]

    @property
    def imagined(self) -> list[Episode]:
        return self.paths[len(self.episodes) :]
