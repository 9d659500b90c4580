"""Tables as logs: a row is a sample, and its action is taken from its observation."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.bundle.kinds import Kinds
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.tables import read_table
from rhoplan_training.episodes.logs.clock import find_clock, period_of, seconds
from rhoplan_training.episodes.logs.declared import columns_of, kinds_of, plain_places
from rhoplan_training.episodes.logs.log import Log, Values, spans
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.timeline import Timeline
from rhoplan_training.episodes.logs.undeclared import turn_of
from rhoplan_training.episodes.table import BadCell, Table, listing
from rhoplan_training.episodes.table_text import name_key

_EPISODE_NAME = re.compile(r"episode([\s_]?(id|index))?", re.IGNORECASE)


class Roles(NamedTuple):
    """A table's columns, as the options name them."""

    entries: tuple[Entry, ...]  # These names are spelled as the user asked for them.
    action_names: tuple[str, ...]
    disturbance_names: tuple[str, ...]
    observed: list[str]  # And these as the table has them.
    actions: list[str]
    disturbances: list[str]
    kinds: Kinds
    plain: set[int]  # Places in the observation.

    @classmethod
    def of(cls, table: Table, options: LogOptions) -> "Roles":
        groups = (options.observation, options.action, options.disturbance)
        found = [[_columns(table, name) for name in names] for names in groups]
        entries, acting, felt = (tuple(entry for entry, _ in each) for each in found)
        observed, actions, disturbances = ([column for _, columns in each for column in columns] for each in found)
        names = columns_of(entries)
        spelled = tuple(columns_of(acting)), tuple(columns_of(felt))
        return cls(
            entries, *spelled, observed, actions, disturbances, kinds_of(options, names), plain_places(options, names)
        )

    def turn(self, at: int, values: Values) -> float:
        """Of an observed column, or 0. Interpolation must not hide wraps that were not declared, or in another unit."""
        declared = dict(zip(self.kinds.angles, self.kinds.turns, strict=True)).get(at, 0)
        if at in self.plain or (at in self.kinds.declared and not declared):
            return 0
        return turn_of(values[np.isfinite(values)]) or declared


def read_table_log(path: Path, options: LogOptions) -> Log:
    roles = [name for name in (options.reward, options.time, options.episode) if name]
    named = [*options.observation, *options.action, *options.disturbance, *roles]
    table = read_table(path, named, sheet=options.sheet, header=not options.no_header)
    if not options.observation or not options.action:
        raise RhoplanError(
            f"{path} is a table, so name its columns: --observation A,B --action U. It has: {listing(table.columns)}"
        )
    used = check_roles(table, named)
    # Ignoring a clock or an episode column would silently join rows that do not follow each other.
    spare = [column for column in table.columns if column not in used]
    episode = options.episode or next(filter(_EPISODE_NAME.fullmatch, spare), None)
    starts = episode_starts(table, episode) if episode else np.zeros(len(table), bool)
    warnings, clock = list(table.warnings), None
    if options.time:
        clock = options.time, seconds(table, options.time, options.time_unit)
    elif not options.sample_period:
        clock = find_clock(table, [name for name in spare if name != episode], options.time_unit, warnings)
    day = next((name for name in spare if name_key(name) == "date" and len(table.like(name)) == 1), None)
    if day and clock and not table.is_numeric(clock[0]) and table.cells(clock[0]).str.contains(r"^\d\d?:").any():
        days = table.cells(day).rle_id().to_numpy()  # A time of day alone would hide a gap of whole days.
        starts |= (days != np.roll(days, 1)) & (table.cells(day) != "").to_numpy()
    if clock and (timeless := np.isnan(clock[1])).any():
        warnings.append(
            f"{table.place(int(timeless.argmax()), clock[0])}: rows with no time are placed between their neighbours, "
            f"or else left out ({timeless.sum()} in all)."
        )
        clock, starts = (clock[0], _placed(clock[1])), starts | _unplaced(clock[1], starts)
    log = log_of(table, options, starts, clock)
    log.warnings[:0] = warnings
    if not options.reward and "reward" in map(name_key, spare):
        log.warnings.append("There is a column named reward. It is not used without --reward.")
    return log


def check_roles(table: Table, named: Sequence[str]) -> set[str]:
    """The columns that these names stand for."""
    used = Counter(column for name in named for column in _columns(table, name)[1])
    for column in (column for column, count in used.items() if count > 1):
        raise RhoplanError(f"the column {quote(column)} is named twice: give each column one role")
    return set(used)


def _placed(times: Values) -> Values:
    known = np.flatnonzero(~np.isnan(times))
    return np.interp(np.arange(len(times)), known, times[known])


def _unplaced(times: Values, starts: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Starts that set apart each row with no time, unless its neighbours leave it a slot: it may be a row of totals."""
    steps = np.diff(_placed(times), prepend=np.nan)
    period = period_of(steps[steps > 0]) if (steps > 0).any() else np.nan
    fits = (np.abs(steps / period - 1) < 0.4) & ~starts
    apart = np.isnan(times) & ~(fits & np.append(fits[1:], False))
    return apart | np.append(False, apart[:-1])


def log_of(table: Table, options: LogOptions, starts: NDArray[np.bool_], clock: tuple[str, Values] | None) -> Log:
    """`starts` marks each episode's first row. `clock` is the time column's name, and its seconds."""
    roles = Roles.of(table, options)
    seen, taken = roles.observed, roles.actions
    earned = [options.reward] if options.reward else []
    warnings: list[str] = []
    times, period_s, after = None, None, options.observation_after_action
    if clock is None:
        # Such a row's action is never used, since the observation on one side of it is not in the log.
        unused = starts | (np.arange(len(starts)) == 0) if after else np.append(starts[1:], True)
        observations = _stack([filled(table, name) for name in seen])
        actions, rewards = (
            np.roll(_stack([filled(table, name, unused) for name in names]), -after, axis=0)
            for names in (taken, earned)
        )
        last = np.append(starts[1:], True)
        actions = _stack([*actions.T, *(filled(table, name, last) for name in roles.disturbances)])
    else:
        timeline = Timeline(table, *clock, starts, seen, warnings, after, roles.disturbances)
        observations = _observations(table, timeline, roles)
        actions = _stack([*map(timeline.held, taken), *map(timeline.interpolated, roles.disturbances)])
        rewards = _stack([timeline.summed(name) for name in earned])
        keep, starts = timeline.usable(observations, actions)
        observations, actions, rewards = (
            observations[keep],
            actions[keep],
            rewards[keep] if earned else rewards,
        )
        times, period_s = clock[1][keep], timeline.period_s

    rows = spans(starts)
    if sum(stop - start == 1 for start, stop in rows) > max(1, len(starts) / 2):
        raise RhoplanError(f"{table.path}: most episodes have a single row. Sort the rows by episode, then time")
    episodes = [
        Episode(
            observations[start:stop],
            actions[start : stop - 1],
            rewards[start : stop - 1, 0] if earned else None,
        )
        for start, stop in rows
    ]
    clocks = None if times is None else [times[start:stop] for start, stop in rows]
    return Log(
        table.path,
        roles.entries,
        episodes,
        period_s,
        clocks,
        warnings=warnings,
        action_names=roles.action_names,
        disturbance_names=roles.disturbance_names,
    )


def _observations(table: Table, timeline: Timeline, roles: Roles) -> Values:
    names, quaternion = roles.observed, roles.kinds.quaternion
    observations = np.empty((len(table), len(names)))
    for at in (at for at in range(len(names)) if at not in quaternion):
        values = table.numbers(names[at])
        gaps = np.isnan(values).any()
        observations[:, at] = timeline.interpolated(names[at], roles.turn(at, values)) if gaps else values
    if quaternion:
        observations[:, quaternion] = timeline.attitudes([names[at] for at in quaternion])
    return observations


def filled(table: Table, name: str, may_be_empty: NDArray[np.bool_] | None = None) -> Values:
    values = table.numbers(name)
    empty = np.isnan(values) if may_be_empty is None else np.isnan(values) & ~may_be_empty
    for index in np.flatnonzero(empty)[:1]:
        raise BadCell(f"{table.place(index, name)}: the value is missing, and no --time column can place one")
    return values


def _stack(columns: Sequence[Values]) -> Values:
    return np.column_stack(columns) if columns else np.empty((0, 0))


def _columns(table: Table, name: str) -> tuple[Entry, list[str]]:
    """One column, or all of `name[0]`, `name[1]` and so on. The entry is spelled as the user asked for it."""
    parts: list[str] = []
    while not table.like(name) and table.like(part := f"{name}[{len(parts)}]"):
        parts.append(table.find(part))
    return Entry(name=name, shape=(len(parts),) if parts else ()), parts or [table.find(name)]


def episode_starts(table: Table, name: str) -> NDArray[np.bool_]:
    try:
        labels = table.numbers(name)
        missing = np.isnan(labels)
        if (np.abs(labels) >= 2**53).any():
            raise BadCell("too many digits to tell apart as floats")
    except BadCell:
        cells = table.cells(name)
        labels, missing = cells.rle_id().to_numpy(), (cells == "").to_numpy()
    for index in np.flatnonzero(missing)[:1]:
        raise BadCell(f"{table.place(index, name)}: the episode is missing. Give it in every row")
    return labels != np.roll(labels, 1)
