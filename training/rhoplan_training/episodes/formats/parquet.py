"""Parquet files. A column of lists becomes one column for each position: `state[0]`, `state[1]` and so on."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.table import Frame
from rhoplan_training.episodes.table_text import name_key


def read_parquet(path: Path, expected: Sequence[str]) -> Frame:
    """Lists of lists are flattened, row by row, but only in the `expected` columns: others may be depth pictures."""
    try:
        # Pictures and other nested values are left unread: they can be most of the file.
        schema = pl.scan_parquet(path, glob=False).collect_schema()
        wanted = {name_key(name.partition("[")[0]) for name in expected}
        flat = [name for name, kind in schema.items() if is_flat(kind, name_key(name) in wanted)]
        frame = pl.read_parquet(path, columns=flat, glob=False)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise RhoplanError(f"{path} is a damaged Parquet file: {error}") from error
    return Frame(path, [part for series in frame for part in _spread(series)])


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
