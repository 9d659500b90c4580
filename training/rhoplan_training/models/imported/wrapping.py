"""ONNX nodes around a user's graph, which make it take and give float32 (rows, size), as the runtime expects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_graph, make_node, make_opsetid, make_tensor_value_info

from rhoplan_training.models.imported.reading import all_nodes, constant, opset
from rhoplan_training.models.imported.signature import Contract, Inputs, Port

_FLOAT = onnx.TensorProto.FLOAT
_OPSET = 13  # For a graph that has only other domains' operators.
_IR_VERSION = 10  # Later ones add only types that no dynamics use, and onnxruntime lags behind them.


class _Nodes:
    """Only operators whose form has not changed since opset 9, as the user's opset is also ours."""

    def __init__(self, scope: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._scope = scope

    def add(self, operator: str, *inputs: str | int | Sequence[int], **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._integers(each) for each in inputs]
        self.nodes.append(make_node(operator, names, [name := self._name()], **attributes))
        return name

    def _integers(self, values: int | Sequence[int]) -> str:
        self.nodes.append(constant(name := self._name(), np.array(values, np.int64)))
        return name

    def _name(self) -> str:
        return f"rhoplan/{self._scope}/{len(self.nodes)}"


class Wrapper:
    def __init__(self, model: onnx.ModelProto, contract: Contract, inputs: Inputs) -> None:
        self._model, self._contract, self._inputs = model, contract, inputs
        driving = len(contract.actions) + len(contract.disturbances)
        sizes = {"rhoplan/observations": len(contract.observations), "rhoplan/actions": driving}
        self._sizes = {name: size for name, size in sizes.items() if size}

    def bare(self, output: str) -> bytes:
        """One output, in the graph's own shape."""
        made = _Nodes("bare")
        self._call(made, list(self._sizes), self._model.graph.node)
        return self._finish(made, made.add("Cast", output, to=_FLOAT))

    def batched(self, outputs: Sequence[Port], nodes: Sequence[onnx.NodeProto] | None = None) -> bytes:
        """All rows in one call, of the graph's own nodes or of these."""
        made = _Nodes("batch")
        self._call(made, list(self._sizes), nodes or self._model.graph.node)
        return self._finish(made, self._results(made, outputs, next(iter(self._sizes))))

    def row_by_row(self, outputs: Sequence[Port]) -> bytes:
        """For a fixed batch, which each row fills in turn. It is right for any graph, and slow."""
        assert self._inputs.batch
        body, rows = _Nodes("row"), [f"{name}/row" for name in self._sizes]
        filled = [body.add("Expand", row, [self._inputs.batch, 1]) for row in rows]
        self._call(body, filled, self._model.graph.node)
        result = body.add("Gather", self._results(body, outputs, filled[0]), 0)
        inputs = [_value(row, [size]) for row, size in zip(rows, self._sizes.values(), strict=True)]
        graph = make_graph(_needed(body.nodes, result), "row", inputs, [_value(result, [len(self._contract.results)])])
        made = _Nodes("scan")
        return self._finish(made, made.add("Scan", *self._sizes, body=graph, num_scan_inputs=len(rows)))

    def _call(self, made: _Nodes, sources: list[str], nodes: Sequence[onnx.NodeProto]) -> None:
        size, total = len(self._contract.observations), len(self._contract.columns)
        whole = dict(zip((tuple(range(size)), tuple(range(size, total))), sources, strict=False))
        joined = whole[tuple(range(total))] = made.add("Concat", *sources, axis=1) if sources[1:] else sources[0]
        for port in self._inputs.ports:
            value = whole.get(port.columns) or made.add("Gather", joined, port.columns, axis=1)
            if port.batch_axis is None:
                value = made.add("Reshape", value, port.shape)
            elif len(port.shape) != 1:
                value = made.add("Reshape", value, [-1, *port.shape])
            if port.batch_axis:
                axes = list(range(1, len(port.shape) + 1))
                axes.insert(port.batch_axis, 0)
                value = made.add("Transpose", value, perm=axes)
            made.nodes.append(make_node("Cast", [value], [port.name], to=port.kind))
        made.nodes.extend(nodes)

    def _results(self, made: _Nodes, outputs: Sequence[Port], observations: str) -> str:
        parts = []
        for port in outputs:
            value = made.add("Cast", port.name, to=_FLOAT)
            if port.batch_axis:
                others = [axis for axis in range(len(port.shape) + 1) if axis != port.batch_axis]
                value = made.add("Transpose", value, perm=[port.batch_axis, *others])
            is_table = port.batch_axis is not None and len(port.shape) == 1
            parts.append(value if is_table else made.add("Reshape", value, [-1, port.width]))
        results = made.add("Concat", *parts, axis=1) if parts[1:] else parts[0]
        if (order := [at for port in outputs for at in port.columns]) != sorted(order):
            results = made.add("Gather", results, np.argsort(order).tolist(), axis=1)
        return made.add("Add", observations, results) if self._contract.delta else results

    def _finish(self, made: _Nodes, result: str) -> bytes:
        """The shapes that the exporter noted are left behind: they may hold a fixed batch, or be wrong."""
        inputs = [_value(name, ["rows", size]) for name, size in self._sizes.items()]
        model = onnx.ModelProto(ir_version=_IR_VERSION, opset_import=self._model.opset_import)
        model.graph.CopyFrom(make_graph(_needed(made.nodes, result), "wrapped", inputs, [_value(result, None)]))
        model.graph.initializer.extend(self._model.graph.initializer)
        model.graph.sparse_initializer.extend(self._model.graph.sparse_initializer)
        model.functions.extend(self._model.functions)
        if not opset(model):
            model.opset_import.append(make_opsetid("", _OPSET))
        return model.SerializeToString()


def _value(name: str, shape: Sequence[str | int] | None) -> onnx.ValueInfoProto:
    return make_tensor_value_info(name, _FLOAT, shape)


def _needed(nodes: Sequence[onnx.NodeProto], result: str) -> list[onnx.NodeProto]:
    """onnxruntime would run the others too."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    kept, wanted = set[int](), [result]
    while wanted:
        if (at := makers.get(wanted.pop())) is not None and at not in kept:
            kept.add(at)
            wanted += [name for inner in all_nodes([nodes[at]]) for name in inner.input]
    return [nodes[at] for at in sorted(kept)]
