"""Whether a recording's rows are really one decision apart.

A robot's time is the clock's. A simulator's is its own, however quickly it is stepped, and its clock can look like a
late robot's. Only the motion tells them apart: a model forecasts it either row by row, or by the clock.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.diagnosis.forecasts import column_errors
from rhoplan.errors import RhoplanError
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.terminal import duration
from rhoplan_training.episodes.logs.attitudes import without_flips
from rhoplan_training.episodes.logs.glitches import without_glitches
from rhoplan_training.episodes.logs.log import Log, Values
from rhoplan_training.episodes.logs.resample import resample

_RATE, _JITTER, _STALL = 0.05, 0.2, 0.5  # Shares of a period: off on average, off as a rule, and off at one step.
_ON_TIME = 0.9  # The share of a paced loop's steps that are within the jitter.
_FASTEST = 0.1  # Of a period. Nobody calls a robot's controller ten times too often and goes on flying.
_HORIZON, _FEWEST = 10, 30  # Decisions in a forecast, and in all.
_ROBOT, _SIMULATOR = (
    0.85,
    1.2,
)  # The error by the clock over that by row: below one it is a robot, and above the other not.


def without_stalls(logs: Sequence[Log]) -> list[Log]:
    """Where a loop that kept its period missed a beat, the episode is cut. A clock that is left is off the period."""
    kept = []
    for log in logs:
        if log.clock and log.period_s and len(steps := _steps([log])) and _keeps_time(steps):
            stalls = [np.abs(np.diff(times) / log.period_s - 1) > _STALL for times in log.clock]
            note = (
                f"{log.path}: decisions that came far off the period are left out ({sum(map(np.sum, stalls))} in all)."
            )
            kept.append(replace(log.without(stalls, [note] * any(map(np.any, stalls))), clock=None))
        else:
            kept.append(log)
    return kept


def pace_warnings(logs: Sequence[Log]) -> list[str]:
    """With no model to judge by, all that can be said of clocks that are off the period."""
    return [
        f"{_account(group)}. That is no matter for a simulator. A real robot's model holds only at the recorded pace."
        for group in _off_period(logs)
    ]


def at_true_pace(logs: Sequence[Log], model: Dynamics) -> list[Log]:
    """A real robot's uneven rows are given their times, to be resampled. One at the wrong rate is refused."""
    logs = without_stalls(logs)
    judged = {}
    for group in _off_period(logs):
        ratio, rate = _clock_over_rows(group, model), float(np.mean(_steps(group)))
        ratio /= math.sqrt(max(1, rate))  # Rows that are filled in between a slow robot's are harder to forecast.
        advice = f"If it is a simulator, give --sample-period {group[0].period_s:g}"
        if ratio < _ROBOT and abs(rate - 1) > 2 * _RATE:
            raise RhoplanError(
                f"{_account(group)}, and the robot moved as that clock says. This would be learned as a changed "
                f"robot: call `act` once a period and record again, or build a model for that pace. {advice}"
            )
        for log in group:
            if ratio < _ROBOT:
                note = f"{_account(group)}, and the robot moved as that clock says. {advice}."
                judged[id(log)] = replace(log, times=log.clock, warnings=[*log.warnings, note])
            elif not ratio > _SIMULATOR:
                note = f"{_account(group)}. Its motion does not show whether it is a simulator, and it is read as one."
                judged[id(log)] = replace(log, warnings=[*log.warnings, note])
    return [replace(judged.get(id(log), log), clock=None) for log in logs]


def _steps(logs: Sequence[Log]) -> Values:
    """The times between rows, in periods."""
    return np.concatenate(
        [[], *(np.diff(times) / log.period_s for log in logs if log.period_s for times in log.clock or ())]
    )


def _keeps_time(steps: Values) -> bool:
    on_time = np.abs(steps - 1) <= _JITTER
    return bool(on_time.mean() >= _ON_TIME and abs(steps[on_time].mean() - 1) <= _RATE)


def _off_period(logs: Sequence[Log]) -> list[list[Log]]:
    """The recordings that may be of a real robot off its period, in groups of a like pace: one may be too short."""

    def octaves(log: Log) -> int:
        return round(2 * math.log2(np.median(_steps([log]))))

    timed = [log for log in logs if len(steps := _steps([log])) and np.median(steps) >= _FASTEST]
    return [list(group) for _, group in groupby(sorted(timed, key=octaves), octaves)]


def _account(group: Sequence[Log]) -> str:
    period = group[0].period_s or 0
    low, middle, high = (duration(period * share, 3) for share in np.quantile(_steps(group), [0.05, 0.5, 0.95]))
    others = f" and {len(group) - 1} more" * (len(group) > 1)
    return (
        f"{group[0].path}{others}: the decisions came every {middle} (most from {low} to {high}), "
        f"and the model's period is {duration(period)}"
    )


def _clock_over_rows(group: Sequence[Log], model: Dynamics) -> float:
    """The model's error if the clock is the robot's time, over its error if each row is a period. NaN if unknown."""
    group = without_glitches(without_flips(group, model.kinds))
    rows = [episode for log in group for episode in log.episodes]
    timed = [
        resample(episode, times, log.period_s, model.manifest.interface)
        for log in group
        for episode, times in zip(log.episodes, log.clock or (), strict=True)
        if log.period_s and times[-1] - times[0] > log.period_s
    ]
    # Both forecast the same stretch of the recording, or the one that looks less far ahead would seem the better.
    stretch = math.sqrt(np.mean(_steps(group)))
    by_clock = _relative_errors(timed, model, max(1, round(_HORIZON * stretch)))
    by_row = _relative_errors(rows, model, max(1, round(_HORIZON / stretch)))
    known = np.isfinite(by_clock) & np.isfinite(by_row)
    return float(np.exp(np.log(by_clock[known] / by_row[known]).mean())) if known.any() else math.nan


@np.errstate(all="ignore")
def _relative_errors(episodes: Sequence[Episode], model: Dynamics, horizon: int) -> Values:
    """Each column's forecast error, over how far it moved meanwhile. Not finite with too few rows, or no motion."""
    episodes = [each for each in episodes if len(each) >= horizon]
    if sum(map(len, episodes)) < _FEWEST:
        return np.full(model.manifest.interface.observation_size, np.nan)
    rows, aheads = [each.observations for each in episodes], range(1, horizon + 1)
    moves = np.concatenate([model.kinds.difference(each[ahead:], each[:-ahead]) for each in rows for ahead in aheads])
    return np.maximum(column_errors(model, episodes, horizon) / np.sqrt(np.square(moves).mean(axis=0)), 1e-6)
