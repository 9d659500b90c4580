"""Readings that no plant gave, such as a sensor's 9999 for "missing". One would set a column's scale, and the fit."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.errors import quote
from rhoplan_training.episodes.logs.log import Log, Values, spans

_FEWEST_ROWS = 20
_MOST_SHARE = 0.05  # Of a column's readings. More than that are how the sensor works.
_BRIEF = 5  # Rows.
# How far a glitch lies from all other readings: a brief one in their largest steps, and any other in their range.
_STEPS, _RANGES = 20, 100
_MOST_GAPS = 8  # Tried in each column.

Mask = NDArray[np.bool_]


def without_glitches(logs: Sequence[Log], levels: Mapping[int, Sequence[float]] | None = None) -> list[Log]:
    """Each episode is cut around its glitches, which a warning names. All the logs have the same columns.

    `levels` are those that were given for discrete actions, by their places. None of them is a glitch, however rare.
    """
    episodes = [(log, number, episode) for log in logs for number, episode in enumerate(log.episodes)]
    lengths = np.array([len(episode) for *_, episode in episodes])
    skipped = [np.zeros(length, bool) for length in lengths]
    notes: dict[int, list[str]] = {}
    actions = logs[0].action_columns
    inputs = [*actions, *logs[0].disturbance_names]
    for part, names, rows in (("observations", logs[0].columns, lengths + 1), ("actions", inputs, lengths)):
        table = np.concatenate([getattr(episode, part) for *_, episode in episodes], dtype=np.float64)
        owners, firsts = np.repeat(np.arange(len(rows)), rows), np.cumsum(rows) - rows
        for at, (name, values) in enumerate(zip(names, table.T, strict=True)):
            # A pulse is a fair way to excite a plant, so an action's steps say nothing.
            is_action = part == "actions" and at < len(actions)
            glitches = find_glitches(values, owners, smooth=not is_action)
            if is_action and levels and at in levels:
                glitches &= ~np.isin(values, levels[at])
            if not len(wild := np.flatnonzero(glitches)):
                continue
            for owner, row in zip(owners[wild], wild - firsts[owners[wild]], strict=True):
                skipped[owner][max(0, row - (part == "observations")) : row + 1] = True
            (log, number, _), others = episodes[owners[wild[0]]], np.delete(values, wild)
            notes.setdefault(id(log), []).append(
                f"{log.path}, episode {number}, step {wild[0] - firsts[owners[wild[0]]]}: {quote(name)} reads "
                f"{values[wild[0]]:g}, while the rest lie from {others.min():.4g} to {others.max():.4g}. Such "
                f"glitches are left out ({len(wild)} in all)."
            )
    masks = iter(skipped)
    return [log.without([next(masks) for _ in log.episodes], notes.get(id(log), ())) for log in logs]


def find_glitches(values: Values, episodes: NDArray[np.intp], *, smooth: bool) -> Mask:
    """Which of one column's readings lie beyond a wide gap. `episodes` numbers each reading's episode.

    A heavy tail, such as a contact's, has no such gap. Nor is a whole episode at another place a glitch.
    """
    wild = np.zeros(len(values), bool)
    if len(values) < _FEWEST_ROWS:
        return wild
    distances, steps, joined = np.abs(values - np.median(values)), np.abs(np.diff(values)), np.diff(episodes) == 0
    first = len(values) - 1 - int(_MOST_SHARE * len(values))
    tail = np.sort(np.partition(distances, first)[first:])
    gaps = np.diff(tail)
    widest = np.argsort(gaps)[-_MOST_GAPS:]
    usual_step = np.median(steps)
    for at in widest[gaps[widest] > _STEPS * usual_step]:
        far = distances > tail[at]
        largest, extent = steps[joined & ~far[1:] & ~far[:-1]].max(initial=0), np.ptp(values[~far])
        if not usual_step and len(np.unique(values[far])) > 2:  # A column that mostly rests, such as a touch sensor.
            continue
        if not extent:  # A flag or a switch is seldom on, and has no scale but its own.
            if far.sum() > 1 or not smooth:
                continue
            largest = extent = _RANGES / _STEPS * max(1.0, abs(values[~far][0]))
        if gaps[at] <= min(_RANGES * extent, _STEPS * largest if smooth else np.inf):
            continue
        for start, stop in spans(np.append(True, (far[1:] != far[:-1]) | ~joined)):
            jumps = [steps[edge] for edge in (start - 1, stop - 1) if 0 <= edge < len(steps) and joined[edge]]
            if far[start] and any(not _is_turn(jump, largest) for jump in jumps):
                wild[start:stop] |= stop - start <= _BRIEF or gaps[at] > _RANGES * extent
    return wild


def _is_turn(jump: float, step: float) -> bool:
    """An angle that wraps, in radians or degrees."""
    return any(abs(jump - turn) <= 2 * step + 0.01 * turn for turn in (2 * np.pi, 360))
