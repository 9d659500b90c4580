"""From examples to a bundle: fit, export, check the graphs against torch, and score on held-out rows."""

import time

import numpy as np
import torch

from rhoplan.bundle.flow_model import FLOW_GRAPHS, Feature, FlowManifest
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.manifest import Provenance
from rhoplan.bundle.store import Bundle, seal
from rhoplan.flow import uniform_grid
from rhoplan.runtime.flow_model import FlowModel
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.models.flow.examples import Examples
from rhoplan_training.models.flow.network import LeapfrogClassifier, fit
from rhoplan_training.models.flow.recipe import Recipe
from rhoplan_training.support.graphs import GraphSet, check_close, count_macs
from rhoplan_training.support.provenance import current_commit


def build_flow(
    name: str, source: str, training: Examples, heldout: Examples, recipe: Recipe, seed: int
) -> Bundle[FlowManifest]:
    torch.set_num_threads(1)  # The matrices are too small to share, and a seed then gives one result.
    started = time.process_time()
    normalisation = Normalisation.of(training.inputs)
    standard = torch.from_numpy(normalisation.apply(training.inputs))
    network = fit(standard, torch.from_numpy(training.classes), len(training.labels), recipe, seed)
    files = export(network)
    _check(files, network, standard[:256])

    ranges = zip(training.features, training.inputs.min(axis=0), training.inputs.max(axis=0), strict=True)
    manifest = FlowManifest(
        features=tuple(Feature(name=feature, low=low, high=high) for feature, low, high in ranges),
        normalisation=normalisation,
        labels=training.labels,
        size=recipe.size,
        span=recipe.span,
        steps=recipe.steps,
        macs={graph: count_macs(files[f"{graph}.onnx"]) for graph in FLOW_GRAPHS},
        provenance=Provenance(
            source=source,
            seed=seed,
            config=recipe.model_dump(),
            data_hash=training.digest(),
            commit=current_commit(),
            cpu_s={"fit": round(time.process_time() - started, 1)},
        ),
    )
    accuracy = _accuracy(seal(name, manifest, files), heldout) if len(heldout) else None
    return seal(name, manifest.model_copy(update={"heldout_accuracy": accuracy}), files)


def export(network: LeapfrogClassifier) -> dict[str, bytes]:
    graphs = GraphSet()
    size = network.ridges.in_features

    encoder = graphs.graph("encoder", input=network.encoder.in_features)
    encoder.finish(encoder.layer(network.encoder, "input"), "state", 2 * size)

    force, slopes = graphs.graph("force", q=size), network.slopes()
    tanh = force.op("Tanh", force.layer(network.ridges, "q"))
    product = force.op("Mul", tanh, tanh), force.weight(slopes), force.weight(-slopes.sum(dim=0))
    force.finish(force.op("Gemm", *product), "force", size)

    readout = graphs.graph("readout", state=2 * size)
    readout.finish(readout.layer(network.readout, "state"), "logits", network.readout.out_features)
    return graphs.files()


def _check(files: dict[str, bytes], network: LeapfrogClassifier, standard: torch.Tensor) -> None:
    """The force is held to autograd's gradient of the potential, which checks the closed form too."""
    state = network.encoder(standard)
    q = state[:, : network.ridges.in_features]
    (gradient,) = torch.autograd.grad(network.potential(q).sum(), q)
    cases = {
        "encoder": (standard, state),
        "force": (q, -gradient),
        "readout": (state, network.readout(state)),
    }
    for graph, (given, expected) in cases.items():
        check_close(graph, Graph(files, graph, RuntimeOptions())(given.detach().numpy()), expected)


def _accuracy(bundle: Bundle[FlowManifest], examples: Examples) -> float:
    model, manifest = FlowModel(bundle, RuntimeOptions()), bundle.manifest
    q, p = model.encode(examples.inputs)
    end = uniform_grid(lambda q, _: model.force(q), q, p, manifest.span, manifest.steps)
    return float(np.mean(model.probabilities(end.q, end.p).argmax(axis=1) == examples.classes))
