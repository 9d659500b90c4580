"""The parts of an export that every trained model shares: its plain graphs, and the check against torch."""

import copy
from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from rhoplan.bundle.world_model import exit_graph
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.models.network import DEPTHS, Network
from rhoplan_training.support.graphs import GraphBuilder, GraphSet, check_close

# What each graph reads, joined in this order. The others read z alone.
_INPUTS = {
    "encoder": ("features",),
    "target_encoder": ("features",),
    "reward": ("z", "action", "next_z"),
    "router": ("z", "action"),
}


def add_layers(graphs: GraphSet, network: Network, stacks: Mapping[str, nn.Sequential], features: int) -> None:
    """A graph for each plain stack of layers."""
    sizes = {"features": features, "z": network.latent, "action": network.action_size, "next_z": network.latent}
    for name, layers in stacks.items():
        inputs = _INPUTS.get(name, ("z",))
        graph = graphs.graph(name, **{each: sizes[each] for each in inputs})
        joined = graph.op("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
        outputs = [layer.out_features for layer in layers if isinstance(layer, nn.Linear)][-1]
        graph.finish(graph.layer(layers, joined), "output", outputs)


def split_points(graph: GraphBuilder) -> list[str]:
    """Adds a step graph's `splits` input. For each shallow exit: how many rows go on, and how many leave there."""
    shallow = len(DEPTHS) - 1
    return graph.ops("Split", [graph.integer_input("splits", 2 * shallow)], shallow, num_outputs=shallow)


@torch.no_grad()
def check_graphs(
    files: Mapping[str, bytes], network: Network, stacks: Mapping[str, nn.Module], features: Tensor, actions: Tensor
) -> None:
    """Raises unless each graph gives what torch gives, for these few rows."""

    def run(name: str, *inputs: Tensor) -> np.ndarray:
        return Graph(files, name, RuntimeOptions())(*(each.contiguous().numpy() for each in inputs))

    # On the CPU, since a GPU may round its products and convolutions by more than the check allows.
    network, features, actions = copy.deepcopy(network).cpu(), features.cpu(), actions.cpu()
    parts: dict[str, Callable[[Tensor], Tensor]] = {"encoder": network.encoder} if "encoder.onnx" in files else {}
    parts |= {name: copy.deepcopy(layers).cpu() for name, layers in stacks.items()}
    z = network.encoder(features)
    exits = network.predictor(z, actions)
    values = {"features": features, "z": z, "action": actions, "next_z": exits[-1]}
    for name, part in parts.items():
        inputs = [values[each] for each in _INPUTS.get(name, ("z",))]
        check_close(name, run(name, *inputs), part(torch.cat(inputs, dim=1)))
    for name, expected in zip(map(exit_graph, DEPTHS), exits, strict=True):
        check_close(name, run(name, z, actions), expected)
    deepest_first = np.sort(np.arange(len(z)) % len(DEPTHS))[::-1].copy()
    splits = [[np.sum(deepest_first > index), np.sum(deepest_first == index)] for index in range(len(DEPTHS) - 1)]
    check_close("step", run("step", z, actions, torch.tensor(splits).ravel()), exits[deepest_first, np.arange(len(z))])
