"""A user's ONNX file, read within limits on its size and on its loops."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx.helper import make_node

from rhoplan.errors import RhoplanError
from rhoplan_training.support.memory import check_memory

MAX_BYTES = 256 * 2**20  # With its external weights.
MAX_NODES = 100_000
MAX_TRIPS = 100_000  # Of one Loop.
TRIP_LIMIT = "rhoplan/trip_limit"  # Starts the name of the node that fails in a longer one.

_COPIES = 8  # Of the weights, while a graph is read, wrapped, tried and written.


def read_model(path: Path) -> onnx.ModelProto:
    """With any external weights inside it."""
    size = path.stat().st_size
    _check_size(size)
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        if (nodes := len(model.graph.node)) > MAX_NODES:
            raise RhoplanError(f"it has {nodes:,} nodes, and the limit is {MAX_NODES:,}")
        beside = sorted(path.parent / location for location in _locations(model))
        if missing := [file for file in beside if not file.is_file()]:
            raise RhoplanError(f"its weights are in {missing[0]}, which is missing: copy that file along with it")
        _check_size(size + sum(file.stat().st_size for file in beside))
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, MemoryError, RhoplanError):
        raise
    except Exception as error:  # protobuf's and onnx's errors share no base class.
        raise RhoplanError(f"it is not a whole ONNX model ({str(error)[:300]})") from error
    if not model.graph.node:
        raise RhoplanError("it is not an ONNX model, or has no nodes")
    _limit_loops(model)
    return model


def all_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """These, and those in their branches and bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g.node)


def model_nodes(model: onnx.ModelProto) -> list[onnx.NodeProto]:
    return list(all_nodes([*model.graph.node, *(node for each in model.functions for node in each.node)]))


def opset(model: onnx.ModelProto) -> int:
    """Of the standard operators, or 0 if it has none."""
    return max((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), default=0)


def constant(name: str, value: object) -> onnx.NodeProto:
    return make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.asarray(value)))


def _locations(model: onnx.ModelProto) -> set[str]:
    """Of its external weights."""
    constants = (attribute.t for node in model.graph.node for attribute in node.attribute)
    entries = (entry for tensor in (*model.graph.initializer, *constants) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise RhoplanError(f"it has {size:,} bytes with its weights, and the limit is {MAX_BYTES:,}")
    check_memory(_COPIES * size, "reading it", "export a smaller graph")


def _limit_loops(model: onnx.ModelProto) -> None:
    """A Loop may be endless only at a state that no trial meets, and would then hang a server.

    Stopping it early would give a wrong answer, so it fails instead, by an index out of range.
    """
    loops = [node for node in model_nodes(model) if node.op_type == "Loop"]
    bodies = [attribute.g for loop in loops for attribute in loop.attribute if attribute.name == "body"]
    for number, body in enumerate(body for body in bodies if body.input and body.output):
        limit, index, table, going, both = (f"{TRIP_LIMIT}/{number}/{part}" for part in range(5))
        body.node.extend(
            [
                constant(limit, np.int64(MAX_TRIPS)),
                constant(table, [True]),
                make_node("Div", [body.input[0].name, limit], [index]),
                make_node("Gather", [table, index], [going], name=going),
                make_node("And", [body.output[0].name, going], [both]),
            ]
        )
        body.output[0].name = both
