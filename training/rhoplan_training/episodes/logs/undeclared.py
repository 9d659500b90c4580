"""Columns that plainly are of a kind that was not declared. A model that took them for plain numbers would fail."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.interface import Interface
from rhoplan.errors import quote
from rhoplan_training.episodes.logs.declared import plain_places, scalar_of
from rhoplan_training.episodes.logs.log import Log, Values
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.table import listing

TURNS = (2 * np.pi, 360.0)

_FEWEST_ROWS, _SAMPLE = 20, 400
_OFF_UNIT = 0.02  # Of a squared length, which allows for three decimals, or for noise on each number.
_MOST_CANDIDATES = 20  # Among more columns than these, only neighbours are tried.

Mask = NDArray[np.bool_]


def undeclared_kinds(logs: Sequence[Log], interface: Interface, options: LogOptions) -> list[str]:
    """A sentence for each, with the options that settle it. A recording or a model has said what its columns are."""
    episodes = [episode for log in logs if not log.action_repeat for episode in log.episodes if len(episode)]
    if options.model or sum(map(len, episodes)) < _FEWEST_ROWS:
        return []
    names, found = interface.columns, []
    observations = np.concatenate([episode.observations for episode in episodes], dtype=np.float64)
    inside = np.concatenate([np.arange(len(episode) + 1) < len(episode) for episode in episodes])[:-1]
    settled = {*interface.kinds.declared, *plain_places(options, names)}
    free = [at for at in range(len(names)) if at not in settled]
    for at in free:
        if turn := turn_of(observations[:, at], inside):
            flag, size = ("--degrees", "360") if turn == 360 else ("--angle", "2π")
            found.append(
                f"{quote(names[at])} wraps by {size}. If it is an angle, give {flag} {names[at]}, "
                f"and if not, --plain {names[at]}"
            )
    if not interface.kinds.quaternion:  # A model has only one.
        found += [
            _of_quaternion([names[at] for at in each]) for each in _quaternions(observations, inside, free, names)
        ]
    actions, names = np.concatenate([episode.actions for episode in episodes], dtype=np.float64), logs[0].action_columns
    settled = {*plain_places(options, names), *(at for at, levels in enumerate(interface.action_levels) if levels)}
    for at, name in enumerate(names):
        if at not in settled and has_two_levels(values := actions[:, at]):
            found.append(
                f"the action {quote(name)} is only ever {values.min():g} or {values.max():g}. If it can take nothing "
                f"in between, give --discrete {name}, and if it can, --plain {name}"
            )
    return found


def has_two_levels(values: Values) -> bool:
    values = values[np.isfinite(values)]
    return bool(len(values) and np.ptp(values) and ((values == values.min()) | (values == values.max())).all())


def turn_of(values: Values, inside: Mask | None = None) -> float:
    """The turn by which a column wraps, or 0. `inside` marks the steps that are within an episode.

    It spans one turn, and each large step is a whole turn, give or take what it moves in its other steps.
    """
    steps = np.abs(np.diff(values))
    inside = np.ones(len(steps), bool) if inside is None else inside
    for turn in TURNS:
        large = inside & (steps > turn / 3)
        if not (large.any() and (small := steps[inside & ~large]).any() and 0.9 < np.ptp(values) / turn < 1.001):
            continue
        # A touch sensor also leaps across its range, but from a rest at its very end.
        lowest = np.pad(values == values.min(), 1)
        rests = (lowest[:-3] & lowest[1:-2]) | (lowest[2:-1] & lowest[3:])
        slack = np.where(rests[large], 0.01 * turn, 2 * small.max() + 1e-3 * turn)
        if (turn - steps[large] <= np.minimum(slack, turn / 3)).mean() >= 0.8:  # The few others may be resets.
            return turn
    return 0.0


def _quaternions(
    observations: Values, inside: Mask, free: list[int], names: Sequence[str]
) -> Iterator[tuple[int, ...]]:
    """Four columns of unit length; or the two of a turn about one axis, which only their flips tell from a sine's."""
    sample = observations[:: len(observations) // _SAMPLE + 1]
    free = [at for at in free if np.quantile(np.abs(sample[:, at]), 0.95) <= 1 + _OFF_UNIT]
    squares = np.square(sample)

    def off_unit(columns: Sequence[int]) -> float:
        errors = np.abs(squares[:, columns].sum(axis=1) - 1)
        return float(np.partition(errors, at := int(0.95 * len(errors)))[at])

    def of_unit_length(size: int) -> list[tuple[int, ...]]:
        near = (tuple(free[at : at + size]) for at in range(len(free) - size + 1))
        groups = combinations(free, size) if len(free) <= _MOST_CANDIDATES else near
        # A flag for each of several modes has that length too.
        return sorted(
            (each for each in groups if off_unit(each) < _OFF_UNIT and (sample[:, each] % 1).any()), key=off_unit
        )

    fours = of_unit_length(4)
    named = [each for each in fours if scalar_of([names[at] for at in each]) is not None]
    # A sine and a cosine, or the direction of gravity, are of unit length with any small columns beside them.
    whole = [each for each in fours if min(map(off_unit, combinations(each, 3))) > 10 * off_unit(each) + 1e-3]
    taken: set[int] = set()
    for each in [*named, *whole, *of_unit_length(2), *fours]:
        if taken.isdisjoint(each) and (each in named or each in whole or _flips(observations[:, each], inside)):
            taken.update(each)
            yield each


def _flips(values: Values, inside: Mask) -> bool:
    """Whether all the signs change at once, in a motion that is otherwise smooth."""
    moved, flipped = (np.linalg.norm(values[1:] + sign * values[:-1], axis=1)[inside] for sign in (-1, 1))
    if not (leaps := moved > 1).any() or leaps.all():
        return False
    flips = flipped[leaps] <= min(2 * moved[~leaps].max() + 1e-3, 0.5)
    # One reset may land there by chance. A logger that flips seldom does so to keep w positive.
    return bool(flips.mean() >= 0.8 and (flips.sum() >= 3 or (values.min(axis=0) >= 0).any()))


def _of_quaternion(names: list[str]) -> str:
    plain = f"If they are ordinary numbers, give --plain {','.join(names)}"
    if len(names) == 2:
        return (
            f"{listing(names)} change sign together, as two of a quaternion's numbers do. Give all four to "
            f"--observation and --quaternion, or log the angle instead, 2·atan2({names[0]}, {names[1]}), and give it "
            f"to --angle or --heading. {plain}"
        )
    scalar = scalar_of(names)
    order = "X,Y,Z,W, with the scalar last wherever the log has it"
    if scalar is not None:
        order = ",".join([*sorted(name for name in names if name != names[scalar]), names[scalar]])
    return f"{listing(names)} are a unit quaternion. If that is an attitude, give --quaternion {order}. {plain}"
