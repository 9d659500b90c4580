"""LabVIEW's measurement files (LVM): a header, then segments that each may have a header and a clock of their own."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.table import Frame, listing
from rhoplan_training.episodes.table_text import Text, name_key

CLOCK = "X_Value"

_KEY = re.compile(r'"?(\*\*\*|(?!NaN|Inf)[A-Za-z])')  # A row starts with a number, or with an empty cell.


@dataclass
class _Segment:
    header: dict[str, list[str]]  # A value for each column after the first.
    names: list[str]
    numbers: list[int] = field(default_factory=list)  # Of the lines.
    lines: list[str] = field(default_factory=list)


def read_labview(text: Text, expected: Sequence[str]) -> Frame:
    """With one `X_Value`: that of the `expected` channels, from its column or from `X0` and `Delta_X`."""
    with text.open() as file:
        separator = (re.findall("[\t,;]", file.readline() + file.readline()) or ["\t"])[0]
        file.seek(0)
        segments = [segment for segment in _segments(text.path, enumerate(file, 1), separator) if segment.lines]
    if not segments:
        raise RhoplanError(f"{text.path} is a LabVIEW file with no rows under a line that starts with {CLOCK}")
    warnings = []
    if not (last := segments[-1]).lines[-1].endswith("\n"):  # LabVIEW ends every row, so this one may lack digits.
        warnings.append(f"{text.path}, row {last.numbers.pop()}: the file ends within this row, which is left out.")
        last.lines.pop()
    elif (promised := [*last.header.get("Samples", []), ""][0]).isdigit() and int(promised) > len(last.lines):
        warnings.append(f"{text.path} was cut off: its last segment has {len(last.lines)} rows of {promised}.")
    wanted = {name_key(name) for name in expected}
    parts = [_columns(text.path, segment, separator, wanted) for segment in segments if segment.lines]
    for segment, part in zip(segments, parts, strict=False):
        if (names := [each.name for each in part]) != [each.name for each in parts[0]]:
            raise RhoplanError(
                f"{text.path}, row {segment.numbers[0]}: this segment has other columns: {listing(names)}"
            )
    rows = np.array([number for segment in segments for number in segment.numbers], np.int64)
    table = Frame(text.path, [pl.concat(column) for column in zip(*parts, strict=True)], rows)
    if CLOCK not in table.columns:
        warnings.append(f"{text.path} has no values of {CLOCK}, and no Delta_X that is its rows' period.")
    table.warnings += warnings
    if CLOCK in table.columns and all(
        set(filter(None, segment.header.get("X_Dimension", ["Time"]))) == {"Time"} for segment in segments
    ):
        table.clock, table.in_seconds = CLOCK, {CLOCK}
    return table


def _segments(path: Path, lines: Iterator[tuple[int, str]], separator: str) -> Iterator[_Segment]:
    header: dict[str, list[str]] = {}
    segment, in_header = None, True
    for number, line in lines:
        if not line.strip(separator + " \n"):
            continue
        if not _KEY.match(line):
            if segment and not in_header:
                segment.numbers.append(number)
                segment.lines.append(line)
            elif segment and "Channels" not in header:
                raise RhoplanError(f"{path}, row {number}: the text above this row is neither a row nor a header")
            continue
        key, *values = (cell.strip(' "\n') for cell in line.split(separator))
        header[key], in_header = values, key != CLOCK
        if key == CLOCK:
            if segment:
                yield segment
            segment, header = _Segment(header, [key, *values]), {}
    if segment:
        yield segment


def _columns(path: Path, segment: _Segment, separator: str, wanted: set[str]) -> list[pl.Series]:
    names = segment.names
    # A comma is a decimal one wherever it is not the separator: LabVIEW never groups thousands.
    lines = (
        pl.Series(segment.lines).str.replace_all(separator, "\t", literal=True).str.replace_all(",", ".", literal=True)
    )
    cells = lines.str.splitn("\t", len(names)).struct.unnest().select(pl.all().fill_null("").str.strip_chars(' "\n\t'))
    channels = [at for at, name in enumerate(names) if name not in (CLOCK, "")]
    asked = [at for at in channels if name_key(names[at]) in wanted] or channels[:1]
    clocks = [_clock(segment, cells, at) for at in asked]
    columns = [cells.to_series(at).alias(names[at]) for at in channels]
    if not clocks or (times := clocks[0]) is None:
        return columns
    step = np.median(np.abs(np.diff(times[np.isfinite(times)]))) if np.isfinite(times).sum() > 1 else np.inf
    for at, other in zip(asked, clocks, strict=True):
        if other is not None and (apart := np.abs(other - times) > step / 2).any():
            raise RhoplanError(
                f"{path}, row {segment.numbers[apart.argmax()]}: {quote(names[at])} and {quote(names[asked[0]])} "
                "were sampled at different times. Write the channels at one rate"
            )
    return [pl.Series(CLOCK, times), *columns]


def _clock(segment: _Segment, cells: pl.DataFrame, channel: int) -> NDArray[np.float64] | None:
    own = max(at for at in range(channel) if segment.names[at] == CLOCK)
    if (written := cells.to_series(own).cast(pl.Float64, strict=False)).is_not_null().any():
        return written.to_numpy()

    def stated(key: str) -> float:
        values = pl.Series(segment.header.get(key, [])[channel - 1 : channel] or [""])
        return values.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False).to_numpy()[0]

    # Values that are written one at a time get a `Delta_X` of 1, whatever the loop's period.
    if not stated("Delta_X") > 0 or (stated("Samples") == 1 and stated("Delta_X") == 1):
        return None
    return np.nan_to_num(stated("X0")) + stated("Delta_X") * np.arange(len(cells), dtype=np.float64)
