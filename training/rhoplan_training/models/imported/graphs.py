"""A user's ONNX file: read, adapted to what the planner will feed it, tried and timed."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.world_model import RunTime
from rhoplan.errors import RhoplanError
from rhoplan.runtime.graph import Graph
from rhoplan_training.models.imported.adapting import MIXES_ROWS, adapt, take_rows
from rhoplan_training.models.imported.reading import read_model
from rhoplan_training.models.imported.running import load, run
from rhoplan_training.models.imported.signature import Contract

_TIMED_ROWS = 128
_TIMING_S = 1.0


@dataclass(frozen=True)
class CheckedGraph:
    path: Path
    content: bytes  # Adapted, and with any external weights inside it.
    macs: int
    run_time: RunTime
    graph: Graph
    divides_for_atan: bool  # As torch's older exporter writes atan2.
    is_float64: bool
    not_finite: float  # The share of the trial rows for which its output was not finite.
    warnings: list[str]

    def __call__(self, *inputs: Floats) -> Floats:
        try:
            return run(self.graph, *inputs)
        except RhoplanError as error:
            raise RhoplanError(f"{self.path} is refused: at some states {error}") from error


def check_graph(path: Path, contract: Contract, trial: Sequence[Floats]) -> CheckedGraph:
    """`trial` has rows of observations and, unless it is a prior, of actions."""
    try:
        return _check(path, contract, trial)
    except RhoplanError as error:
        raise RhoplanError(f"{path} is refused: {error}") from error


def _check(path: Path, contract: Contract, trial: Sequence[Floats]) -> CheckedGraph:
    model = read_model(path)
    content, warnings = adapt(model, contract, trial)
    graph = load(content)
    results = run(graph, *trial)
    finite = np.isfinite(results).all(axis=1)
    if not finite.any():
        raise RhoplanError(f"its output has NaN or an infinity, for every one of {len(results)} trial rows")
    some = np.flatnonzero(finite)[:3]
    alone = np.concatenate([run(graph, *(each[row : row + 1] for each in trial)) for row in some])
    together, states = results[some], trial[0][some] if contract.delta else 0
    tolerance = 1e-2 * np.abs(alone - states).max() + np.spacing(np.abs(alone).max())
    if alone.shape != together.shape or not np.allclose(alone - states, together - states, rtol=1e-2, atol=tolerance):
        raise RhoplanError(MIXES_ROWS)
    return CheckedGraph(
        path,
        content,
        _macs(model.graph),
        _run_time(graph, trial),
        graph,
        divides_for_atan={"Atan", "Div"} <= {node.op_type for node in model.graph.node},
        is_float64=any(each.type.tensor_type.elem_type == onnx.TensorProto.DOUBLE for each in model.graph.input),
        not_finite=float(1 - finite.mean()),
        warnings=[f"{path} {warning}" for warning in warnings],
    )


def _macs(graph: onnx.GraphProto) -> int:
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in graph.initializer}
    return sum(sizes.get(node.input[1], 0) for node in graph.node if node.op_type in ("Gemm", "MatMul"))


def _run_time(graph: Graph, inputs: Sequence[Floats]) -> RunTime:
    """Rounded up to powers of two, so that importing a graph again usually gives the same bundle."""

    def quickest(rows: int) -> float:
        batch, times = take_rows(inputs, rows), []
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
