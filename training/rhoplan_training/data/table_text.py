"""Delimited text as people save it: its header, its separator, and the line that holds each row."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import polars as pl

from rhoplan.errors import RhoplanError

_SEPARATORS = ",;\t|"  # Failing these, " ", which stands for any run of spaces, as `numpy.savetxt` writes.
_HEADER_WITHIN = 200  # Lines that are not blank.
_BATCH_CELLS = 200_000
_JOIN = "\x1f"
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int  # Counted from 1, like every row in a message.
    names: list[str]


def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and the underscores that stand for them."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()


def find_layout(path: Path, expected: Sequence[str]) -> Layout:
    with _open(path) as file:
        filled = ((number, line) for number, line in enumerate(file, 1) if line.strip(_SEPARATORS + ' "\n'))
        lines = dict(islice(filled, _HEADER_WITHIN))
    if not lines:
        raise RhoplanError(f"{path} is empty")
    if "\0" in next(iter(lines.values())):
        raise RhoplanError(
            f"{path} is not UTF-8 text (is it UTF-16, or a workbook?): save it as CSV in UTF-8"
        )
    wanted = {name_key(name) for name in expected}
    ending = "".join([line for line in lines.values() if not line.startswith("#")][-5:])
    marks = [mark for mark in _SEPARATORS if mark in ending] or [" " if " " in ending else ","]
    try:
        candidates = [found for mark in marks for found in _headers(lines, mark, wanted)]
    except csv.Error as error:
        raise RhoplanError(f"{path} is not a table: {error}") from error
    if not candidates:
        raise RhoplanError(f"{path} has no header: put a line of column names above the first row")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _headers(
    lines: dict[int, str], separator: str, wanted: set[str]
) -> Iterator[tuple[tuple[float, ...], Layout]]:
    """Each line that could be the header under this separator, with the evidence for it, strongest first."""
    cells = {number: _split(_uncommented(line, separator), separator) for number, line in lines.items()}
    numeric = {number: sum(bool(_NUMBER.fullmatch(cell)) for cell in row) for number, row in cells.items()}
    filled = {number: _trimmed(row) for number, row in cells.items()}
    plain = [number for number, line in lines.items() if not line.lstrip().startswith("#")]
    data = [number for number in plain if numeric[number]]
    usual = Counter(len(filled[number]) for number in data).most_common(1)[0][0] if data else 0
    for number, names in filled.items():
        matches = len(wanted & {name_key(name) for name in names})
        if names and (matches or not numeric[number]):
            below = [later for later in plain if later > number]
            fitting = sum(len(filled[later]) <= len(names) <= len(cells[later]) for later in below)
            evidence = (
                matches,
                fitting > len(below) / 2,
                sum(numeric.values()),  # The right separator sets the most numbers free.
                min(sum(map(bool, names)), usual),
                sum(numeric[later] for later in below[:1]),
                number in plain,
                -number,
            )
            yield evidence, Layout(separator, number, names)
        elif number in plain and numeric[number] == len(names) == usual:
            return  # A header further down would leave this row of numbers unread.


def read_batches(path: Path, layout: Layout) -> Iterator[tuple[list[int], pl.DataFrame]]:
    """The rows under the header, in batches: their line numbers, and a column of text for each name."""
    width = len(layout.names)
    rows = _rows(path, layout)
    while batch := list(islice(rows, max(2000, _BATCH_CELLS // width))):
        cells = pl.Series([row for _, row in batch]).str.split_exact(_JOIN, width - 1).struct.unnest()
        yield [number for number, _ in batch], cells.select(pl.all().str.strip_chars())


def _rows(path: Path, layout: Layout) -> Iterator[tuple[int, str]]:
    """Polars' own reader pads short rows and cannot name a row's line, so rows are told apart here."""
    separator, width = layout.separator, len(layout.names)
    with _open(path) as file:
        lines = islice(enumerate(file, 1), layout.header_line, None)
        for number, line in lines:
            # A spreadsheet's #N/A in the first cell is a bad value, and not a comment.
            if line.lstrip()[:1] == "#" and (line[1:2] in " #" or line.count(separator) != width - 1):
                continue
            if '"' in line:
                row = _JOIN.join(_quoted(path, number, chain([line], (more for _, more in lines)), separator))
            else:
                row = _JOIN.join(line.split()) if separator == " " else line.replace(separator, _JOIN)
            if row.isspace() or not row:  # To Python, the joining character is white space too.
                continue
            count = row.count(_JOIN) + 1
            if count < width or (count > width and row.split(_JOIN, width)[width].strip()):
                hint = ". Decimal commas need another separator" if separator == "," and count > width else ""
                raise RhoplanError(
                    f"{path}, row {number}: {count} cells, but the header in row {layout.header_line} "
                    f"has {width}{hint}"
                )
            yield number, row


def _quoted(path: Path, number: int, lines: Iterator[str], separator: str) -> list[str]:
    """One row with quotes in it, which may go on over several lines."""
    tidy = (line.rstrip(" \n") + "\n" for line in lines)
    try:
        return next(csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise RhoplanError(f"{path}, row {number}: a quotation mark is out of place ({error})") from error


def _open(path: Path) -> TextIO:
    # Other encodings mostly differ in notes that nobody asks for. A cell that is asked for is checked.
    return path.open(encoding="utf-8-sig", errors="replace")


def _uncommented(line: str, separator: str) -> str:
    """`numpy.savetxt` writes its header as a comment, while a lone # names a column of row numbers."""
    return line if separator != " " and line.startswith("#" + separator) else line.lstrip("# ")


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]
