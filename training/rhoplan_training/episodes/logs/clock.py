"""A table's time column in seconds, and the period that it shows."""

import re

import numpy as np
import polars as pl

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.log import Values
from rhoplan_training.episodes.logs.options import TimeUnit
from rhoplan_training.episodes.table import BadCell, Table

_PER_SECOND = {"s": 1.0, "sec": 1.0, "ms": 1e3, "us": 1e6, "µs": 1e6, "μs": 1e6, "ns": 1e9}
_UNIT = rf"[\s_(\[/]+({'|'.join(_PER_SECOND)})[)\]]?$"
# As people, ROS and PlotJuggler name it.
TIME_NAME = re.compile(rf"[%_]*time[\s_]?(stamp)?({_UNIT})?", re.IGNORECASE)
_UNIX_TIMES = (1e9, 4e9)  # The years 2001 to 2096.
_FASTEST_S, _SLOWEST_S = 1e-5, 2.0
_DATE = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d:\d\d")


def seconds(table: Table, name: str, unit: TimeUnit | None) -> Values:
    """Since the first row."""
    try:
        values = table.numbers(name)
    except BadCell:
        cells = table.cells(name)
        if cells.str.contains(r"\d[/:.-]\d+[/:.-]\d").sum() > len(cells) / 2:
            return _dates(table, name, cells)
        raise
    for index in np.flatnonzero(np.isnan(values))[:1]:
        raise BadCell(f"{table.place(index, name)}: the time is missing")
    return (values - values[0]) / (_PER_SECOND[unit] if unit else _ticks_per_second(table, name, values))


def period_of(steps: Values) -> float:
    """The usual step. Averaging removes jitter; the band leaves out gaps and bursts."""
    middle = np.quantile(steps, 0.5, method="lower")
    mean = steps[np.abs(steps - middle) <= 0.6 * middle].mean()
    nominal = float(f"{mean:.2g}")  # A loop that sleeps for 5 ms takes 5.001.
    return nominal if abs(nominal / mean - 1) < 2e-3 else float(f"{mean:.4g}")


def _ticks_per_second(table: Table, name: str, values: Values) -> float:
    column = table.find(name).lower()
    if named := re.search(_UNIT, column):
        return _PER_SECOND[named[1]]
    steps = np.diff(values)
    if not (steps > 0).any():
        return 1.0  # No unit makes this a clock, which the caller reports.
    step = period_of(steps[steps > 0])
    for ticks in _PER_SECOND.values():
        if _UNIX_TIMES[0] < values[0] / ticks < _UNIX_TIMES[1] and _FASTEST_S <= step / ticks <= _SLOWEST_S:
            return ticks
    if column == "%time":
        return _PER_SECOND["ns"]
    if _FASTEST_S <= step < 1:
        return 1.0
    raise RhoplanError(
        f"{table.path}, column {quote(table.find(name))}: the time advances by {step:g} a row, in a unit "
        "that the file does not show. Give --time-unit s, ms, us or ns. If it counts steps, give "
        "--sample-period instead of --time"
    )


def _dates(table: Table, name: str, cells: pl.Series) -> Values:
    tidy = cells.str.replace_many([" utc", "z", "t", " ", ","], ["Z", "Z", "T", "T", "."], ascii_case_insensitive=True)
    if "T" not in tidy[0]:  # A time of day.
        tidy = "2000-01-01T" + tidy
    zone = "%#z" if re.search(r"T.*[Z+-]", tidy[0]) else ""
    stamps = tidy.str.to_datetime(f"%Y-%m-%dT%H:%M:%S%.f{zone}", time_unit="ns", strict=False, cache=False)
    for index in (stamps.is_null() | ~cells.str.contains(f"^(?:{_DATE.pattern})")).arg_true().head(1):
        raise BadCell(
            f"{table.place(index, name)}: {quote(cells[index])} is not a number, nor an ISO date such as "
            "2026-01-31T12:00:00.250 with a time zone in every row or in none"
        )
    nanoseconds = stamps.to_physical().to_numpy()
    return (nanoseconds - nanoseconds[0]) / 1e9
