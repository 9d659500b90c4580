"""Tables as logs: a row is a sample, and its action is taken from its observation."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.tables import read_table
from rhoplan_training.episodes.logs.clock import find_clock, period_of, seconds
from rhoplan_training.episodes.logs.log import Log, Values, spans
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.timeline import Timeline
from rhoplan_training.episodes.table import BadCell, Table, listing
from rhoplan_training.episodes.table_text import name_key

_EPISODE_NAME = re.compile(r"episode([\s_]?(id|index))?", re.IGNORECASE)


def read_table_log(path: Path, options: LogOptions) -> Log:
    roles = [name for name in (options.reward, options.time, options.episode) if name]
    named = [*options.observation, *options.action, *roles]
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
    entries = [_columns(table, name) for name in options.observation]
    seen = [column for _, columns in entries for column in columns]
    taken = [column for name in options.action for column in _columns(table, name)[1]]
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
    else:
        timeline = Timeline(table, *clock, starts, seen, warnings, after)
        angles = {name_key(name) for name in options.angle}
        observations = _stack([timeline.interpolated(name, name_key(name) in angles) for name in seen])
        actions = _stack([timeline.held(name) for name in taken])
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
    # Spelled as the user asked for them, like the observations.
    names = tuple(column for name in options.action for column in _spelled(_columns(table, name)[0]))
    layout = tuple(entry for entry, _ in entries)
    return Log(table.path, layout, episodes, period_s, clocks, warnings=warnings, action_names=names)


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


def _spelled(entry: Entry) -> list[str]:
    return [f"{entry.name}[{at}]" for at in range(entry.size)] if entry.shape else [entry.name]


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
