"""A user's table as labelled examples."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

import numpy as np

from rhoplan.bundle.flow_model import Label
from rhoplan.errors import RhoplanError, quote
from rhoplan.terminal import err
from rhoplan_training.episodes.formats.tables import read_table
from rhoplan_training.episodes.limits import check_logs
from rhoplan_training.episodes.table import BadCell, Table, listing
from rhoplan_training.models.flow.examples import Examples, Values

MAX_CLASSES = 256  # Each result of /infer holds a probability for every class.

_WHOLE = re.compile(r"(0|-?[1-9][0-9]{0,14})(\.0+|,00?)?")  # Not 007, which is a name.


def read_examples(path: Path, label: str | None, features: Sequence[str] | None) -> Examples:
    """`label` defaults to the column named label, and `features` to all the others."""
    check_logs([path], features or ())
    table = read_table(path, [label or "label", *(features or ())])
    if label is None and not table.like("label"):
        raise RhoplanError(f"name the column of classes with --label. {path} has: {listing(table.columns)}")
    label = table.find(label or "label")
    names = [table.find(name) for name in features or table.columns if features or name != label]
    if not names:
        raise RhoplanError(f"{path} has no column but {quote(label)}, so there is nothing to learn from")
    if label in names or len(set(names)) < len(names):
        raise RhoplanError(f"--features must name each column once, and not {quote(label)}, the label")

    values = _labels(table, label)
    labels = sorted(set(values))
    if not 2 <= len(labels) <= min(MAX_CLASSES, len(values) / 2):
        raise RhoplanError(
            f"{path}: column {quote(label)} has {len(labels)} different value(s) in {len(values)} rows. "
            f"A classifier needs 2 to {MAX_CLASSES} classes, and at least twice as many rows"
        )
    if lone := [str(value) for value, rows in Counter(values).items() if rows == 1]:
        err.print(f"warning: these labels have one row each, and may be misspelt: {listing(lone)}")
    places = {value: place for place, value in enumerate(labels)}
    inputs = np.column_stack([_feature(table, name) for name in names])
    return Examples(tuple(names), tuple(labels), inputs, np.array([places[value] for value in values]))


def _labels(table: Table, name: str) -> Sequence[Label]:
    """Whole numbers if every cell is one, and otherwise the cells' text."""
    cells = [normalize("NFC", cell) for cell in table.text(name)]
    if "" in cells:
        raise BadCell(f"{table.place(cells.index(''), name)}: the label is empty. Fill it or remove the row")
    spellings: dict[str, str] = {}
    for cell in dict.fromkeys(cells):
        earlier = spellings.setdefault(normalize("NFKC", cell).casefold().rstrip(".\0"), cell)
        if earlier != cell and len(cell) > 1:  # The letters a and A may well be two classes.
            raise BadCell(
                f"{table.place(cells.index(cell), name)}: {quote(cell)} and the earlier {quote(earlier)} "
                "differ only in case, width or a last mark. Spell one class one way"
            )
    numbers = {cell: int(match[1]) for cell in set(cells) if (match := _WHOLE.fullmatch(cell))}
    return [numbers[cell] for cell in cells] if numbers.keys() == set(cells) else cells


def _feature(table: Table, name: str) -> Values:
    try:
        values = table.numbers(name)
    except BadCell as error:
        raise BadCell(f"{error}. To leave a column out, name the others with --features") from None
    for index in np.flatnonzero(~(np.abs(values) <= np.finfo(np.float32).max))[:1]:
        fault = "is empty" if np.isnan(values[index]) else "is beyond float32's range"
        raise BadCell(f"{table.place(int(index), name)}: the cell {fault}. Correct it or remove the row")
    if (np.diff(values) == 1).all():
        err.print(
            f"warning: column {quote(name)} counts the rows. In a sorted table that gives the label away; "
            "leave it out with --features"
        )
    return values
