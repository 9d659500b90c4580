"""Any file that holds one table."""

from collections.abc import Sequence
from pathlib import Path

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.formats.kinds import TOPICS, kind_of
from rhoplan_training.episodes.formats.labview import read_labview
from rhoplan_training.episodes.formats.matlab import read_matlab
from rhoplan_training.episodes.formats.parquet import read_parquet
from rhoplan_training.episodes.formats.workbook import sheet_text
from rhoplan_training.episodes.table import Delimited, Table
from rhoplan_training.episodes.table_text import text_of


def read_table(path: Path, expected: Sequence[str] = (), *, sheet: str | None = None, header: bool = True) -> Table:
    """`expected` are names of columns that help to find the header. They need not all exist."""
    kind = kind_of(path)
    if kind in TOPICS:
        raise RhoplanError(f"{path} holds topics, and not one table")
    if kind == "parquet":
        return read_parquet(path, expected)
    if kind == "matlab":
        return read_matlab(path, expected)
    if kind == "labview":
        return read_labview(text_of(path), expected)
    return Delimited(sheet_text(path, sheet) if kind == "workbook" else text_of(path), expected, header)
