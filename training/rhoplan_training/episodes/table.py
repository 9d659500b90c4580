"""Tables, read column by column, with errors that say where."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.table_text import EMPTY, Text, find_layout, name_key, read_batches

_MAX_LISTED = 60
_GROUPED = r"^\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*$"
# Thousands that cannot be decimals: they are set off by spaces, or the other mark follows. Each with its separator.
_THOUSANDS = {
    r"^[-+−]?[1-9]\d{0,2}(,\d{3})+\.\d+$": ",",
    r"^[-+−]?[1-9]\d{0,2}(\.\d{3})+,\d+$": r"\.",
    r"^[-+−]?[1-9]\d{0,2}([\s'\u2019]\d{3})+([.,]\d+)?$": r"[\s'\u2019]",
}
_UNNAMED = re.compile(r"|#|Unnamed: \d+|__index_level_\d+__")  # Row numbers that pandas or a person added.


class BadCell(RhoplanError):
    """A cell that holds something other than what its column needs."""


class Table(ABC):
    """`columns` are the names as the file spells them, less any unnamed index column."""

    def __init__(self, path: Path, names: Sequence[str], rows: NDArray[np.int64]) -> None:
        if not len(rows):
            raise RhoplanError(f"{path} has a header but no rows")
        self.path, self._names, self._rows = path, list(names), rows
        self.columns = [name for name in names if not _UNNAMED.fullmatch(name)]
        self.warnings: list[str] = []
        self.in_seconds: set[str] = set()  # Columns that the format itself gives in seconds, whatever their names say.
        self.clock: str | None = None  # The column that the format itself calls the time.
        self._units: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, name: str) -> str:
        """The column's name in the file, whatever its case and spaces."""
        found = [column for column in self.columns if column == name] or self.like(name)
        if len(found) > 1 and not self._are_copies(found):
            raise RhoplanError(f"{self.path} has {len(found)} columns named like {quote(name)}: rename one")
        if not found:
            garbled = not name.isascii() and not all(column.isascii() for column in self.columns)
            hint = ". If those are garbled, save the file as UTF-8" if garbled else ""
            raise RhoplanError(f"{self.path} has no column {quote(name)}. It has: {listing(self.columns)}{hint}")
        return found[0]

    def like(self, name: str) -> list[str]:
        return [column for column in self.columns if name_key(column) == name_key(name)]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN stands for an empty cell. Every other value is finite."""
        return self._parsed(self._names.index(self.find(name))).checked(self, name)

    def is_numeric(self, name: str) -> bool:
        return self._parsed(self._names.index(self.find(name))).fault is None

    def unit(self, name: str) -> str:
        """As a row under the header gives it, or ""."""
        return self._units.get(self.find(name), "")

    def text(self, name: str) -> list[str]:
        """Each cell without the spaces around it; "" for an empty one."""
        return self.cells(name).to_list()

    def cells(self, name: str) -> pl.Series:
        """`text`, in a form that suits a million rows."""
        cells = self._cells(self._names.index(self.find(name)))
        for index in cells.str.contains("\ufffd", literal=True).arg_true().head(1):
            raise BadCell(f"{self.place(index, name)}: the text is not UTF-8. Save the file as UTF-8")
        return cells

    def place(self, index: int, name: str) -> str:
        """Where a value came from. In a text file, rows are counted as an editor counts lines."""
        return f"{self.path}, row {self._rows[index]}, column {quote(self.find(name))}"

    def _are_copies(self, names: Sequence[str]) -> bool:
        """As where a logger writes the time again beside each channel."""
        first, *others = (self._cells(at) for at, name in enumerate(self._names) if name in names)
        return all(first.equals(other) for other in others)

    @abstractmethod
    def _parsed(self, position: int) -> "_Numbers": ...

    @abstractmethod
    def _cells(self, position: int) -> pl.Series: ...


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_LISTED} more" if len(names) > _MAX_LISTED else ""
    return ", ".join(quote(name) for name in names[:_MAX_LISTED]) + more


@dataclass
class _Numbers:
    """One column, parsed a batch at a time, with what is needed to refuse it later if it is asked for."""

    parts: list[NDArray[np.float64]] = field(default_factory=list)
    fault: tuple[int, str] | None = None  # An index, and what is wrong there.
    marks: dict[str, tuple[int, str]] = field(default_factory=dict)  # The first cell with "," and with ".".
    decimal: set[str] = field(default_factory=set)  # Marks seen where they cannot be grouping thousands.

    def add(self, cells: pl.Series) -> None:
        if self.fault:
            return
        start = sum(map(len, self.parts))
        values = cells.cast(pl.Float64, strict=False)
        plain = not values.has_nulls()
        if not plain:
            values = cells.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if values.has_nulls():  # Each attempt costs more than the one before, and most files need only one.
            cells = cells.str.strip_chars()
            for grouped, mark in _THOUSANDS.items():
                if (found := cells.str.contains(grouped)).any():
                    cells = cells.str.replace_all(mark, "").zip_with(found, cells)
            spelled = cells.str.to_lowercase().str.replace_many([",", "−"], [".", "-"])
            words = dict.fromkeys(EMPTY, "NaN") | {"true": "1", "false": "0"}
            values = spelled.replace(words).cast(pl.Float64, strict=False)
        for index in (values.is_null() | values.is_infinite()).arg_true().head(1):
            cause = "is not UTF-8. Save the file as UTF-8" if "\ufffd" in cells[index] else "is not a finite number"
            self.fault = start + index, f"{quote(cells[index])} {cause}"
            return
        self.parts.append(values.to_numpy())
        for mark in {"."} - self.decimal if plain else {".", ","} - self.decimal:
            marked = cells.str.contains(mark, literal=True)
            for index in marked.arg_true().head(1):
                self.marks.setdefault(mark, (start + index, cells[index]))
                if not cells.filter(marked).str.contains(_GROUPED).all():
                    self.decimal.add(mark)

    def settle(self, decimal: set[str]) -> None:
        """Refuse 1,234 and 1.234 unless `decimal`, the marks that the file surely uses, explains them."""
        if self.fault:
            return
        if len(self.marks) == 2:
            (_, first), (index, second) = sorted(self.marks.values())
            self.fault = index, f"{quote(second)} and the earlier {quote(first)} mix points and commas"
        for mark, (index, cell) in self.marks.items():
            if not self.fault and mark not in (decimal or {"."}):
                self.fault = index, f"{quote(cell)} may be a decimal or thousands: save it without grouping"

    def checked(self, table: Table, name: str) -> NDArray[np.float64]:
        if self.fault:
            raise BadCell(f"{table.place(self.fault[0], name)}: {self.fault[1]}")
        return np.concatenate(self.parts)


class Delimited(Table):
    """Numbers take a fifth of the memory of their text, so that is dropped, and read again on demand."""

    def __init__(self, text: Text, expected: Sequence[str], header: bool = True) -> None:
        path, self._text, self._layout = text.path, text, find_layout(text, expected, header)
        self._numbers = [_Numbers() for _ in self._layout.names]
        self._words: dict[int, list[pl.Series]] = {}  # Columns that are text from their first rows on.
        rows = [np.empty(0, np.int64)]
        for lines, batch in read_batches(text, self._layout):
            rows.append(lines.to_numpy())
            for position, (numbers, cells) in enumerate(zip(self._numbers, batch, strict=True)):
                numbers.add(cells)
                if not numbers.parts:
                    self._words.setdefault(position, []).append(cells)
        decimal = {mark for numbers in self._numbers if not numbers.fault for mark in numbers.decimal}
        if not decimal and self._layout.separator == ";":
            decimal = {",", "."}
        for numbers in self._numbers:
            numbers.settle(decimal)
        super().__init__(path, self._layout.names, np.concatenate(rows))
        self._units = dict(zip(self._layout.names, self._layout.units, strict=False))
        left_out = self._layout.names[len(self._layout.names) - self._layout.optional :]
        if not all(re.search("comment|note|remark", name.lower()) for name in left_out):
            self.warnings.append(
                f"{path}: the rows are shorter than the header, and taken to lack {listing(left_out)}."
            )

    def _parsed(self, position: int) -> _Numbers:
        return self._numbers[position]

    def _cells(self, position: int) -> pl.Series:
        again = (batch.to_series(position) for _, batch in read_batches(self._text, self._layout))
        return pl.concat(self._words.get(position) or list(again)).str.strip_chars()


class Frame(Table):
    """Columns that are already in memory. `rows` are their rows' numbers in the file, if not 1, 2 and so on."""

    def __init__(self, path: Path, series: Sequence[pl.Series], rows: NDArray[np.int64] | None = None) -> None:
        self._series = list(series)
        counted = np.arange(1, max(map(len, series), default=0) + 1)
        super().__init__(path, [each.name for each in series], counted if rows is None else rows)
        self.in_seconds = {each.name for each in series if each.dtype == pl.Duration}

    def _parsed(self, position: int) -> _Numbers:
        series, numbers = self._series[position], _Numbers()
        if series.dtype == pl.Duration:
            series = series.dt.total_nanoseconds() / 1e9
        if series.dtype.is_numeric() and not (values := series.cast(pl.Float64)).is_infinite().any():
            numbers.parts.append(values.to_numpy())
        else:
            numbers.add(self._cells(position))
            numbers.settle(numbers.decimal)
        return numbers

    def _cells(self, position: int) -> pl.Series:
        series = self._series[position]
        cells = series.dt.to_string() if series.dtype.is_temporal() else series.cast(pl.String)
        return cells.fill_null("").str.strip_chars()
