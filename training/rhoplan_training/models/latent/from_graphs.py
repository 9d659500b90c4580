"""The networks of a latent bundle that stores none, read back from its graphs."""

from collections.abc import Callable, Mapping

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from rhoplan.bundle.manifest import WEIGHTS_FILE
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest, exit_graph
from rhoplan.errors import RhoplanError
from rhoplan_training.config import ModelConfig, trained_with
from rhoplan_training.models.export import check_graphs
from rhoplan_training.models.heads import Heads, new_head
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.support.device import training_device


def from_graphs(
    bundle: Bundle[WorldModelManifest], make: Callable[[ModelConfig], LatentNetwork]
) -> tuple[LatentNetwork, Heads]:
    """Their shapes are those of the settings that the bundle was built with. They are checked against the graphs."""
    manifest, config = bundle.manifest, trained_with(bundle.manifest)
    network, names = make(config.model), ("probe", "decoder", *manifest.heads, "router")
    heads = {name: new_head(name, network, manifest.interface.frame_size, config.heads) for name in names}
    stacks, predictor = {**network.encoders, **heads}, network.predictor
    for name, layers in stacks.items():
        _fill(layers, bundle.files, name)
    for depth, leaving in zip(DEPTHS, predictor.exits, strict=True):
        passed = nn.ModuleList([predictor.embed_action, predictor.enter, predictor.blocks[:depth], leaving])
        _fill(passed, bundle.files, exit_graph(depth))
    rows = torch.randn(8, network.features + network.action_size, generator=torch.Generator().manual_seed(0))
    check_graphs(bundle.files, network, stacks, rows[:, : network.features], rows[:, network.features :])
    nn.ModuleList([network, *heads.values()]).requires_grad_(False).to(training_device())
    return network, heads


def _fill(layers: nn.Module, files: Mapping[str, bytes], name: str) -> None:
    """From the nodes that have weights, which `GraphBuilder` wrote in the order of the layers."""
    graph = onnx.load_model_from_string(files[f"{name}.onnx"]).graph
    weights = {tensor.name: _tensor(tensor, files[WEIGHTS_FILE]) for tensor in graph.initializer}
    stored = [found for node in graph.node if (found := [weights[each] for each in node.input if each in weights])]
    weighted = [each for each in layers.modules() if isinstance(each, nn.Linear | nn.LayerNorm)]
    if [each.weight.shape for each in weighted] != [weight.shape for weight, *_ in stored]:
        raise RhoplanError(f"{name}.onnx is not the network of this bundle's settings, so it cannot be trained further")
    for layer, (weight, *bias) in zip(weighted, stored, strict=True):
        # An RMSNormalization has no bias. It is written only where its input has no mean, so a layer norm is the same.
        layer.load_state_dict({"weight": weight, "bias": bias[0] if bias else torch.zeros(len(weight))})


def _tensor(stored: onnx.TensorProto, weights: bytes) -> Tensor:
    offset = next(int(entry.value) for entry in stored.external_data if entry.key == "offset")
    return torch.tensor(np.frombuffer(weights, "<f4", int(np.prod(stored.dims)), offset).reshape(stored.dims))
