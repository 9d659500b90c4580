"""A latent model's networks, read back from its graphs: those are all that its bundle holds."""

from collections.abc import Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rhoplan.bundle.manifest import WEIGHTS_FILE
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest, exit_graph
from rhoplan.errors import RhoplanError
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.config import ModelConfig
from rhoplan_training.models.latent.network import DEPTHS, Predictor
from rhoplan_training.support.graphs import check_close

_PLAIN = {"Relu": nn.ReLU, "Tanh": nn.Tanh, "Sigmoid": nn.Sigmoid}
_WIRING = ("Identity", "Concat", "Add")


def layers_of(files: Mapping[str, bytes], name: str) -> nn.Sequential:
    """The layers of a graph that `GraphBuilder` wrote, in order. How they are wired is left out."""
    graph = onnx.load_model_from_string(files[f"{name}.onnx"]).graph
    weights = {tensor.name: _tensor(tensor, files[WEIGHTS_FILE]) for tensor in graph.initializer}
    layers = nn.Sequential()
    for node in graph.node:
        if node.op_type in _PLAIN:
            layers.append(_PLAIN[node.op_type]())
        elif node.op_type in ("Gemm", "LayerNormalization", "RMSNormalization"):
            weight, *bias = (weights[each] for each in node.input[1:])
            # The export writes RMSNormalization only where the input has no mean, so a layer norm does the same.
            layer = nn.Linear(weight.shape[1], len(weight)) if node.op_type == "Gemm" else nn.LayerNorm(len(weight))
            layer.load_state_dict({"weight": weight, "bias": bias[0] if bias else torch.zeros(len(weight))})
            layers.append(layer)
        elif node.op_type not in _WIRING:
            raise RhoplanError(f"{name}.onnx has a {node.op_type} node, which improve cannot train further")
    return layers.requires_grad_(False)


@torch.no_grad()
def predictor_of(bundle: Bundle[WorldModelManifest]) -> tuple[Predictor, ModelConfig]:
    """Also gives its sizes. It is checked against the graphs."""
    manifest, files = bundle.manifest, bundle.files
    latent, actions = manifest.latent_size, manifest.interface.action_size
    deepest = list(layers_of(files, exit_graph(DEPTHS[-1])))
    embedding, width = (layer.get_parameter("bias").numel() for layer in deepest[:2])
    # Each block has one sum. An exit that predicts a change has one more.
    whole = _sums(files[f"{exit_graph(DEPTHS[-1])}.onnx"]) == DEPTHS[-1]
    predictor = Predictor(latent, width, actions, embedding, whole)
    _copy(deepest[:-2], [predictor.embed_action, predictor.enter, predictor.blocks])
    for depth, leaving in zip(DEPTHS, predictor.exits, strict=True):
        _copy(list(layers_of(files, exit_graph(depth)))[-2:], [leaving])
    z, action = torch.randn(8, latent + actions, generator=torch.Generator().manual_seed(0)).split(
        [latent, actions], dim=1
    )
    for depth, expected in zip(DEPTHS, predictor(z, action), strict=True):
        name = exit_graph(depth)
        check_close(name, Graph(files, name, RuntimeOptions())(z.numpy().copy(), action.numpy().copy()), expected)
    shape = ModelConfig(width=width, latent=latent, action_embedding=embedding, exits="whole" if whole else "change")
    return predictor, shape


def _copy(stored: list[nn.Module], into: list[nn.Module]) -> None:
    for source, target in zip(*(nn.ModuleList(each).parameters() for each in (stored, into)), strict=True):
        target.copy_(source)


def _sums(graph_file: bytes) -> int:
    return sum(node.op_type == "Add" for node in onnx.load_model_from_string(graph_file).graph.node)


def _tensor(stored: onnx.TensorProto, weights: bytes) -> Tensor:
    offset = next(int(entry.value) for entry in stored.external_data if entry.key == "offset")
    return torch.from_numpy(
        np.frombuffer(weights, "<f4", int(np.prod(stored.dims)), offset).reshape(stored.dims).copy()
    )
