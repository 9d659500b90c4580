"""A user's ONNX file: read, checked against what the planner will feed it, and timed."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.world_model import RunTime
from rhoplan.errors import RhoplanError
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.support.memory import check_memory

MAX_BYTES = 256 * 2**20  # With its external weights.
MAX_NODES = 100_000
MAX_ROW_S = 0.25  # A call is never cut short, so every robot on a server would wait this long.

_COPIES = 6  # Of the weights, while a graph is read, tried and written.
_ANY_ROWS = (
    'export it with a dynamic first axis, as in torch.onnx.export(..., dynamic_axes={"observations": {0: "rows"}, ...})'
)
_TIMED_ROWS = 128
_TIMING_S = 1.0


@dataclass(frozen=True)
class CheckedGraph:
    content: bytes  # With any external weights inside it.
    macs: int
    run_time: RunTime
    graph: Graph
    divides_for_atan: bool  # As torch's older exporter writes atan2.
    not_finite: float  # The share of the trial rows for which its output was not finite.


def check_graph(path: Path, trial: Mapping[str, Floats], output: tuple[str, int]) -> CheckedGraph:
    """`trial` has rows for each input, in order, by what they are. `output` is what it must give, and how many."""
    try:
        return _check(path, trial, output)
    except RhoplanError as error:
        raise RhoplanError(f"{path} is refused: {error}") from error


def _check(path: Path, trial: Mapping[str, Floats], output: tuple[str, int]) -> CheckedGraph:
    model = _load(path)
    if not model.graph.node:
        raise RhoplanError("it is not an ONNX model, or has no nodes")
    _check_signature(model.graph, {name: rows.shape[1] for name, rows in trial.items()})
    content, inputs = model.SerializeToString(), list(trial.values())
    graph = Graph({"it.onnx": content}, "it", RuntimeOptions(), pooled=True)
    _check_speed(graph, inputs)
    results = _outputs(graph, inputs, output)
    finite = np.isfinite(results).all(axis=1)
    if not finite.any():
        raise RhoplanError(f"its output has NaN or an infinity, for every one of {len(results)} trial rows")
    some = np.flatnonzero(finite)[:3]
    alone = np.concatenate([_outputs(graph, [each[row : row + 1] for each in inputs], output) for row in some])
    if not np.allclose(alone, results[some], rtol=1e-2, atol=1e-2 * np.abs(alone).max()):
        raise RhoplanError("a row's output changes with the rest of its batch, or at random: export it in eval mode")
    divides = {"Atan", "Div"} <= {node.op_type for node in model.graph.node}
    return CheckedGraph(content, _macs(model.graph), _run_time(graph, inputs), graph, divides, float(1 - finite.mean()))


def _load(path: Path) -> onnx.ModelProto:
    size = path.stat().st_size
    _check_size(size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if (nodes := len(model.graph.node)) > MAX_NODES:
            raise RhoplanError(f"it has {nodes:,} nodes, and the limit is {MAX_NODES:,}")
        beside = {path.parent / location for location in _locations(model)}
        _check_size(size + sum(file.stat().st_size for file in beside if file.is_file()))
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, MemoryError, RhoplanError):
        raise
    except Exception as error:  # protobuf's and onnx's errors share no base class.
        raise RhoplanError(f"it is not a whole ONNX model ({str(error)[:300]})") from error
    return model


def _locations(model: onnx.ModelProto) -> set[str]:
    """Of its external weights."""
    constants = (attribute.t for node in model.graph.node for attribute in node.attribute)
    entries = (entry for tensor in (*model.graph.initializer, *constants) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise RhoplanError(f"it has {size:,} bytes with its weights, and the limit is {MAX_BYTES:,}")
    check_memory(_COPIES * size, "reading it", "export a smaller graph")


def _check_speed(graph: Graph, inputs: Sequence[Floats]) -> None:
    """Before the whole trial, which would take a hundred times as long."""
    for _ in range(2):  # The first call also allocates.
        started = time.thread_time()
        with suppress(Exception):  # The trial says why it fails.
            graph(*(each[:1] for each in inputs))
        if (taken := time.thread_time() - started) <= MAX_ROW_S:
            return
    raise RhoplanError(f"it is too slow: one step of one row takes {taken:.2g} s, and the limit is {MAX_ROW_S:g} s")


def _check_signature(graph: onnx.GraphProto, widths: Mapping[str, int]) -> None:
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    wanted = " and ".join(f"{name} (rows, {width})" for name, width in widths.items())
    if len(inputs) != len(widths):
        found = ", ".join(repr(each.name) for each in inputs) or "none"
        raise RhoplanError(f"it must have {len(widths)} input{'s' * (len(widths) > 1)}, {wanted}; it has {found}")
    if len(graph.output) != 1:
        raise RhoplanError(f"it has {len(graph.output)} outputs, and must have one")
    for each in (*inputs, *graph.output):
        if (kind := each.type.tensor_type.elem_type) != onnx.TensorProto.FLOAT:
            raise RhoplanError(f"{each.name!r} has the type {onnx.TensorProto.DataType.Name(kind)}; expected float32")
    for each, width in zip(inputs, widths.values(), strict=True):
        if not each.type.tensor_type.HasField("shape"):
            continue
        shape = [dimension.dim_value or None for dimension in each.type.tensor_type.shape.dim]
        if len(shape) != 2 or shape[1] not in (None, width):
            found = ", ".join(str(size or "any") for size in shape)
            raise RhoplanError(
                f"its input {each.name!r} has the shape ({found}); its inputs must be {wanted}, in order"
            )
        if shape[0]:
            raise RhoplanError(f"its input {each.name!r} has a fixed batch size of {shape[0]}: {_ANY_ROWS}")


def _outputs(graph: Graph, inputs: Sequence[Floats], output: tuple[str, int]) -> Floats:
    rows, (what, width) = len(inputs[0]), output
    try:
        results = graph(*inputs)
    except Exception as error:  # onnxruntime's errors share no base class.
        raise RhoplanError(
            f"it fails on a batch of {rows}, perhaps because a fixed batch size is built into it: {str(error)[:400]}"
        ) from error
    if results.shape != (rows, width):
        raise RhoplanError(
            f"its output for a batch of {rows} has the shape {results.shape}; expected {what} (rows, {width})"
        )
    return results


def _macs(graph: onnx.GraphProto) -> int:
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    return sum(sizes.get(node.input[1], 0) for node in graph.node if node.op_type in ("Gemm", "MatMul"))


def _run_time(graph: Graph, inputs: Sequence[Floats]) -> RunTime:
    """Rounded up to powers of two, so that importing a graph again usually gives the same bundle."""

    def quickest(rows: int) -> float:
        batch, times = [each.take(range(rows), axis=0, mode="wrap") for each in inputs], []
        for _ in range(7):
            started = time.perf_counter()
            graph(*batch)
            times.append(time.perf_counter() - started)
            if sum(times) > _TIMING_S:
                break
        return min(times)

    one, many = quickest(1), quickest(_TIMED_ROWS)
    call_s, row_s = 2 ** np.ceil(np.log2([one, max((many - one) / _TIMED_ROWS, 1e-8)]))
    return RunTime(call_s=call_s, row_s=row_s)
