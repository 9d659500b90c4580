"""Stage 4: a world model's graphs, each checked against torch."""

import copy
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from torch import Tensor, nn

from rhoplan.bundle.world_model import exit_graph
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.models.latent.network import DEPTHS, Predictor, WorldModel
from rhoplan_training.support.graphs import GraphBuilder, GraphSet, check_close

# What each network reads, joined in this order. The others read z alone.
_INPUTS = {
    "encoder": ("features",),
    "target_encoder": ("features",),
    "reward": ("z", "action", "next_z"),
    "router": ("z", "action"),
}

Checks = dict[str, tuple[tuple[str, ...], Tensor]]  # By graph: the names of its inputs, and what torch gave for them.


@torch.no_grad()
def export_graphs(
    model: WorldModel, heads: Mapping[str, nn.Module], features: Tensor, actions: Tensor
) -> dict[str, bytes]:
    """The graph files and their weights. `features` and `actions` are a few real rows to check them on."""
    # On the CPU, since a GPU may round its products and convolutions by more than the check allows.
    model, features, actions = copy.deepcopy(model).cpu(), features.cpu(), actions.cpu()
    graphs = GraphSet()
    z = model.encoder(features)
    exits = model.predictor(z, actions)
    values = {"features": features, "z": z, "action": actions, "next_z": exits[-1]}
    checks = add_networks(graphs, {"encoder": model.encoder, "target_encoder": model.target_encoder, **heads}, values)
    predictor = _without_centring(model.predictor)
    for index, depth in enumerate(DEPTHS):
        graph = graphs.graph(exit_graph(depth), z=model.latent, action=model.action_size)
        hidden = _blocks(graph, predictor.blocks[:depth], _enter(graph, predictor))
        graph.finish(_next(graph, predictor, graph.layer(predictor.exits[index], hidden)), "next_z", model.latent)
        checks[exit_graph(depth)] = ("z", "action"), exits[index]
    _step_graph(graphs.graph("step", z=model.latent, action=model.action_size), predictor, model.latent)
    return checked_files(graphs, checks, values, exits)


def add_networks(graphs: GraphSet, networks: Mapping[str, nn.Module], values: Mapping[str, Tensor]) -> Checks:
    """A graph for each plain stack of layers. `values` has a few rows of each input, on the CPU."""
    checks: Checks = {}
    for name, network in networks.items():
        inputs = _INPUTS.get(name, ("z",))
        expected = copy.deepcopy(network).cpu()(torch.cat([values[each] for each in inputs], dim=1))
        graph = graphs.graph(name, **{each: values[each].shape[1] for each in inputs})
        joined = graph.op("Concat", *inputs, axis=1) if len(inputs) > 1 else inputs[0]
        graph.finish(graph.layer(network, joined), "output", expected.shape[1])
        checks[name] = inputs, expected
    return checks


def checked_files(graphs: GraphSet, checks: Checks, values: Mapping[str, Tensor], exits: Tensor) -> dict[str, bytes]:
    """The files, if each graph gives what torch gave. The step graph is held to `exits`, (exits, rows, size)."""
    files, rows = graphs.files(), exits.shape[1]
    arrays = {name: value.numpy() for name, value in values.items()}
    for name, (inputs, expected) in checks.items():
        check_close(name, Graph(files, name, RuntimeOptions())(*(arrays[each] for each in inputs)), expected)
    deepest_first = np.sort(np.arange(rows) % len(DEPTHS))[::-1].copy()
    splits = [[np.sum(deepest_first > index), np.sum(deepest_first == index)] for index in range(len(DEPTHS) - 1)]
    stepped = Graph(files, "step", RuntimeOptions())(arrays["z"], arrays["action"], np.array(splits, np.int64).ravel())
    check_close("step", stepped, exits[deepest_first, np.arange(rows)])
    return files


def split_points(graph: GraphBuilder) -> list[str]:
    """Adds a step graph's `splits` input. For each shallow exit: how many rows go on, and how many leave there."""
    shallow = len(DEPTHS) - 1
    return graph.ops("Split", [graph.integer_input("splits", 2 * shallow)], shallow, num_outputs=shallow)


def _without_centring(trained: Predictor) -> Predictor:
    """The same function, about 5% quicker. Only layer norms read the hidden state, so its mean can be taken out
    of the weights that write to it, and each norm then has none to subtract.
    """
    predictor = copy.deepcopy(trained)
    for writer in (predictor.enter, *(cast(nn.Sequential, block)[-1] for block in predictor.blocks)):
        for parameter in writer.parameters():
            parameter.sub_(parameter.mean(dim=0))
    for reader in cast(list[nn.Sequential], [*predictor.blocks, *predictor.exits]):
        norm, linear = cast(nn.LayerNorm, reader[0]), cast(nn.Linear, reader[1])
        linear.bias.add_(linear.weight @ norm.bias)
        reader[0] = nn.RMSNorm(norm.normalized_shape[0], norm.eps)
        reader[0].weight = norm.weight
    return predictor


def _step_graph(graph: GraphBuilder, predictor: Predictor, latent: int) -> None:
    """Every exit in one graph. Rows come deepest first, and those that have left cost nothing more."""
    splits, hidden, changes = split_points(graph), _enter(graph, predictor), []
    for index, (start, depth) in enumerate(zip((0, *DEPTHS), DEPTHS, strict=False)):
        hidden = leaving = _blocks(graph, predictor.blocks[start:depth], hidden)
        if index < len(splits):
            hidden, leaving = graph.ops("Split", [hidden, splits[index]], 2)
        changes.append(graph.layer(predictor.exits[index], leaving))
    graph.finish(_next(graph, predictor, graph.op("Concat", *reversed(changes), axis=0)), "next_z", latent)


def _enter(graph: GraphBuilder, predictor: Predictor) -> str:
    return graph.layer(predictor.enter, graph.op("Concat", "z", graph.layer(predictor.embed_action, "action"), axis=1))


def _next(graph: GraphBuilder, predictor: Predictor, output: str) -> str:
    return graph.op("Add", "z", output) if predictor.kept else output


def _blocks(graph: GraphBuilder, blocks: nn.ModuleList, hidden: str) -> str:
    for block in blocks:
        hidden = graph.op("Add", hidden, graph.layer(block, hidden))
    return hidden
