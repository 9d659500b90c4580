"""Whether a graph's output is what the user says it is: by the logs if there are any, or else by its own slopes."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.kinds import Kinds
from rhoplan.errors import quote
from rhoplan.runtime.dynamics import Reals
from rhoplan_training.models.imported.probes import Run

Meaning = Literal["next", "delta", "derivative"]

_ADVICE: dict[Meaning, str] = {
    "next": "It seems to give the next observations: leave out --delta and --derivative",
    "delta": "It seems to give the change over a decision: import it with --delta",
    "derivative": "It seems to give rates of change: import it with --derivative",
}
_KEEPS = 0.25  # Of a column's value, over a decision. A plant that keeps less of every column has all but no memory.
_STATES = 9
_WORSE = 1.1  # Times the error of no change. Where noise is most of each step, the true model scores about 1.
_COLUMN_WORSE = 2.0
_FAR_BETTER = 0.5  # Another reading's error, as a share, at which it explains a poor fit.
_NOISY_BETTER = 0.1  # The same, where noise keeps every reading from beating no change.
_MOST_SWAPPED = 12  # Columns, as each pair is tried.
FEWEST_ROUNDINGS = 20  # In a usual step.


def input_columns(interface: Interface) -> list[str]:
    return [*interface.columns, *interface.action_names, *interface.disturbance_names]


def column_units(interface: Interface, units: Sequence[float]) -> Reals:
    """A manifest's `goal_units`, which measure an angle by its sine, for differences of the columns themselves."""
    own = np.array(units[: interface.observation_size])
    own[list(interface.kinds.degrees)] *= 180 / np.pi
    # Those of the matrix's entries say nothing of the columns that they replace.
    own[list(interface.kinds.quaternion)] = 0.5
    return own


@np.errstate(all="ignore")
def implausible(run: Run, meaning: Meaning, kinds: Kinds, states: Floats, actions: Floats) -> str | None:
    """Without logs. `run` gives the graph's own output, and the first half of `states` are near 0.

    A next observation follows the present one with a slope near 1. A change or a rate does not.
    """
    half, actions = len(states) // 2, actions[:_STATES]
    slopes = _slopes(run, states[:half], actions)
    if slopes is None:
        slopes = _slopes(run, states[half:], actions)
    if slopes is None:
        return None
    if len(slopes) > len(kinds.quaternion):  # A graph may scale a quaternion to unit length, which flattens its slopes.
        slopes = np.delete(slopes, kinds.quaternion)
    if meaning != "next":
        is_next = (np.abs(slopes - 1) < _KEEPS).mean() > 0.5 and slopes.max() < 1 + _KEEPS
        return f"its output follows the observation one for one. {_ADVICE['next']}" if is_next else None
    if slopes.max() >= _KEEPS:
        return None
    # A network is flat outside its data, wherever that lies. If it gives states, they are inside.
    visited = _slopes(run, run(states, np.resize(actions, (len(states), actions.shape[1]))), actions)
    if visited is not None and visited.max() >= _KEEPS:
        return None
    return (
        "its output keeps next to nothing of the state that it is given, however large. If it gives the change over "
        "a decision, import it with --delta; if a rate, with --derivative; if it takes the actions first, with --inputs"
    )


def _slopes(run: Run, states: Floats, actions: Floats) -> Reals | None:
    """Of each output against its own column: the median of wide secants, which a tree's steps do not fool."""
    states = states[np.isfinite(states).all(axis=1)]
    if not len(states):
        return None
    spread = np.subtract(*np.quantile(states, [0.75, 0.25], axis=0))
    states = states[np.linspace(0, len(states) - 1, len(actions)).astype(int)]
    steps = np.maximum(spread / 4, 1e-3 * np.abs(states) + 1e-9).astype(np.float32)
    before, slopes = run(states, actions), []
    for column in range(states.shape[1]):
        moved = states.copy()
        moved[:, column] += steps[:, column]
        secants = (run(moved, actions) - before)[:, column] / steps[:, column]
        if not np.isfinite(secants).any():
            return None
        slopes.append(np.median(secants[np.isfinite(secants)]))
    return np.array(slopes, np.float64)


class Decisions(NamedTuple):
    """Logged ones, a row each."""

    states: Reals  # With invariant columns at 0, as a plan gives them.
    actions: Floats  # With any disturbances after them.
    changes: Reals

    @classmethod
    def of(cls, episodes: Sequence[Episode], kinds: Kinds, invariant: Sequence[int]) -> "Decisions":
        states = np.concatenate([each.observations[: len(each)] for each in episodes], dtype=np.float64)
        after = np.concatenate([each.observations[1 : len(each) + 1] for each in episodes], dtype=np.float64)
        changes = kinds.difference(after, states)
        states[:, list(invariant)] = 0
        return cls(states, np.concatenate([each.actions for each in episodes], dtype=np.float32), changes)


class Fit:
    """A graph's errors over one decision, as multiples of those of predicting no change."""

    def __init__(self, logged: Decisions, interface: Interface, units: Sequence[float]) -> None:
        self._logged, self._interface = logged, interface
        self._states, self._units = logged.states.astype(np.float32), column_units(interface, units)
        self._still = self._errors(np.zeros_like(logged.changes))

    @np.errstate(all="ignore")
    def fault(self, predicted: Floats, run: Run, meaning: Meaning, order: Sequence[str]) -> str | None:
        """`predicted` are the next observations, and `run` gives the graph's own output, from columns in `order`."""
        if lost := self.rounding(fewest=1):
            return lost
        changes = self._interface.kinds.difference(predicted, self._logged.states)
        ratio = self._ratio(changes)
        if not self._still.any() or ratio < _FAR_BETTER:
            return None
        causes = [(self._ratio(other), cause) for other, cause in self._readings(run, meaning, order)]
        best, cause = min(causes, key=lambda each: np.nan_to_num(each[0], nan=np.inf))
        if not (best < _FAR_BETTER * min(ratio, 1) or best <= min(_WORSE, _NOISY_BETTER * ratio)):
            weighted = changes / self._units
            factor = np.square(weighted).sum() / (weighted * self._logged.changes / self._units).sum()
            if factor > 0 and self._ratio(changes / factor) < _FAR_BETTER * min(ratio, 1):
                cause = f"Its steps are {factor:.2g} times the logs', as if it were made for another --period"
            elif ratio <= _WORSE:
                return None
            else:
                worst = self._interface.columns[(self._errors(changes) / self._units).argmax()]
                cause = self.rounding() or (
                    f"It misses {quote(worst)} most. Check the columns' order and units, and that any "
                    "standardisation of its inputs and outputs is inside the graph"
                )
        return f"on the logs it has {ratio:.2g} times the error of predicting no change. {cause}"

    @np.errstate(all="ignore")
    def poor_columns(self, predicted: Floats) -> list[str]:
        poor = (self._errors(predicted - self._logged.states) > _COLUMN_WORSE * self._still) & (self._still > 0)
        return [self._interface.columns[at] for at in np.flatnonzero(poor)]

    def rounding(self, fewest: int = FEWEST_ROUNDINGS) -> str | None:
        """A plan's states are float32, whatever the graph computes in."""
        spacing = np.spacing(np.abs(self._states).max(axis=0))
        lost = np.flatnonzero((self._still > 0) & (self._still < fewest * spacing))
        if not (names := ",".join(self._interface.columns[at] for at in lost)):
            return None
        return (
            f"float32 loses the logs' steps in {names}: import it with --invariant {names} if the motion is the same "
            "at any level, or else count from a nearer origin"
        )

    def _errors(self, changes: Reals) -> Reals:
        states = self._logged.states
        errors = self._interface.kinds.difference(states + changes, states + self._logged.changes)
        return np.sqrt(np.square(errors).mean(axis=0))

    def _ratio(self, changes: Reals) -> float:
        return float(np.linalg.norm(self._errors(changes) / self._units) / np.linalg.norm(self._still / self._units))

    def _readings(self, run: Run, meaning: Meaning, order: Sequence[str]) -> Iterator[tuple[Reals, str]]:
        """The changes that the graph would predict but for one usual mistake, and what to do about that."""
        interface, actions, size = self._interface, self._logged.actions, self._interface.observation_size
        period_s = interface.period_s or 1.0
        joined, names = np.hstack([self._states, actions]), input_columns(interface)
        acted = size + interface.action_size

        def read(rows: Floats, meaning: Meaning = meaning, columns: Sequence[int] = range(size)) -> Reals:
            output = run(rows[:, :size].copy(), rows[:, size:].copy()).astype(np.float64)[:, columns]
            if meaning == "derivative":
                return output * period_s  # Euler's step will do for a hint.
            return output - self._states if meaning == "next" else output

        for other, advice in _ADVICE.items():
            if other != meaning:
                yield read(joined, other), advice
        if interface.action_names:
            turned = [*order[size:acted], *order[:size], *order[acted:]]
            sources = [names.index(turned[order.index(name)]) for name in names]
            yield read(joined[:, sources]), f"It seems to take the actions first: add --inputs {','.join(turned)}"
        if interface.disturbances and list(order) == names:
            turned = [*names[:size], *names[acted:], *names[size:acted]]
            advice = f"It seems to take the disturbances before the actions: add --inputs {','.join(turned)}"
            yield read(joined[:, [names.index(name) for name in turned]]), advice
        groups = {
            "--observation": range(size),
            "--action": range(size, acted),
            "--disturbance": range(acted, len(names)),
        }
        for flag, group in groups.items():
            for first, second in combinations(group, 2) if len(group) <= _MOST_SWAPPED else ():
                swapped = list(range(joined.shape[1]))
                swapped[first], swapped[second] = second, first
                listed = ",".join(names[swapped[at]] for at in group)
                yield read(joined[:, swapped], columns=swapped[:size]), f"Its columns seem to be {flag} {listed}"
        for at, name in enumerate(interface.action_names, start=size):
            flipped = np.where(np.arange(len(names)) == at, -joined, joined)
            yield read(flipped), f"It seems to take {quote(name)} with the opposite sign"
