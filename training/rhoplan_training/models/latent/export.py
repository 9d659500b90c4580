"""A latent model's graphs, each checked against torch."""

import copy
from typing import cast

import torch
from torch import Tensor, nn

from rhoplan.bundle.world_model import exit_graph
from rhoplan_training.models.export import add_layers, check_graphs, split_points
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.latent.network import LatentNetwork, Predictor
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.support.graphs import GraphBuilder, GraphSet


@torch.no_grad()
def export_graphs(model: LatentNetwork, heads: Heads, features: Tensor, actions: Tensor) -> dict[str, bytes]:
    """The graph files and their weights. `features` and `actions` are a few real rows to check them on."""
    graphs, stacks = GraphSet(), model.encoders | heads
    add_layers(graphs, model, stacks, model.features)
    predictor = _without_centring(model.predictor)
    for index, depth in enumerate(DEPTHS):
        graph = graphs.graph(exit_graph(depth), z=model.latent, action=model.action_size)
        hidden = _blocks(graph, predictor.blocks[:depth], _enter(graph, predictor))
        graph.finish(_next(graph, predictor, graph.layer(predictor.exits[index], hidden)), "next_z", model.latent)
    _step_graph(graphs.graph("step", z=model.latent, action=model.action_size), predictor, model.latent)
    files = graphs.files()
    check_graphs(files, model, stacks, features, actions)
    return files


def _without_centring(trained: Predictor) -> Predictor:
    """The same function, about 5% quicker. Only layer norms read the hidden state, so its mean can be taken out
    of the weights that write to it, and each norm then has none to subtract.
    """
    predictor = copy.deepcopy(trained).cpu()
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
