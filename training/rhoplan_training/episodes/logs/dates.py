"""A column of dates and times as seconds. Polars parses; this only says which spellings to try."""

import re
import zoneinfo
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from rhoplan.errors import quote
from rhoplan_training.episodes.logs.log import Values
from rhoplan_training.episodes.table import BadCell, Table, listing
from rhoplan_training.episodes.table_text import EMPTY

_MONTH = r"[-./ ](?:\d\d?|[A-Za-z]{3,9})[-./ ]"
# 2026-03-22, 22.03.26, 22-Mar-2026 or Mar 22, 2026.
_DAY = rf"\d{{4}}{_MONTH}\d\d?|\d\d?{_MONTH}(?:\d{{4}}|\d\d)|[A-Za-z]{{3,9}} \d\d?,? \d{{4}}"
_PARTS = rf"^(?P<day>{_DAY})?[Tt _,]*(?P<time>\d\d?:\d\d.*)?$"
# CET or Europe/Berlin, but not AM or PM.
_ZONE_NAME = r"\s+[(\[]?([A-Z]{3,5}|[A-Z][a-z]+/[\w/-]+)[)\]]?$"
_ZONE_YEAR = 2020  # Any in which the usual names of summer time were in use.
_TIMES = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f%p", "%I:%M%p")
_ISO = "an ISO date such as 2026-01-31T12:00:00.250"


def looks_like_dates(cells: pl.Series) -> bool:
    first = cells.filter(~cells.str.to_lowercase().is_in(EMPTY)).head(100)
    return bool(first.str.contains(_PARTS).sum() > len(first) / 2)


def seconds_of_dates(table: Table, name: str, cells: pl.Series) -> Values:
    """Since the first row that has a time. The cells are dates, times of day, or both. NaN for an empty one."""
    empty = cells.str.to_lowercase().is_in(EMPTY)
    cells = (
        pl.select(pl.when(~empty).then(cells)).to_series().fill_null(strategy="forward").fill_null(strategy="backward")
    )
    parts = cells.str.extract_groups(_PARTS).struct.unnest()
    days, times = parts["day"].str.replace_all(r"[./, ]+", "-"), parts["time"]
    zones, times = times.str.extract(_ZONE_NAME), times.str.replace(_ZONE_NAME, "")
    if days[0] is None and times[0] is not None and times[0].count(":") == 1:
        raise BadCell(
            f"{table.place(0, name)}: {quote(cells[0])} may be hours and minutes, or minutes and seconds. "
            "Save the time as HH:MM:SS"
        )
    clock = _nanoseconds_in_day(times) if times[0] is not None else cells.is_null().cast(pl.Int64)
    readings = [clock + midnight for midnight in _midnights(days)] if days[0] is not None else [clock]
    whole = [reading for reading in readings if not reading.has_nulls()]
    # Otherwise a row with one part more or less than the first would be read without it.
    uneven = (
        (days.is_null() != (days[0] is None))
        | (times.is_null() != (times[0] is None))
        | (zones.is_null() != (zones[0] is None))
    )
    if not whole or uneven.any() or parts.row(0) == (None, None):
        faults = uneven if whole else min(readings, key=lambda reading: reading.null_count()).is_null()
        index = faults.arg_max() or 0
        raise BadCell(
            f"{table.place(index, name)}: {quote(cells[index])} is not a number, nor a date or time like the other "
            f"rows'. Use {_ISO}, with a time zone in every row or in none"
        )
    if not all(reading.equals(whole[0]) for reading in whole):
        raise BadCell(
            f"{table.place(0, name)}: in {quote(cells[0])}, the day and the month could be in either order, and no "
            f"row settles it. Save each as {_ISO}"
        )
    nanoseconds = whole[0].to_numpy()
    seconds = (nanoseconds - nanoseconds[0]) / 1e9
    if zones.n_unique() > 1 and not re.search("[+-]", times[0]):
        if not (offsets := _offsets(names := zones.unique(maintain_order=True).to_list())):
            raise BadCell(
                f"{table.place((zones != zones[0]).arg_max() or 0, name)}: the time zones {listing(names)} are not "
                "one place's summer and winter time. Give each as an offset, such as +01:00"
            )
        seconds -= zones.replace_strict(names, offsets).to_numpy()
    return np.where(empty.to_numpy(), np.nan, seconds)


def _offsets(names: list[str]) -> list[float] | None:
    """Seconds ahead of the first, if every place that has all these zones agrees. CST alone is several zones."""
    found = set()
    for place in map(zoneinfo.ZoneInfo, zoneinfo.available_timezones()):
        seasons = (datetime(_ZONE_YEAR, month, 15, tzinfo=place) for month in (1, 7))
        ahead = {season.tzname(): season.utcoffset() or timedelta() for season in seasons}
        if ahead.keys() >= set(names):
            found.add(tuple((ahead[name] - ahead[names[0]]).total_seconds() for name in names))
    return list(found.pop()) if len(found) == 1 else None


def _midnights(days: pl.Series) -> list[pl.Series]:
    """Each day in nanoseconds, in every order of day, month and year that the first row could have."""
    year = "%Y" if re.search(r"\d{4}", days[0]) else "%y"
    month = "%B" if re.search("[A-Za-z]", days[0]) else "%m"
    orders = [f"%d-{month}-{year}", f"{month}-%d-{year}"]
    if re.match(r"\d{4}", days[0]):
        orders = [f"%Y-{month}-%d"]
    dates = [days.str.to_date(order, strict=False) for order in orders]
    if year == "%y" and _steps_by_days(first := days.str.to_date(f"%y-{month}-%d", strict=False)):
        dates = [first]  # Read the other way, each midnight would be a year's gap.
    return [each.to_physical().cast(pl.Int64) * 86_400 * 10**9 for each in dates]


def _steps_by_days(dates: pl.Series) -> bool:
    return not dates.has_nulls() and bool((dates.to_physical().diff() == 1).any())


def _nanoseconds_in_day(times: pl.Series) -> pl.Series:
    """In UTC if the first row has a time zone. Null where a time cannot be read."""
    tidy = times.str.to_uppercase().str.replace_many([" ", "UTC", "GMT", ","], ["", "Z", "Z", "."])
    zone = "%#z" if re.search("[Z+-]", tidy[0]) else ""
    stamps, found = "1970-01-01T" + tidy, None
    for spelling in _TIMES:
        if found is None or found.has_nulls():
            parsed = stamps.str.to_datetime(f"%Y-%m-%dT{spelling}{zone}", time_unit="ns", strict=False, cache=False)
            found = parsed.to_physical() if found is None else found.fill_null(parsed.to_physical())
    assert found is not None
    return found
