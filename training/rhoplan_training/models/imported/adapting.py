"""From a graph as its exporter wrote it, to one that takes any number of rows and gives only what was asked for."""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx
from onnx.helper import make_node

from rhoplan.bundle.episodes import Floats
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.models.imported.reading import constant, model_nodes, opset
from rhoplan_training.models.imported.running import load, run
from rhoplan_training.models.imported.signature import REALS, Contract, Inputs, Port, bind_inputs, bind_outputs
from rhoplan_training.models.imported.wrapping import Wrapper

MAX_ROW_S = 0.25  # A call is never cut short, so every robot on a server would wait this long.
MIXES_ROWS = "a row's output changes with the rest of its batch, or at random: export it in eval mode"

_FREE_BATCH = 'dynamic_shapes=({0: "rows"}, {0: "rows"})'
_BUILT_IN = f", perhaps because a fixed batch size is built into it. Export it with {_FREE_BATCH}"
_SHAPE_ROWS = 97  # A prime that no output's own axis is likely to equal.
_MOST_OUTPUTS = 64
_SCALES = (1, -1, 0.01, 100)  # Of the trial's states, so that rare branches of a graph are compared too.
_CAST_LIKE_OPSET = 15
_FLOAT32_ONLY = {
    *("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Erf", "Softplus", "Softsign"),
    *("Elu", "Selu", "Celu", "Gelu", "LeakyRelu", "ThresholdedRelu", "HardSigmoid", "HardSwish", "Mish"),
}


class Adapted(NamedTuple):
    content: bytes
    warnings: list[str]  # Each goes on from the file's name.


def adapt(model: onnx.ModelProto, contract: Contract, trial: Sequence[Floats]) -> Adapted:
    """`trial` has rows of observations and, unless it is a prior, of actions."""
    inputs = bind_inputs(model, contract)
    if any(port.kind == onnx.TensorProto.DOUBLE for port in inputs.ports):
        _lower_precision(model)
    wrapper = Wrapper(model, contract, inputs)
    shapes = {name: _output_shape(wrapper.bare(name), trial, inputs.batch) for name in _output_names(model, contract)}
    rows = inputs.batch or _SHAPE_ROWS
    ports = [port for name, shape in shapes.items() if (port := _port(name, shape, rows))]
    outputs, doubt = bind_outputs(ports, inputs.ports, contract)
    if not outputs:
        found = " and ".join(f"{quote(name)} has the shape {shape}" for name, shape in shapes.items())
        wanted = f"{contract.gives} (rows, {len(contract.results)})"
        raise RhoplanError(f"for a batch of {rows} its output {found}; expected {wanted}")
    remedy = "Name another with --output." if contract.actions else "Export only the one that is meant."
    warnings = [f"{doubt}. {remedy}"] if doubt else []
    if not inputs.batch:
        return Adapted(wrapper.batched(outputs), warnings)

    exact = wrapper.row_by_row(outputs)
    if inputs.batch > 1 and not _agree(wrapper.batched(outputs), exact, [take_rows(trial, inputs.batch)]):
        raise RhoplanError(MIXES_ROWS)
    for guess in _guesses(model, contract, inputs, outputs):
        with suppress(RhoplanError):
            scaled = ([scale * trial[0], *trial[1:]] for scale in _SCALES)
            if _agree(guess, exact, [take_rows(trial, 1), *scaled]):
                return Adapted(guess, warnings)
    slow = f"has a batch of {inputs.batch} built into it, so it is run a row at a time, which is slow."
    return Adapted(exact, [*warnings, f"{slow} Export it with a free batch, as with torch's {_FREE_BATCH}."])


def take_rows(trial: Sequence[Floats], count: int) -> list[Floats]:
    return [each.take(range(count), axis=0, mode="wrap") for each in trial]


def _output_names(model: onnx.ModelProto, contract: Contract) -> list[str]:
    names = [each.name for each in model.graph.output if each.type.tensor_type.elem_type in REALS]
    if not names:
        raise RhoplanError("it has no output of float32 or float64")
    if contract.output and contract.output not in names:
        raise RhoplanError(f"--output {quote(contract.output)} is not among its outputs, {', '.join(names)}")
    return [contract.output] if contract.output else names[:_MOST_OUTPUTS]


def _output_shape(content: bytes, trial: Sequence[Floats], batch: int | None) -> tuple[int, ...]:
    """By running it, since exporters declare shapes that are wrong. One row goes first, in case it is slow."""
    graph, least = load(content), take_rows(trial, batch or 1)
    for _ in range(2):  # The first call also allocates.
        started = time.thread_time()
        output = run(graph, *least, advice="" if batch else _BUILT_IN)
        if (taken := time.thread_time() - started) <= MAX_ROW_S:
            return (output if batch else run(graph, *take_rows(trial, _SHAPE_ROWS), advice=_BUILT_IN)).shape
    raise RhoplanError(f"it is too slow: one step of one row takes {taken:.2g} s, and the limit is {MAX_ROW_S:g} s")


def _port(name: str, shape: tuple[int, ...], rows: int) -> Port | None:
    if rows > 1 and rows in shape:
        axis = shape.index(rows)
        return Port(name, shape[:axis] + shape[axis + 1 :], axis)
    width, rest = divmod(int(np.prod(shape)), rows)
    return None if rest else Port(name, (width,), None)  # skl2onnx writes (rows × width, 1).


def _lower_precision(model: onnx.ModelProto) -> None:
    """Of only those functions that onnxruntime lacks in float64. Each rounds no more than a plan's state does."""
    if opset(model) < _CAST_LIKE_OPSET:
        return
    nodes = []
    for node in list(model.graph.node):
        if node.op_type not in _FLOAT32_ONLY or node.domain:
            nodes.append(node)
            continue
        given, result = node.input[0], node.output[0]
        node.input[0], node.output[0] = f"rhoplan/given/{result}", f"rhoplan/result/{result}"
        cast = make_node("Cast", [given], node.input, to=onnx.TensorProto.FLOAT)
        nodes += [cast, node, make_node("CastLike", [*node.output, given], [result])]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)


def _guesses(model: onnx.ModelProto, contract: Contract, inputs: Inputs, outputs: list[Port]) -> Iterator[bytes]:
    """Ways to run a graph of a fixed batch on all rows at once, each of which may be wrong."""
    assert inputs.batch
    has_batch = all(port.batch_axis is not None for port in inputs.ports)
    if _may_mix_rows(model, has_batch):
        return
    if has_batch:
        yield Wrapper(model, contract, inputs).batched(outputs, _freed(model.graph, inputs.batch))
        return
    for axis in (0, 1):  # Code for one state, such as x[0] and stack, often works on a column for each.
        ports = [port._replace(shape=(port.width,), batch_axis=axis) for port in inputs.ports]
        results = [port._replace(batch_axis=axis if port.width > 1 else None) for port in outputs]
        yield Wrapper(model, contract, inputs._replace(ports=ports)).batched(results)


def _agree(content: bytes, reference: bytes, batches: Sequence[Sequence[Floats]]) -> bool:
    """To float32's rounding, which differs with the size of a batch."""
    graphs = load(content), load(reference)
    for rows in batches:
        found, exact = (run(graph, *rows) for graph in graphs)
        size = np.abs(np.nan_to_num(exact, posinf=0, neginf=0)).max(axis=1, keepdims=True)
        if found.shape != exact.shape or not np.isclose(found, exact, 1e-5, 1e-6 * size, equal_nan=True).all():
            return False
    return True


def _integers(graph: onnx.GraphProto) -> dict[str, list[int]]:
    """Its small constants, such as shapes and axes."""
    tensors = {tensor.name: tensor for tensor in graph.initializer}
    tensors |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
    return {
        name: onnx.numpy_helper.to_array(tensor).ravel().tolist()
        for name, tensor in tensors.items()
        if tensor.data_type == onnx.TensorProto.INT64 and len(tensor.dims) < 2 and sum(tensor.dims) < 16
    }


def _may_mix_rows(model: onnx.ModelProto, has_batch: bool) -> bool:
    """In a way that a trial can miss: a norm of the whole batch may matter only past some limit."""
    integers = _integers(model.graph)
    for node in model_nodes(model):
        if node.op_type in ("If", "Loop"):
            return True
        if node.op_type.startswith("Reduce"):
            axes = [axis for attribute in node.attribute if attribute.name == "axes" for axis in attribute.ints]
            axes += [axis for name in node.input[1:] for axis in integers.get(name, [])]
            if not has_batch or not axes or 0 in axes:
                return True
    return False


def _freed(graph: onnx.GraphProto, batch: int) -> list[onnx.NodeProto]:
    """Its nodes, with a guess at which of their shapes hold the batch."""
    integers, nodes = _integers(graph), list[onnx.NodeProto]()
    for node in graph.node:
        shape = integers.get(node.input[-1], []) if node.op_type == "Reshape" else []
        if shape[:1] == [batch]:
            name = f"rhoplan/shape/{len(nodes)}"
            nodes.append(constant(name, np.array([0 if -1 in shape else -1, *shape[1:]], np.int64)))
            nodes.append(make_node("Reshape", [node.input[0], name], node.output))
        else:
            nodes.append(node)
    return nodes
