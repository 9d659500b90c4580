"""How large logs may be. Their size is taken from headers and samples, so a refusal comes before any is read."""

import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import polars as pl

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.formats import bag, matlab, mcap, workbook
from rhoplan_training.episodes.formats.kinds import kind_of
from rhoplan_training.episodes.formats.parquet import is_flat
from rhoplan_training.episodes.table_text import name_key
from rhoplan_training.support.memory import check_memory, conserve_address_space

MAX_ROWS = 20_000_000  # Of all the logs together, like the next.
MAX_VALUES = 500_000_000
MAX_COLUMNS = 10_000
MAX_LINE_BYTES = 2**20

_SAMPLES, _SAMPLE_BYTES = 8, 2**16
_SEPARATORS = (b",", b";", b"\t", b"|")
_TEXT_BYTES = 24  # A cell of text takes as much memory as a number for each so many bytes.
# Peak memory, a third above that measured: for each value in a file, and more for each that is used.
_HELD_BYTES, _USED_BYTES = 12, 28
_BATCH_BYTES, _BATCH_BYTES_A_VALUE = 112 * 2**20, 150  # While text is parsed. A small file is one short batch.
_CELL_BYTES = 120  # While a workbook's cell, or a LabVIEW file's, is parsed.
_ULOG_BYTES = 8  # Of the file, for each value that it counts as. Only the topics that are asked for are kept.
_ROW_VALUES = 64  # Where a file shows how much it holds, but not in what shape.
_REMEDY = "give fewer or shorter logs, or export only the columns that you need"


class _Size(NamedTuple):
    rows: float
    columns: float
    used: float = math.inf  # The most of those columns that are kept.
    parsing: float = 0  # Further bytes a value, until this file is parsed.


def check_logs(paths: Iterable[Path], names: Sequence[str] = ()) -> None:
    """`names` are the columns that were asked for, if any were. A LeRobot folder stands for its Parquet files."""
    conserve_address_space()
    rows = values = used = parsing = 0.0
    wanted = {name_key(name.partition("[")[0]) for name in names}
    files = (file for path in paths for file in ([path] if kind_of(path) else path.glob("data/**/*.parquet")))
    for count, file in enumerate(files, 1):
        what = f"{file} has" if count == 1 else f"the first {count:,} logs, up to {file}, have"
        for size in _sizes(file, wanted, names):
            if size.columns > MAX_COLUMNS:
                raise RhoplanError(f"{file} has about {size.columns:,.0f} columns, and the limit is {MAX_COLUMNS:,}")
            rows, values = rows + size.rows, values + size.rows * size.columns
            used += size.rows * min(size.columns, size.used)
            parsing = max(parsing, size.rows * size.columns * size.parsing)
            for found, most, unit in ((rows, MAX_ROWS, "rows"), (values, MAX_VALUES, "values")):
                if found > most:
                    raise RhoplanError(f"{what} about {found:,.0f} {unit}, and the limit is {most:,}: {_REMEDY}")
    needed = _HELD_BYTES * values + _USED_BYTES * used + parsing + min(_BATCH_BYTES, _BATCH_BYTES_A_VALUE * values)
    check_memory(needed, f"reading about {rows:,.0f} rows", _REMEDY)


def _sizes(path: Path, wanted: set[str], names: Sequence[str]) -> Iterator[_Size]:
    """Of its parts. A damaged file has none, and is left to its reader, which says what is wrong with it."""
    with suppress(OSError, ValueError, LookupError, zipfile.BadZipFile, pl.exceptions.PolarsError):
        kind, size = kind_of(path), path.stat().st_size
        if kind in ("bag", "mcap"):
            # A row for each message of the topics that are asked for. To list the topics, only its time is kept.
            messages = (bag if kind == "bag" else mcap).count_messages(path, names)
            yield _Size(messages, len(names) + 2) if names else _Size(messages / _ROW_VALUES, _ROW_VALUES, 0)
        elif kind == "ulog":
            yield _Size(size / _ULOG_BYTES / _ROW_VALUES, _ROW_VALUES, len(names) + 2)
        elif kind == "matlab":
            arrays = _of_arrays(matlab.array_shapes(path))
            # A struct's arrays, which no header may show, hold at least as much as they take in the file.
            yield max(arrays, _Size(size / 8 / _ROW_VALUES, _ROW_VALUES), key=lambda each: each.rows * each.columns)
        elif kind == "parquet":
            with suppress(pl.exceptions.PanicException):
                yield _parquet(path, wanted)
        elif path.suffix.lower() == ".npz":
            yield _npz(path)
        elif path.suffix.lower() in (".h5", ".hdf5"):
            yield from _hdf5(path)
        elif path.suffix.lower() == ".arrow":
            yield _Size(
                path.stat().st_size / 4 / _ROW_VALUES, _ROW_VALUES
            )  # As if of float32, since its rows are whole episodes.
        elif kind == "workbook":
            yield _Size(workbook.count_cells(path) / _ROW_VALUES, _ROW_VALUES, parsing=_CELL_BYTES)
        elif size:
            yield _text(path, wanted)._replace(parsing=_CELL_BYTES if kind == "labview" else 0)


def _text(path: Path, wanted: set[str]) -> _Size:
    size, samples = path.stat().st_size, []
    with path.open("rb") as file:
        for offset in range(0, size, max(size // _SAMPLES, _SAMPLE_BYTES)):
            file.seek(offset)
            sample = file.read(_SAMPLE_BYTES)
            if not _lines(sample):
                sample += file.read(MAX_LINE_BYTES + 1 - len(sample))
                if len(sample) > MAX_LINE_BYTES and not _lines(sample):
                    raise RhoplanError(f"{path} has a line of over {MAX_LINE_BYTES:,} bytes, so it is not a table")
            samples.append(sample)
    text = b"".join(samples)
    lines = max(_lines(text), 1)
    marks = [text.count(mark) for mark in _SEPARATORS]
    # Beside another separator, commas are decimal ones.
    between = max(marks[1:]) if max(marks[1:]) >= lines / 2 else marks[0]
    cells = between + lines if between >= lines / 2 else len(text.split())
    # A name may stand for a numbered group of columns. A clock and an episode's number are found unasked.
    used = len(wanted) + 2 + samples[0].count(b"[") if wanted and not samples[0].startswith(b"#") else math.inf
    return _Size(lines * size / len(text), max(cells, len(text) / _TEXT_BYTES) / lines, used)


def _lines(text: bytes) -> int:
    return max(text.count(b"\n"), text.count(b"\r"))


def _parquet(path: Path, wanted: set[str]) -> _Size:
    table = pl.scan_parquet(path, glob=False)
    rows, schema = table.select(pl.len()).collect().item(), table.collect_schema()
    widths = {name: 1 for name, kind in schema.items() if is_flat(kind, name_key(name) in wanted)}
    lists = [name for name in widths if schema[name].is_nested()]
    if lists and 0 < rows <= MAX_ROWS:
        widths |= {series.name: _width(series[0]) for series in table.select(pl.col(lists)).head(1).collect()}
    used = 2 + sum(width for name, width in widths.items() if not wanted or name_key(name) in wanted)
    return _Size(rows, sum(widths.values()), used)


def _width(cell: object) -> int:
    if not isinstance(cell, pl.Series) or not len(cell):
        return 1
    return len(cell) * _width(cell[0])


def _npz(path: Path) -> _Size:
    shapes = []
    with zipfile.ZipFile(path) as archive:
        for name in {"obs.npy", "acts.npy", "rews.npy", "indices.npy", "terminal.npy"} & set(archive.namelist()):
            with archive.open(name) as member:
                first = np.lib.format.read_magic(member) == (1, 0)
                read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
                shapes.append(read(member)[0])
    return _of_arrays(shapes)


def _hdf5(path: Path) -> Iterator[_Size]:
    """D4RL's arrays are at the top. Minari has a group for each episode."""
    with h5py.File(path) as file:
        yield _of_arrays([node.shape for node in file.values() if isinstance(node, h5py.Dataset)])
        for name in file:
            if name.startswith("episode_"):
                yield _of_arrays([shape for part in ("observations", "actions") for shape in _shapes(file[name][part])])


def _shapes(node: h5py.Group | h5py.Dataset) -> list[tuple[int, ...]]:
    """Without pictures, which are bytes and are not read."""
    if isinstance(node, h5py.Dataset):
        return [node.shape] if node.dtype != np.uint8 else []
    return [shape for child in node.values() for shape in _shapes(child)]


def _of_arrays(shapes: Sequence[tuple[int, ...]]) -> _Size:
    rows = max((shape[0] for shape in shapes if shape), default=0)
    return _Size(rows, sum(math.prod(shape) for shape in shapes if shape) / max(rows, 1))
