"""A workbook's sheet as delimited text, so that its header, units and rows are found as a CSV's are."""

import csv
import io
import zipfile
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta
from itertools import islice
from pathlib import Path

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.kinds import reading
from rhoplan_training.episodes.table import listing
from rhoplan_training.episodes.table_text import Text, name_key

_DAY_ZERO = datetime(2000, 1, 1)
_XML_BYTES, _BINARY_BYTES = 30, 10  # The least that a cell with a number takes, as a rule.


def count_cells(path: Path) -> float:
    """Of the largest sheet, roughly, without reading any."""
    if not zipfile.is_zipfile(path):
        return path.stat().st_size / _BINARY_BYTES
    with zipfile.ZipFile(path) as archive:
        sizes = (
            part.file_size / (_BINARY_BYTES if part.filename.endswith(".bin") else _XML_BYTES)
            for part in archive.infolist()
            if part.filename.startswith(("xl/worksheets/", "content.xml"))
        )
        return max(sizes, default=0)


def sheet_text(path: Path, sheet: str | None) -> Text:
    """A line for each of the sheet's rows, from its first."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    def cells(name: str) -> Sequence[Sequence[object]]:
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)

    with reading(path, "a workbook", ". If it is a zip archive, unpack it"), path.open("rb") as file:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
        if sheet is None:
            shown = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
            names = [name for name in shown if len(shown) == 1 or _has_numbers(cells(name))]
            if len(names) > 1:
                raise RhoplanError(f"{path} has data in the sheets {listing(names)}: choose one with --sheet")
        else:
            names = [each.name for each in sheets if name_key(each.name) == name_key(sheet)]
        if not names:
            wanted = "with data" if sheet is None else quote(sheet)
            raise RhoplanError(f"{path} has no sheet {wanted}. It has: {listing([each.name for each in sheets])}")
        rows = cells(sheet if sheet in names else names[0])
    lines = io.TextIOWrapper(io.BytesIO(), "utf-8", newline="")
    csv.writer(lines, delimiter="\t", lineterminator="\n").writerows(map(_spelled, row) for row in rows)
    lines.seek(0)
    content = lines.buffer.read()
    return Text(path, lambda: io.TextIOWrapper(io.BytesIO(content), "utf-8"), "\t")


def _has_numbers(rows: Sequence[Sequence[object]]) -> bool:
    """In two rows or more, which a page of notes seldom has. Numbers may be stored as text."""
    numeric = (row for row in rows if sum(_spelled(cell).lstrip("-−")[:1].isdigit() for cell in row) > 1)
    return len(list(islice(numeric, 2))) == 2


def _spelled(cell: object) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, timedelta):  # As a number, it would take the unit in its column's name.
        cell = _DAY_ZERO + cell
    if type(cell) is date:  # The library gives midnight as a date alone.
        cell = datetime.combine(cell, time())
    return " ".join(str(cell).split())
