"""Delimited text as people save it: its header, its separator, and the line that holds each row."""

import csv
import re
import unicodedata
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count, islice, takewhile
from pathlib import Path
from typing import TextIO

import charset_normalizer
import polars as pl

from rhoplan.errors import RhoplanError

EMPTY = ("", "nan", "-nan", "na", "n/a")  # As pandas, numpy, C, R and people write a missing number.

_SEPARATORS = ",;\t|"  # Failing these, " ", which stands for any run of spaces, as `numpy.savetxt` writes.
_HEADER_WITHIN = 200  # Lines that are not blank.
_BATCH_CHARACTERS = 2**22
# Among more code pages than these, a table's few words do not show which it is.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_SAMPLE_BYTES = 2**20
_JOIN = "\x1f"
_NUMBER = re.compile(r"[-+−]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_UNIT = re.compile(r"[(\[].*[)\]]|%|°.?|deg[CF]?|rad|m?s|sec|min|(m|rad|deg|1)/s.?.?")


@dataclass(frozen=True)
class Text:
    path: Path
    open: Callable[[], TextIO]
    separator: str = ""  # Where it is known.


@dataclass(frozen=True)
class Layout:
    separator: str
    header_line: int  # Counted from 1, like every row in a message. 0 if there is none.
    names: list[str]
    units: tuple[str, ...] = ()  # From a row under the header, one for each name.
    skipped_lines: int = 0  # Between the header and the first row.
    optional: int = 0  # Columns at the end that the rows leave out.


def name_key(name: str) -> str:
    """What is left of a column's name without case, spaces and the underscores that stand for them."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()


def text_of(path: Path) -> Text:
    with path.open("rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:  # Cut between two characters, of one byte or two.
        end = max(sample.rfind(b"\n"), sample.rfind(b"\r"))
        sample = sample[: end + end % 2]
    match = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, preemptive_behaviour=False).best()
    encoding = (match.encoding if match else "utf_8").replace("utf_8", "utf_8_sig")
    # What cannot be decoded is mostly in notes that nobody asks for. A cell that is asked for is checked.
    return Text(path, partial(path.open, encoding=encoding, errors="replace"))


def find_layout(text: Text, expected: Sequence[str], header: bool = True) -> Layout:
    path = text.path
    with text.open() as file:
        filled = ((number, line) for number, line in enumerate(file, 1) if line.strip(_SEPARATORS + ' "\n'))
        lines = dict(islice(filled, _HEADER_WITHIN))
    if not lines:
        raise RhoplanError(f"{path} is empty")
    if any("\0" in line.strip("\0\n") for line in islice(lines.values(), 3)):
        raise RhoplanError(f"{path} is binary, and of no format that is read: export it as CSV")
    wanted = {name_key(name) for name in expected}
    ending = "".join([line for line in lines.values() if not line.startswith("#")][-5:])
    marks = [mark for mark in _SEPARATORS if mark in ending] or [" " if " " in ending else ","]
    marks = [text.separator] if text.separator else marks
    try:
        if not header:
            return _numbered(path, lines, marks if text.separator else [*marks, " "])
        candidates = [found for mark in marks for found in _headers(lines, mark, wanted)]
    except csv.Error as error:
        raise RhoplanError(f"{path} is not a table: {error}") from error
    if not candidates:
        raise RhoplanError(f"{path} has no header: give --no-header, which names the columns 1, 2 and so on")
    return _with_rows(max(candidates, key=lambda candidate: candidate[0])[1], lines, wanted)


def _numbered(path: Path, lines: dict[int, str], marks: Sequence[str]) -> Layout:
    """Without a header, the rows start at the first line that has as many cells as most, and a number among them."""
    plain = {number: line for number, line in lines.items() if not line.lstrip().startswith(("#", "%"))}

    def share_of_numbers(mark: str) -> float:
        cells = [cell for line in plain.values() for cell in _split(line, mark) if cell]
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) / max(1, len(cells))

    separator = max(marks, key=share_of_numbers)
    rows = {number: _split(line, separator) for number, line in plain.items()}
    rows = {number: cells for number, cells in rows.items() if any(map(_NUMBER.fullmatch, cells))}
    if not rows:
        raise RhoplanError(f"{path} has no rows of numbers")
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    first = next(number for number, cells in rows.items() if len(cells) == width)
    return Layout(separator, 0, [str(at + 1) for at in range(width)], skipped_lines=first - 1)


def _with_rows(layout: Layout, lines: dict[int, str], wanted: set[str]) -> Layout:
    """What the first rows add to a header: their units, and the cells that they all leave out."""
    below = {
        number: _split(line, layout.separator)
        for number, line in lines.items()
        if number > layout.header_line and not _is_comment(line, layout)
    }
    rows = list(below.items())
    # A logger may write up to three lines on its columns. Having no number, they hold no sample to lose.
    notes = list(takewhile(lambda row: _is_note(row[1]), rows[:4]))
    if 0 < len(notes) < min(4, len(rows)) and any(map(_NUMBER.fullmatch, rows[len(notes)][1])):
        units = notes[0][1] if len(notes[0][1]) <= len(layout.names) or layout.separator != " " else []
        layout = replace(layout, units=tuple(units), skipped_lines=notes[-1][0] - layout.header_line)
        rows = rows[len(notes) :]
    # One short row was cut off. But where most are short, as LabVIEW's are of a comment, that is the format.
    usual = Counter(len(cells) for _, cells in rows).most_common(1)[0][0] if len(rows) > 2 else len(layout.names)
    left_out = layout.names[usual:]
    if layout.separator != " " and not wanted & set(map(name_key, left_out)):
        layout = replace(layout, optional=len(left_out))
    return layout


def _is_note(cells: list[str]) -> bool:
    """Such as `s, degC, %`. The unit of a ratio is 1."""
    ratio = ("1",) if any(map(_UNIT.fullmatch, cells)) else ()
    words = [cell for cell in cells if cell.lower() not in (*EMPTY, *ratio, "true", "false")]
    return bool(words) and not any(re.match(r"[-+−]?[.,]?\d(?!/[^\W\d])", cell) for cell in words)


def _headers(lines: dict[int, str], separator: str, wanted: set[str]) -> Iterator[tuple[tuple[float, ...], Layout]]:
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
                not any(map(_UNIT.fullmatch, names)),
                sum(numeric[later] for later in below[:1]),
                number in plain,
                -number,
            )
            yield evidence, Layout(separator, number, names)
        elif number in plain and numeric[number] == len(names) == usual:
            return  # A header further down would leave this row of numbers unread.


def read_batches(text: Text, layout: Layout) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    """The rows under the header, in batches: their line numbers, and a column of text for each name.

    Polars' own reader is not used, because it pads short rows and cannot name a row's line.
    """
    width = len(layout.names)
    model = f"the header in row {layout.header_line}" if layout.header_line else "the first row"
    for numbers, rows in _rows(text, layout):
        filled = rows.str.contains(rf"[^\s{_JOIN}]")
        numbers, rows = numbers.filter(filled), rows.filter(filled)
        cells = rows.str.splitn(_JOIN, width + 1).struct.unnest()
        surplus = cells.to_series(width).str.contains(rf"[^\s{_JOIN}]").fill_null(False)
        for index in (cells.to_series(width - 1 - layout.optional).is_null() | surplus).arg_true().head(1):
            found, split_numbers = rows[index].count(_JOIN) + 1, layout.separator == "," and surplus[index]
            raise RhoplanError(
                f"{text.path}, row {numbers[index]}: {found} cells, but {model} has {width}"
                + (". Decimal commas need another separator" if split_numbers else "")
            )
        if len(rows):
            yield numbers, cells[:, :width].fill_null("") if layout.optional else cells[:, :width]


def _rows(source: Text, layout: Layout) -> Iterator[tuple[pl.Series, pl.Series]]:
    """Batches of line numbers and of rows, unquoted and with `_JOIN` between their cells."""
    separator, line_numbers = layout.separator, count(1)
    with source.open() as file:
        rest = zip(file, line_numbers, strict=False)
        deque(islice(rest, layout.header_line + layout.skipped_lines), maxlen=0)
        while lines := file.readlines(_BATCH_CHARACTERS):
            numbers, text = list(islice(line_numbers, len(lines))), "".join(lines)
            if separator == " " or '"' in text or "#" in text:
                numbers, rows = _one_by_one(source.path, layout, zip(lines, numbers, strict=True), rest)
            else:  # Several times faster, and most files have no quotes or comments among their rows.
                rows = text.replace(separator, _JOIN).split("\n")[: len(lines)]
            yield pl.Series(numbers, dtype=pl.Int64), pl.Series(rows, dtype=pl.String)


def _one_by_one(
    path: Path, layout: Layout, lines: Iterator[tuple[str, int]], rest: Iterator[tuple[str, int]]
) -> tuple[list[int], list[str]]:
    numbers, rows = [], []
    for line, number in lines:
        if _is_comment(line, layout):
            continue
        if '"' in line:
            cells = _quoted(path, number, chain([line], (more for more, _ in chain(lines, rest))), layout.separator)
        else:
            cells = line.split() if layout.separator == " " else line.removesuffix("\n").split(layout.separator)
        numbers.append(number)
        rows.append(_JOIN.join(cells))
    return numbers, rows


def _is_comment(line: str, layout: Layout) -> bool:
    """A full row that starts with a spreadsheet's #N/A holds a bad value, and must not be skipped."""
    if not line.lstrip().startswith("#"):
        return False
    return line[1:2] in " #" or line.count(layout.separator) != len(layout.names) - 1


def _quoted(path: Path, number: int, lines: Iterator[str], separator: str) -> list[str]:
    """One row with quotes in it, which may go on over several lines."""
    tidy = (line.rstrip(" \n") + "\n" for line in lines)
    try:
        return next(csv.reader(tidy, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise RhoplanError(f"{path}, row {number}: a quotation mark is out of place ({error})") from error


def _uncommented(line: str, separator: str) -> str:
    """`numpy.savetxt` writes its header as a comment, while a lone # names a column of row numbers."""
    return line if separator != " " and line.startswith("#" + separator) else line.lstrip("# ")


def _split(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _trimmed(cells: list[str]) -> list[str]:
    return cells[: max((at + 1 for at, cell in enumerate(cells) if cell), default=0)]
