"""Topics as a log: a row for each message of the fastest observed topic, with the others joined by their times."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.topic import Topic, is_asked
from rhoplan_training.episodes.formats.topics import read_topics
from rhoplan_training.episodes.logs.attitudes import continuous
from rhoplan_training.episodes.logs.clock import period_of
from rhoplan_training.episodes.logs.declared import discrete_of, plain_places
from rhoplan_training.episodes.logs.inputs import distinct_levels
from rhoplan_training.episodes.logs.log import Log, Values
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.resample import between, longest_held
from rhoplan_training.episodes.logs.tables import Roles, check_roles, episode_starts, log_of
from rhoplan_training.episodes.logs.timeline import GAP_PERIODS
from rhoplan_training.episodes.logs.undeclared import has_two_levels
from rhoplan_training.episodes.table import Frame, listing

_CLOCK = "time"
_MOST_LAG_S = 0.1  # Between two topics' delays from stamp to arrival. Beyond it, their stamps are of different clocks.
_STEADY = 0.9  # The share of a periodic topic's steps that are within half a period of it.


class _Joined(Frame):
    def place(self, index: int, name: str) -> str:
        return f"{self.path}, at {self.numbers(_CLOCK)[index]:.3f} s" + f", column {quote(name)}" * (name != _CLOCK)


def rate_of(topic: Topic) -> float | None:
    """Messages a second, while it is published."""
    period = _period(np.sort(topic.arrivals - topic.arrivals[0]) / 1e9)
    return float(f"{1 / period:.3g}") if period < np.inf else None


def read_topic_log(path: Path, options: LogOptions) -> Log:
    if not options.observation or not options.action:
        raise RhoplanError(
            f"{path} holds topics, so name its columns: --observation A,B --action U. "
            "`rhoplan-train inspect` lists them, given the log alone"
        )
    if options.time or options.sample_period:
        raise RhoplanError(f"{path} stamps each of its messages, so --time and --sample-period do not apply to it")
    warnings: list[str] = []
    named = [*options.observation, *options.action, *options.disturbance]
    named += filter(None, (options.reward, options.episode))
    topics = [topic for topic in read_topics(path, named, warnings) if topic.values]
    _check_found(path, named, topics)
    observed = [topic for topic in topics if any(is_asked(column, options.observation) for column in topic.values)]
    base = max(observed, key=lambda topic: rate_of(topic) or 0)
    clocks = _clocks(path, topics, base, warnings)
    rows = np.unique(clocks[base.name])
    columns, known, paces = [pl.Series(_CLOCK, rows)], np.ones(len(rows), bool), []
    sent = {column: _in_order(clocks[each.name], values) for each in topics for column, values in each.values.items()}
    roles = Roles.of(_Joined(path, [pl.Series(column, [0.0]) for column in sent]), options)
    sent |= _without_flips(
        path, {column: sent[column] for column in (roles.observed[at] for at in roles.kinds.quaternion)}
    )
    discrete, plain = discrete_of(options, roles.action_names), plain_places(options, roles.action_names)
    for column, (times, values) in sent.items():
        if column in roles.observed:
            joined = _interpolated(times, values, rows, roles.turn(roles.observed.index(column), values))
        elif column in roles.disturbances:
            joined = _interpolated(times, values, rows, 0)
        elif column in roles.actions:
            # Averaging must not hide the two levels of one that was not declared.
            at = roles.actions.index(column)
            has_levels = at in discrete or (not options.model and at not in plain and has_two_levels(values))
            if has_levels:
                distinct_levels(values, column)  # Refuses too many to try in turn.
            joined = _commands(times, values, rows, options.observation_after_action, has_levels)
            paces.append(_steady_period(times))
        elif is_asked(column, [options.reward or ""]):
            joined = np.zeros(len(rows))
            row = np.searchsorted(rows, times, "right") - 1
            np.add.at(joined, row[row >= 0], np.nan_to_num(values[row >= 0]))
        else:
            joined = np.append(np.nan, values)[np.searchsorted(times, rows, "right")]
        if (missing := np.isnan(joined)).all():
            raise RhoplanError(f"{path}: {quote(column)} has no value while {quote(base.name)} is published")
        # Topics never start and stop at quite the same moment, so the ends are not worth a word.
        if len(inner := np.flatnonzero(missing & (rows > times[0]) & (rows < times[-1]))) or missing.mean() > 0.1:
            warnings.append(
                f"{path}, at {rows[inner[0] if len(inner) else missing.argmax()]:.3f} s: {quote(column)} has no "
                f"value, so rows are left out ({missing.sum()} in all)."
            )
        known &= ~missing
        columns.append(pl.Series(column, joined))
    if known.sum() < 2:
        raise RhoplanError(f"{path}: {listing([topic.name for topic in topics])} never have values at the same time")
    for topic in observed:
        if _period(np.unique(clocks[topic.name])) > 1.5 * _period(rows):
            warnings.append(
                f"{path}: {quote(topic.name)} is slower than {quote(base.name)}, and is interpolated. The model will "
                "expect a fresh value at each decision, so give a --decision-period in which one comes."
            )
    table = _Joined(path, [column.filter(known) for column in columns])
    check_roles(table, named)
    starts = np.diff(np.flatnonzero(known), prepend=-1) > 1
    if options.episode:
        starts |= episode_starts(table, options.episode)
    log = log_of(table, options, starts, (_CLOCK, rows[known]))
    pace = min(paces) if max(paces) < np.inf else None
    return replace(log, warnings=[*warnings, *log.warnings], command_period_s=pace)


def _check_found(path: Path, named: Sequence[str], topics: Sequence[Topic]) -> None:
    for name in named:
        if not any(is_asked(column, [name]) for topic in topics for column in topic.values):
            warnings: list[str] = []
            every = read_topics(path, [], warnings)
            near = [column for topic in every if name.startswith(topic.name + ".") for column in topic.columns]
            has = f"That topic has: {listing(near)}" if near else f"Its topics are: {listing([t.name for t in every])}"
            raise RhoplanError(" ".join([*warnings, f"{path} has no column {quote(name)}. {has}"]))


def _clocks(path: Path, topics: Sequence[Topic], base: Topic, warnings: list[str]) -> dict[str, Values]:
    """Each topic's messages in seconds, on the clock of `base`: by their own stamps, or else by their arrivals."""
    own = {}
    for topic in topics:
        own[topic.name] = topic.arrivals
        if topic.stamps is not None and len(steps := np.diff(topic.stamps)):
            if (steps > 0).mean() >= _STEADY and steps.min() >= -GAP_PERIODS * np.median(steps):
                own[topic.name] = topic.stamps
            else:
                warnings.append(f"{path}: the stamps of {quote(topic.name)} repeat or run back, so its arrivals count.")
    lags = {topic.name: np.median(topic.arrivals - own[topic.name]) / 1e9 for topic in topics}
    clocks = {name: (times - own[base.name].min()) / 1e9 for name, times in own.items()}
    for topic in (topic for topic in topics if abs(lags[topic.name] - lags[base.name]) > _MOST_LAG_S):
        # As under a simulator's clock, which may also run at another speed than the recorder's.
        arrived, reference = ((each.arrivals - base.arrivals[0]) / 1e9 for each in (topic, base))
        reference, lag = _in_order(reference, reference - clocks[base.name])
        clocks[topic.name] = arrived - np.interp(arrived, reference, lag)
        warnings.append(
            f"{path}: the times of {quote(topic.name)} and {quote(base.name)} are of clocks that are "
            f"{abs(lags[topic.name] - lags[base.name]):.3g} s apart, so the two are joined by their arrivals."
        )
    return clocks


def _in_order(times: Values, values: Values) -> tuple[Values, Values]:
    """Of messages with one time, the last counts."""
    distinct, last = np.unique(times[::-1], return_index=True)
    return distinct, np.where(np.isfinite(values), values, np.nan)[::-1][last]


def _without_flips(path: Path, sent: dict[str, tuple[Values, Values]]) -> dict[str, tuple[Values, Values]]:
    """A quaternion's four columns, each as times and values; or none."""
    if not sent:
        return sent
    clocks, columns = zip(*sent.values(), strict=True)
    if not all(np.array_equal(times, clocks[0]) for times in clocks):
        raise RhoplanError(f"{path}: a quaternion is in one message, and {listing(list(sent))} are not")
    return {
        name: (clocks[0], values) for name, values in zip(sent, continuous(np.column_stack(columns)).T, strict=True)
    }


def _period(times: Values) -> float:
    steps = np.diff(times)
    return period_of(steps[steps > 0]) if steps.any() else np.inf


def _steady_period(times: Values) -> float:
    """Infinite for a topic that is published only when something happens."""
    period = _period(times)
    return period if len(times) > 10 and (np.abs(np.diff(times) / period - 1) < 0.5).mean() >= _STEADY else np.inf


def _interpolated(times: Values, values: Values, rows: Values, turn: float) -> Values:
    """NaN where there is no message close enough on both sides."""
    before = np.maximum(np.searchsorted(times, rows, "right") - 1, 0)
    after = np.minimum(np.searchsorted(times, rows), len(times) - 1)
    span = times[after] - times[before]
    share = np.divide(rows - times[before], span, out=np.zeros(len(rows)), where=span > 0)
    near = (rows >= times[0]) & (rows <= times[-1]) & (span <= GAP_PERIODS * _period(times))
    return np.where(near, between(values, before, after, share, turn), np.nan)


def _commands(times: Values, values: Values, rows: Values, as_stamped: bool, has_levels: bool) -> Values:
    """From each row to the next, their mean or the level held longest. With `as_stamped`, the one in force at the row.

    NaN before the first. So it is where a periodic command falls silent, since many robots then stop by themselves.
    """
    last = np.searchsorted(times, rows, "right") - 1
    held = np.where((last >= 0) & (rows - times[last] <= GAP_PERIODS * _steady_period(times)), values[last], np.nan)
    if as_stamped:
        return held
    if has_levels:
        longest = longest_held(values, np.append(times, max(times[-1], rows[-1]) + 1), rows)
        return np.where(np.isnan(held), np.nan, np.append(longest, held[-1]))
    # Each command that comes between two rows adds its change, for the share of that step which is left.
    row = np.searchsorted(rows, times[1:])
    between = np.flatnonzero((row > 0) & (row < len(rows)))
    row = row[between]
    share = (rows[row] - times[1:][between]) / (rows[row] - rows[row - 1])
    changes = np.where(share > 0, np.diff(values)[between], 0)
    mean = held + np.bincount(row - 1, share * changes, len(rows))
    return np.clip(mean, np.fmin.reduce(values), np.fmax.reduce(values))
