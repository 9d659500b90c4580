"""What every reader yields, and the few things that several readers need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.declared import action_columns, columns_of, places_of
from rhoplan_training.episodes.logs.options import Declarations
from rhoplan_training.episodes.logs.split import cut
from rhoplan_training.episodes.table import listing
from rhoplan_training.episodes.table_text import name_key

Values = NDArray[np.float64]

_LARGEST = 1e30  # Beyond this, a value is some logger's mark for "missing", and overflows float32.


@dataclass(frozen=True)
class Log:
    """One file's episodes, at the rate at which they were recorded."""

    path: Path
    observation: tuple[Entry, ...]
    episodes: list[Episode]
    period_s: float | None = None
    times: list[Values] | None = None  # Of each episode's observations, in seconds. None if evenly spaced.
    bounds: tuple[Values, Values] | None = None  # Of the actions, if the file declares them.
    warnings: list[str] = field(default_factory=list)
    action_names: tuple[str, ...] = ()
    disturbance_names: tuple[str, ...] = ()  # They follow the actions, in each episode's `actions`.
    declared: Declarations = field(default_factory=Declarations)  # By the file itself.
    action_repeat: int | None = None  # Set for a controller's recording, whose rows are decisions of so many steps.
    clock: list[Values] | None = None  # When a controller got each observation, in seconds. It may not be the plant's.
    command_period_s: float | None = None  # Between commands, where they came at a steady rate of their own.

    @property
    def columns(self) -> list[str]:
        return columns_of(self.observation)

    @property
    def action_columns(self) -> list[str]:
        return action_columns(self.action_names, self.episodes[0].actions.shape[1] - len(self.disturbance_names))

    def with_action_names(self, names: Sequence[str]) -> "Log":
        discrete = tuple(
            each.model_copy(update={"name": names[at]})
            for each in self.declared.discrete
            for at in places_of(each.name, self.action_columns)
        )
        return replace(
            self, action_names=tuple(names), declared=self.declared.model_copy(update={"discrete": discrete})
        )

    def without(self, skipped: Sequence[NDArray[np.bool_]], warnings: Sequence[str]) -> "Log":
        """With each episode cut at the steps that its mask marks. `warnings` are added."""
        if not any(mask.any() for mask in skipped):
            return self
        pieces = [
            (number, start + 1, stop)
            for number, mask in enumerate(skipped)
            for start, stop in pairwise([-1, *np.flatnonzero(mask).tolist(), len(mask)])
            if stop > start + 1
        ] or [(0, 0, 0)]  # An episode of no steps still says what the columns are.
        times, clock = (
            each and [each[number][start : stop + 1] for number, start, stop in pieces]
            for each in (self.times, self.clock)
        )
        episodes = [cut(self.episodes[number], start, stop) for number, start, stop in pieces]
        return replace(self, episodes=episodes, times=times, clock=clock, warnings=[*self.warnings, *warnings])

    def check(self) -> None:
        if not self.episodes:
            raise RhoplanError(f"{self.path} has no two consecutive observations to learn from")
        for number, episode in enumerate(self.episodes):
            where, steps = f"{self.path}, episode {number}", len(episode)
            parts = {
                "observation": episode.observations,
                "action": episode.actions,
                "reward": episode.rewards,
            }
            for name, values in parts.items():
                if values is None:
                    continue
                if len(values) != steps + (name == "observation"):
                    raise RhoplanError(f"{where}: {len(values)} {name}s do not fit {steps} actions")
                if not (sound := np.abs(values) < _LARGEST).all():
                    at = tuple(np.argwhere(~sound)[0])
                    raise RhoplanError(f"{where}, step {at[0]}: the {name} holds {values[at]}")


def flat(values: ArrayLike) -> Values:
    """(rows, ...) to (rows, size)."""
    array = np.asarray(values, dtype=np.float64)
    return array.reshape(len(array), int(np.prod(array.shape[1:])))


def spans(starts: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Slices of rows, given the rows that begin one. The first row always does."""
    edges = [0, *(np.flatnonzero(starts[1:]) + 1).tolist(), len(starts)]
    return list(pairwise(edges))


def pick(names: Sequence[str], wanted: Sequence[str], owner: str) -> list[int]:
    """The position of each wanted name, whatever its case and spaces."""
    keys = {name_key(name): at for at, name in enumerate(names)} | {name: at for at, name in enumerate(names)}
    for name in wanted:
        if name not in keys and name_key(name) not in keys:
            raise RhoplanError(f"{owner} has no {quote(name)}. It has: {listing(names)}")
    return [keys[name if name in keys else name_key(name)] for name in wanted]


def real_ends(lengths: ArrayLike, flags: ArrayLike, warnings: list[str]) -> NDArray[np.bool_]:
    """Terminations, for a format whose one flag may also mark a time limit.

    A time limit shows as several episodes that share the greatest length, or as a lone recording's end.
    """
    steps, flagged = np.asarray(lengths), np.asarray(flags, dtype=bool)
    longest = steps == steps.max()
    if (longest.sum() == 1 and len(steps) > 1) or not (flagged & longest).any():
        return flagged
    warnings.append(
        f"{(flagged & longest).sum()} episodes are flagged as terminal after exactly {steps.max()} steps, "
        "the greatest length. That is taken as a time limit."
    )
    return flagged & ~longest


def require(path: Path, found: Mapping[str, object], names: Sequence[str], kind: str) -> None:
    if missing := [name for name in names if name not in found]:
        raise RhoplanError(f"{path} is not {kind}: it lacks {listing(missing)}. It has: {listing(list(found))}")
