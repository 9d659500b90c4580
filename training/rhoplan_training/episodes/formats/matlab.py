"""MAT-files. A vector is a column, a matrix is `name[0]`, `name[1]` and so on, and a struct's field is `name.field`."""

import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
from numpy.typing import NDArray

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.kinds import reading
from rhoplan_training.episodes.table import Frame, listing
from rhoplan_training.episodes.table_text import name_key

_OBJECTS = "A table, timetable or timeseries is not read: save its columns, as with table2struct(T, 'ToScalar', true)"

Arrays = Iterator[tuple[str, Any]]


def array_shapes(path: Path) -> list[tuple[int, ...]]:
    """From headers alone, longest side first. Before version 7.3 they do not show what a struct holds."""
    from scipy.io import whosmat

    with reading(path, "a MAT-file"):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                shapes = [array.shape for name in file for _, array in _stored(file[name], name)]
        else:
            shapes = [shape for _, shape, _ in whosmat(path)]
    return [tuple(sorted(shape, reverse=True)) for shape in shapes]


def read_matlab(path: Path, expected: Sequence[str]) -> Frame:
    """The table is every array that is as long as those `expected`. A matrix's longer side is its rows."""
    from scipy.io import loadmat

    with reading(path, "a MAT-file"), warnings.catch_warnings(action="ignore"):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                arrays = _matrices((full, array[()].T) for name in file for full, array in _stored(file[name], name))
        else:
            arrays = _matrices(
                pair for name, value in loadmat(path, simplify_cells=True).items() for pair in _loaded(value, name)
            )
    if not arrays:
        raise RhoplanError(f"{path} has no vector or matrix of real numbers. {_OBJECTS}")
    wanted = {name_key(each) for name in expected for each in (name, name.rpartition("[")[0])}
    asked = {name: len(array) for name, array in arrays.items() if name_key(name) in wanted}
    if len(set(asked.values())) > 1:
        lengths = ", ".join(f"{quote(name)} {rows}" for name, rows in asked.items())
        raise RhoplanError(f"{path} has arrays of different lengths: {lengths}")
    known = set(map(name_key, arrays))
    for name in (name for name in expected if not known & {name_key(name), name_key(name.rpartition("[")[0])}):
        raise RhoplanError(f"{path} has no array {quote(name)}. It has: {listing(list(arrays))}. {_OBJECTS}")
    rows = Counter(asked.values() or map(len, arrays.values())).most_common(1)[0][0]
    return Frame(
        path,
        [
            pl.Series(name if array.shape[1] == 1 else f"{name}[{at}]", column.astype(np.float64))
            for name, array in arrays.items()
            if len(array) == rows
            for at, column in enumerate(array.T)
        ],
    )


def _matrices(arrays: Arrays) -> dict[str, NDArray[Any]]:
    tall = {}
    for name, array in arrays:
        if (array := np.squeeze(array)).ndim in (1, 2) and array.size:
            array = array.reshape(len(array), -1)
            tall[name] = array if len(array) >= array.shape[1] else array.T
    return tall


def _loaded(value: object, name: str) -> Arrays:
    if name.startswith("__"):
        return
    if isinstance(value, dict):
        for field, inner in value.items():
            yield from _loaded(inner, f"{name}.{field}")
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield name, value
    elif isinstance(value, list) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim):
        for at, inner in enumerate(value):
            yield from _loaded(inner, f"{name}[{at}]")


def _stored(node: h5py.Group | h5py.Dataset, name: str) -> Arrays:
    """Version 7.3 is HDF5. It stores text and objects as integers too, so only an array's class shows its kind."""
    kind = np.asarray(node.attrs.get("MATLAB_class", "")).astype(str).item()
    if name.startswith("#") or "MATLAB_empty" in node.attrs or "MATLAB_sparse" in node.attrs:
        return
    if isinstance(node, h5py.Group):
        for field, inner in node.items():
            if isinstance(inner, h5py.Dataset) and "MATLAB_class" not in inner.attrs and inner.dtype == object:
                for at, reference in enumerate(inner[()].ravel()):  # An array of structs.
                    yield from _stored(node.file[reference], f"{name}[{at}].{field}")
            else:
                yield from _stored(inner, f"{name}.{field}")
    elif kind == "cell":
        for at, reference in enumerate(node[()].ravel()):
            yield from _stored(node.file[reference], f"{name}[{at}]")
    elif node.dtype.kind in "iuf" and kind.startswith(("double", "single", "logical", "int", "uint")):
        yield name, node
