"""Tables: CSV, TSV and Parquet files, read column by column, with errors that say where."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.table_text import EMPTY, find_layout, name_key, read_batches

_MAX_LISTED = 60
_GROUPED = r"^\s*[-+−]?[1-9]\d{0,2}[.,]\d{3}\s*$"
_UNNAMED = re.compile(r"|#|Unnamed: \d+|__index_level_\d+__")  # Row numbers that pandas or a person added.
_BAG = "Export its topics as CSV, for example with PlotJuggler"
# By their first bytes: files that people have in place of a table, and what to do with each.
_NOT_TABLES = {
    b"version https://git-lfs": "a Git LFS pointer, and not the data: run `git lfs pull`",
    b"#ROSBAG": f"a ROS bag, which is not read. {_BAG}",
    b"\x89MCAP": f"an MCAP file, such as a ROS 2 bag, which is not read. {_BAG}",
    b"SQLite format 3": f"an SQLite database, such as a ROS 2 bag, which is not read. {_BAG}",
    b"ULog\x01": "a PX4 ULog, which is not read. Export it as CSV, for example with ulog2csv",
    b"MATLAB ": "a MAT-file, which is not read. Save it as CSV, for example with writetable",
    b"TDSm": "a TDMS file, which is not read. Export it as CSV",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
}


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
        self._units: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def find(self, name: str) -> str:
        """The column's name in the file, whatever its case and spaces."""
        found = [column for column in self.columns if column == name] or self.like(name)
        if len(found) > 1:
            raise RhoplanError(f"{self.path} has {len(found)} columns named like {quote(name)}: rename one")
        if not found and not name.isascii() and any("\ufffd" in column for column in self.columns):
            raise RhoplanError(f"{self.path} is not UTF-8, so {quote(name)} cannot be found in it. Save it as UTF-8")
        if not found:
            raise RhoplanError(f"{self.path} has no column {quote(name)}. It has: {listing(self.columns)}")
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

    @abstractmethod
    def _parsed(self, position: int) -> "_Numbers": ...

    @abstractmethod
    def _cells(self, position: int) -> pl.Series: ...


def read_table(path: Path, expected: Sequence[str] = ()) -> Table:
    """`expected` are names of columns that help to find the header. They need not all exist."""
    start = first_bytes(path)
    if start.startswith(b"PK\x03\x04"):
        raise RhoplanError(f"{path} is a workbook or a zip archive: save it as CSV in UTF-8, or unpack it")
    return _Parquet(path, expected) if start.startswith(b"PAR1") else _Delimited(path, expected)


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(64)
    for mark, kind in _NOT_TABLES.items():
        if start.startswith(mark):
            raise RhoplanError(f"{path} is {kind}")
    return start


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


class _Delimited(Table):
    """Numbers take a fifth of the memory of their text, so that is dropped, and read again on demand."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        self._layout = find_layout(path, expected)
        self._numbers = [_Numbers() for _ in self._layout.names]
        self._words: dict[int, list[pl.Series]] = {}  # Columns that are text from their first rows on.
        rows = [np.empty(0, np.int64)]
        for lines, batch in read_batches(path, self._layout):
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
        again = (batch.to_series(position) for _, batch in read_batches(self.path, self._layout))
        return pl.concat(self._words.get(position) or list(again)).str.strip_chars()


class _Parquet(Table):
    """A column of lists becomes one column for each position: `state[0]`, `state[1]` and so on.

    Lists of lists are flattened, row by row, but only in the `expected` columns: others may be depth pictures.
    """

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        try:
            # Pictures and other nested values are left unread: they can be most of the file.
            schema = pl.scan_parquet(path, glob=False).collect_schema()
            wanted = {name_key(name.partition("[")[0]) for name in expected}
            flat = [name for name, kind in schema.items() if is_flat(kind, name_key(name) in wanted)]
            frame = pl.read_parquet(path, columns=flat, glob=False)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
            raise RhoplanError(f"{path} is a damaged Parquet file: {error}") from error
        self._series = [part for series in frame for part in _spread(series)]
        super().__init__(path, [series.name for series in self._series], np.arange(1, frame.height + 1))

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


def is_flat(kind: pl.DataType | pl.datatypes.DataTypeClass, any_depth: bool) -> bool:
    if isinstance(kind, pl.BaseExtension):  # As Hugging Face's `datasets` marks an array of several dimensions.
        return is_flat(kind.ext_storage(), any_depth)
    if not isinstance(kind, pl.List | pl.Array):
        return not kind.is_nested() and kind != pl.Binary
    if kind.inner.is_nested():
        return any_depth and is_flat(kind.inner, any_depth)
    return kind.inner.is_numeric() or kind.inner == pl.Boolean


def _spread(series: pl.Series) -> list[pl.Series]:
    if isinstance(series.dtype, pl.BaseExtension):
        series = series.ext.storage()
    if not series.dtype.is_nested():
        return [series]
    lists = series.arr.to_list() if series.dtype == pl.Array else series
    longest = int(lists.list.len().fill_null(0).to_numpy().max(initial=0))
    parts = [part for at in range(longest) for part in _spread(lists.list.get(at, null_on_oob=True))]
    return [part.alias(f"{series.name}[{at}]") for at, part in enumerate(parts)]
