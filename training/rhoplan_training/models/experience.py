"""What one round learns from, and how much each part counts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan.runtime.dynamics import Dynamics
from rhoplan_training.models.rehearsal import Correction, Transitions, encode, find_change, imagine
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.device import training_device

# Of training, beside 1 for the new episodes.
_EARLIER, _IMAGINED = 0.5, 0.33


@dataclass(frozen=True)
class Experience:
    """A first round has only `episodes`. The rest takes a model."""

    episodes: Sequence[Episode]  # Real ones, in the robot's units.
    encoded: Sequence[Episode] = ()  # The same, as z.
    imagined: Sequence[Episode] = ()  # As z.
    weights: Sequence[float] | None = None  # Of each decision of each episode, the real ones first.
    correction: Correction | None = None  # None if the robot seems not to have changed.

    @classmethod
    def rehearsed(
        cls, model: Dynamics, new: Sequence[Episode], earlier: Sequence[Episode], heldout: Sequence[Episode], seed: int
    ) -> Self:
        """`heldout` gives the usual errors, to tell a change by. Without it, the robot is taken to be the same."""
        fresh = encode(model, new)
        correction = find_change(model, Transitions.of(fresh), heldout) if heldout else None
        earlier = [] if correction else earlier  # They are of the robot as it was.
        known = encode(model, earlier)
        imagined = imagine(model, Transitions.of([*fresh, *known]), correction, seed)
        weights = [
            share / sum(map(len, paths))
            for paths, share in ((fresh, 1), (known, _EARLIER), (imagined, _IMAGINED))
            for _ in paths
        ]
        return cls([*new, *earlier], [*fresh, *known], imagined, weights, correction)

    def encoded_windows(self) -> Windows:
        """Of the real and the imagined, with z as the features. Rewards and ends are left out."""
        bare = [Episode(path.observations, path.actions) for path in (*self.encoded, *self.imagined)]
        size, actions = bare[0].observations.shape[1], bare[0].actions.shape[1]
        plain = Interface(
            observation=(Entry(name="z", shape=(size,)),), action_low=(-1,) * actions, action_high=(1,) * actions
        )
        return Windows(bare, plain, Normalisation(mean=(0,) * size, scale=(1,) * size), training_device())
