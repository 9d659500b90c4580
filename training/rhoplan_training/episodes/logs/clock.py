"""Which column is a table's clock, its seconds, and the period that it shows."""

import re
from collections.abc import Sequence

import numpy as np

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.dates import looks_like_dates, seconds_of_dates
from rhoplan_training.episodes.logs.log import Values
from rhoplan_training.episodes.logs.options import TimeUnit
from rhoplan_training.episodes.table import BadCell, Table

_SPELLINGS = {
    1.0: "s sec secs second seconds",
    1e3: "ms msec msecs millis millisec millisecond milliseconds",
    1e6: "us µs μs usec usecs µsec μsec micros microsec microsecond microseconds",
    1e9: "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
    1 / 60: "min mins minute minutes",
    1 / 3600: "h hr hrs hour hours",
    1 / 86400: "d day days",
}
_PER_SECOND = {word: ticks for ticks, words in _SPELLINGS.items() for word in words.split()}
_NO_UNIT = ("-", "--", "–", "−", "—", "")
_UNITS = "|".join(_PER_SECOND)
# As people, ROS and PlotJuggler name it.
_CLOCK = re.compile(rf"[%_]*time[\s_]?(stamp)?([\s_(\[/]+({_UNITS})\.?[)\]]?)?", re.IGNORECASE)
# Often a clock, but a `T` may be a temperature. LabVIEW's is `X_Value`.
_PERHAPS = re.compile(
    rf"t|ts|tout|x_value|.*(time|stamp|elapsed).*|date|clock|t[\s_(\[/]+({_UNITS})[)\]]?|sec(ond)?s?|millis"
)
_UNIX_TIMES = (1e9, 4e9)  # The years 2001 to 2096.
_SHEET_DATES = (36_526, 73_051)  # The years 2000 to 2099, in a spreadsheet's days.
_ROUND_S = (1, 2, 5, 10, 15, 20, 30, 60, 120, 300, 600, 900, 1800, 3600)
_FASTEST_S, _SLOWEST_S = 1e-5, 2.0


def find_clock(
    table: Table, spare: Sequence[str], unit: TimeUnit | None, warnings: list[str]
) -> tuple[str, Values] | None:
    """The clock among the columns that have no role, and its seconds. Ignoring one would join rows across a gap."""
    if name := next(filter(_CLOCK.fullmatch, spare), None) or (table.clock in spare and table.clock):
        return name, seconds(table, name, unit)
    doubts = []
    for name in (name for name in dict.fromkeys(spare) if _ticks_like_a_clock(table, name)):
        cause = ""
        if _PERHAPS.fullmatch(name.lower()) or not table.is_numeric(name):
            try:
                times = seconds(table, name, unit)
            except RhoplanError as error:
                cause = f" ({error})"
            else:
                if _advances_evenly(times):
                    warnings.append(f"The column {quote(name)} is taken as the clock. --time names another.")
                    return name, times
        doubts.append(
            f"The column {quote(name)} looks like a clock, but is not used{cause}, so rows are joined across any "
            "gap. If it is the clock, give it to --time."
        )
    warnings += doubts
    return None


def seconds(table: Table, name: str, unit: TimeUnit | None) -> Values:
    """Since the first row that has a time. NaN for one that has none."""
    if not table.is_numeric(name) and looks_like_dates(cells := table.cells(name)):
        return seconds_of_dates(table, name, cells)
    values = table.numbers(name)
    if not len(known := values[~np.isnan(values)]):
        raise BadCell(f"{table.place(0, name)}: the whole column is empty. With no clock, give --sample-period")
    if table.find(name) in table.in_seconds:
        return values - known[0]
    return (values - known[0]) / (_PER_SECOND[unit] if unit else _ticks_per_second(table, name, known))


def period_of(steps: Values) -> float:
    """The usual step. Averaging removes jitter; the band leaves out gaps and bursts."""
    middle = np.quantile(steps, 0.5, method="lower")
    mean = steps[np.abs(steps - middle) <= 0.6 * middle].mean()
    nominal = float(f"{mean:.2g}")  # A loop that sleeps for 5 ms takes 5.001.
    return nominal if abs(nominal / mean - 1) < 2e-3 else float(f"{mean:.4g}")


def _ticks_like_a_clock(table: Table, name: str) -> bool:
    try:
        table.find(name)
    except RhoplanError as error:
        if _PERHAPS.fullmatch(name.lower()):
            raise RhoplanError(f"{error}. They differ, and each may be the clock") from None
        return False
    if not table.is_numeric(name):
        try:
            return looks_like_dates(cells := table.cells(name)) and cells.n_unique() > 1
        except BadCell:
            return False
    values = table.numbers(name)
    if np.isnan(values).mean() > 0.5:
        return False
    values = values[~np.isnan(values)]
    # A count of rows with no gap in it has nothing to show, unless its name says that it is a time.
    counts_rows = not (np.diff(values) > 1).any() and not (values % 1).any()
    return _advances_evenly(values) and (bool(_PERHAPS.fullmatch(name.lower())) or not counts_rows)


def _advances_evenly(values: Values) -> bool:
    steps = np.diff(values[~np.isnan(values)])
    usual = np.median(steps) if len(steps) else 0
    return bool(usual > 0 and (np.abs(steps - usual) <= 0.6 * usual).mean() > 0.8)


def _ticks_per_second(table: Table, name: str, values: Values) -> float:
    column = table.find(name)
    # The last word of `Time (min)`, `t_ms` or `TimeUS`, or else the cell under the name.
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?i)(time|stamp)(?=[^\W\d_])", r"\1 ", column).lower())
    bracketed = re.search(r"[(\[]([^)\]]+)[)\]]\s*$", column)
    stated = table.unit(name) or (bracketed[1] if bracketed else "")
    stated = "" if stated.strip("()[] ") in _NO_UNIT else stated
    for word in (stated.lower().strip("()[]. "), *words[-1:]):
        # Alone, `h` and `d` are names.
        if word in _PER_SECOND and (word != column.lower() or len(word) > 1):
            return _PER_SECOND[word]
    steps = np.diff(values)
    if not (steps > 0).any():
        return 1.0  # No unit makes this a clock, which the caller reports.
    step = period_of(steps[steps > 0])
    for ticks in (1.0, 1e3, 1e6, 1e9):
        if _UNIX_TIMES[0] < values[0] / ticks < _UNIX_TIMES[1] and _FASTEST_S <= step / ticks <= _SLOWEST_S:
            return ticks
    if column.lower() == "%time":
        return _PER_SECOND["ns"]
    as_days = _SHEET_DATES[0] < values[0] < _SHEET_DATES[1] and np.isclose(86400 * step, _ROUND_S, rtol=2e-3).any()
    if _FASTEST_S <= step < 1 and not stated and not as_days:
        return 1.0
    unknown = f"the unit {quote(stated)}, which is not known" if stated else "a unit that the file does not show"
    unknown += " (a spreadsheet's dates count days)" * bool(as_days)
    raise RhoplanError(
        f"{table.path}, column {quote(column)}: the time advances by {step:g} a row, in {unknown}. Give "
        "--time-unit s, ms, us, ns, min, h or d. If it counts steps, give --sample-period instead of --time"
    )
