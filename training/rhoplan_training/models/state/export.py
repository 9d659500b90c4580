"""A state model's graphs, each checked against torch.

A step of a plan is a few dozen products of small matrices, so its time goes by the number of nodes. All scaling is
folded into the weights, and every sum is the third input of a matrix product.
"""

import copy

import torch
from torch import Tensor, nn

from rhoplan.bundle.world_model import exit_graph
from rhoplan_training.models.export import add_layers, check_graphs, split_points
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.support.graphs import GraphBuilder, GraphSet


@torch.no_grad()
def export_graphs(model: StateNetwork, heads: Heads, known: Tensor, actions: Tensor) -> dict[str, bytes]:
    """The graph files and their weights. `known` states and `actions` are a few real rows to check them on."""
    # On the CPU, since a GPU may round the folded weights by more than the check allows.
    model, known, graphs = copy.deepcopy(model).cpu(), known.clone(), GraphSet()
    add_layers(graphs, model, heads, model.latent)
    if model.recall:
        _encoder_graph(graphs.graph("encoder", known=model.latent), model, model.recall)
    for index, depth in enumerate(DEPTHS):
        graph = graphs.graph(exit_graph(depth), z=model.latent, action=model.action_size)
        hidden = _blocks(graph, model, range(depth), _enter(graph, model))
        leaving = graph.weight(model.exits[index] * model.unit)
        _advance(graph, model, graph.op("Gemm", hidden, leaving, _linear_change(graph, model)))
    _step_graph(graphs.graph("step", z=model.latent, action=model.action_size), model)
    known[::2, model.frame_size :] = torch.nan
    files = graphs.files()
    check_graphs(files, model, heads, known, actions)
    return files


def _encoder_graph(graph: GraphBuilder, model: StateNetwork, recall: nn.Sequential) -> None:
    size, frame = model.latent, model.frame_size
    missing = graph.op("IsNaN", "known")
    centred = graph.op("Sub", _clamped(graph, "known"), graph.weight(model.mean[:size]))
    standard = graph.op("Where", missing, _number(graph, 0), graph.op("Mul", centred, graph.weight(model.gain[:size])))
    places = graph.op("Constant", value_ints=list(range(frame, size)))
    flags = graph.op("Gather", graph.op("CastLike", missing, "known"), places, axis=1)
    recalled = graph.layer(recall, graph.op("Concat", standard, flags, axis=1))
    placed = graph.weight(torch.eye(size)[frame:] * model.spread[:, None])
    likeliest = graph.op("Gemm", recalled, placed, graph.weight(model.mean[:size]))
    graph.finish(graph.op("Where", missing, likeliest, "known"), "z", size)


def _step_graph(graph: GraphBuilder, model: StateNetwork) -> None:
    """Every exit in one graph, with rows and `splits` as the latent model's has them."""
    splits, hidden, changes = split_points(graph), _enter(graph, model), []
    for index, (start, depth) in enumerate(zip((0, *DEPTHS), DEPTHS, strict=False)):
        hidden = leaving = _blocks(graph, model, range(start, depth), hidden)
        if index < len(splits):
            hidden, leaving = graph.ops("Split", [hidden, splits[index]], 2)
        changes.append(graph.op("Gemm", leaving, graph.weight(model.exits[index] * model.unit)))
    change = graph.op("Concat", *reversed(changes), axis=0)
    _advance(graph, model, graph.op("Add", change, _linear_change(graph, model)))


def _advance(graph: GraphBuilder, model: StateNetwork, change: str) -> None:
    carried = _affine(graph, model, "z", "action", model.carry, torch.zeros(model.latent))
    after = graph.op("Gemm", change, graph.weight(model.write), carried)
    if model.geometry:
        after = model.geometry.add_to(graph, "z", change, after, model.latent)
    graph.finish(after, "next_z", model.latent)


def _enter(graph: GraphBuilder, model: StateNetwork) -> str:
    weights = (model.gain * model.heeded)[:, None] * model.enter.weight.T
    inputs = _clamped(graph, "z"), _clamped(graph, "action")
    return _affine(graph, model, *inputs, weights, model.enter.bias - model.mean @ weights)


def _linear_change(graph: GraphBuilder, model: StateNetwork) -> str:
    path = model.linear_path()
    weights = (model.gain * model.heeded)[:, None] * path[:-1]
    return _affine(graph, model, "z", "action", weights, path[-1] - model.mean @ weights)


def _affine(graph: GraphBuilder, model: StateNetwork, state: str, action: str, weights: Tensor, bias: Tensor) -> str:
    """`weights` has a row for each number of the state, and then of the action."""
    from_action = graph.op("Gemm", action, graph.weight(weights[model.latent :]), graph.weight(bias))
    return graph.op("Gemm", state, graph.weight(weights[: model.latent]), from_action)


def _blocks(graph: GraphBuilder, model: StateNetwork, blocks: range, hidden: str) -> str:
    for index in blocks:
        expanded = graph.op(
            "Relu", graph.op("Gemm", hidden, graph.weight(model.expand[index]), graph.weight(model.bias[index]))
        )
        hidden = graph.op("Gemm", expanded, graph.weight(model.shrink[index]), hidden)
    return hidden


def _clamped(graph: GraphBuilder, value: str) -> str:
    return graph.op("Clip", value, _number(graph, -1), _number(graph, 1))


def _number(graph: GraphBuilder, value: float) -> str:
    return graph.op("Constant", value_float=float(value))
