"""Writes ONNX graphs that share one weights file.

torch's exporter gives each graph its own copy of the weights, and cannot express the step graph's splits.
The networks here use a handful of layer types, so the graphs are assembled directly and then checked.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper
from torch import Tensor, nn

from rhoplan.bundle.manifest import WEIGHTS_FILE
from rhoplan.errors import RhoplanError

_OPSET, _IR_VERSION = 23, 11
_ALIGNMENT = 64  # Bytes.


class GraphSet:
    """The graphs of one bundle. `files()` gives them, with the weights that they share."""

    def __init__(self) -> None:
        self._weights = bytearray()
        self._offsets: dict[bytes, int] = {}
        self._graphs: dict[str, bytes] = {}

    def graph(self, name: str, **inputs: int) -> "GraphBuilder":
        """Start a graph whose inputs are float32 batches of the given widths."""
        return GraphBuilder(self, name, inputs)

    def files(self) -> dict[str, bytes]:
        return {**self._graphs, WEIGHTS_FILE: bytes(self._weights)}

    def store(self, content: bytes) -> int:
        key = hashlib.sha256(content).digest()
        if key not in self._offsets:
            self._weights += bytes(-len(self._weights) % _ALIGNMENT)
            self._offsets[key] = len(self._weights)
            self._weights += content
        return self._offsets[key]

    def add(self, name: str, model: onnx.ModelProto) -> None:
        self._graphs[f"{name}.onnx"] = model.SerializeToString()


class GraphBuilder:
    """Values are passed around by name; an input's name is its keyword."""

    def __init__(self, graphs: GraphSet, name: str, inputs: Mapping[str, int]) -> None:
        self._graphs, self._name = graphs, name
        self._inputs = [_batch(key, width) for key, width in inputs.items()]
        self._nodes: list[onnx.NodeProto] = []
        self._weights: list[TensorProto] = []

    def integer_input(self, name: str, length: int) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, TensorProto.INT64, [length]))
        return name

    def weight(self, value: Tensor) -> str:
        content = value.detach().cpu().float().contiguous().numpy().astype("<f4").tobytes()
        tensor = TensorProto(name=f"w{len(self._weights)}", data_type=TensorProto.FLOAT, dims=value.shape)
        tensor.data_location = TensorProto.EXTERNAL
        place = {"location": WEIGHTS_FILE, "offset": self._graphs.store(content), "length": len(content)}
        for key, entry in place.items():
            tensor.external_data.add(key=key, value=str(entry))
        self._weights.append(tensor)
        return tensor.name

    def ops(self, kind: str, inputs: Sequence[str], outputs: int, **attributes: Any) -> list[str]:
        names = [f"v{len(self._nodes)}_{index}" for index in range(outputs)]
        self._nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.ops(kind, inputs, 1, **attributes)[0]

    def layer(self, module: nn.Module, value: str) -> str:
        match module:
            case nn.Sequential():
                for part in module:
                    value = self.layer(part, value)
                return value
            case nn.Linear():
                bias = [] if module.bias is None else [self.weight(module.bias)]
                return self.op("Gemm", value, self.weight(module.weight), *bias, transB=1)
            case nn.LayerNorm():
                gain, bias_name = self.weight(module.weight), self.weight(module.bias)
                return self.op("LayerNormalization", value, gain, bias_name, axis=-1, epsilon=module.eps)
            case nn.RMSNorm():
                return self.op("RMSNormalization", value, self.weight(module.weight), axis=-1, epsilon=module.eps)
            case nn.Conv2d():
                assert module.bias is not None and not any(module.padding)
                return self.op(
                    "Conv", value, self.weight(module.weight), self.weight(module.bias), strides=module.stride
                )
            case nn.Unflatten():
                return self.op("Reshape", value, self.op("Constant", value_ints=[-1, *module.unflattened_size]))
            case nn.Flatten():
                return self.op("Flatten", value)
            case nn.ReLU():
                return self.op("Relu", value)
            case nn.Tanh() | nn.Sigmoid():
                return self.op(type(module).__name__, value)
        raise NotImplementedError(f"no ONNX form for {type(module).__name__}")

    def finish(self, value: str, name: str, width: int) -> None:
        """Make `value` the graph's output, and add the graph to its set."""
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        graph = helper.make_graph(self._nodes, self._name, self._inputs, [_batch(name, width)], self._weights)
        opsets = [helper.make_opsetid("", _OPSET)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="rhoplan")
        self._graphs.add(self._name, model)


def count_macs(graph_file: bytes) -> int:
    """Multiply-accumulates a row, in the graph's products with its weights."""
    graph = onnx.load_model_from_string(graph_file).graph
    sizes = {tensor.name: int(np.prod(tensor.dims)) for tensor in graph.initializer}
    return sum(sizes.get(node.input[1], 0) for node in graph.node if node.op_type in ("Gemm", "MatMul"))


def check_close(name: str, exported: NDArray[np.floating], expected: Tensor) -> None:
    reference = expected.detach().cpu().numpy()
    gap = float(np.abs(exported - reference).max())
    if not gap <= 1e-4 * max(1.0, float(np.abs(reference).max())):  # Written so that NaN fails.
        raise RhoplanError(f"{name}.onnx differs from the trained network by {gap:.3g}; no bundle was written")


def _batch(name: str, width: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", width])
