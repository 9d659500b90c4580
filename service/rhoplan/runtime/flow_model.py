"""A flow network's three graphs, ready to run."""

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.flow_model import FLOW_GRAPHS, FlowManifest
from rhoplan.bundle.store import Bundle
from rhoplan.errors import BadBundle
from rhoplan.runtime.graph import Graph, RuntimeOptions


class FlowModel:
    """Holds nothing that changes, so threads can share it."""

    def __init__(self, bundle: Bundle[FlowManifest], options: RuntimeOptions) -> None:
        self.manifest = bundle.manifest
        self._encoder, self.force, self._readout = (Graph(bundle.files, graph, options) for graph in FLOW_GRAPHS)
        self._mean = np.array(self.manifest.normalisation.mean)
        self._scale = np.array(self.manifest.normalisation.scale)
        self._warm()

    def encode(self, inputs: NDArray[np.floating]) -> tuple[Floats, Floats]:
        """Inputs (rows, features) in the user's units, to q and p, each (rows, size)."""
        # Not clipped, as observations are: that would turn a wild input and give it another's label.
        with np.errstate(over="ignore"):
            state = self._encoder(((inputs - self._mean) / self._scale).astype(np.float32))
        return state[:, : self.manifest.size], state[:, self.manifest.size :]

    def probabilities(self, q: Floats, p: Floats) -> NDArray[np.float64]:
        """(rows, labels). NaN in a row whose logits overflowed."""
        logits = self._readout(np.concatenate([q, p], axis=1)).astype(np.float64)
        with np.errstate(invalid="ignore"):
            weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def _warm(self) -> None:
        problem = "its graphs do not have the sizes in its manifest"
        try:
            q, p = self.encode(self._mean[None])
            labels = self.probabilities(q, p + self.force(q)).shape[1]
        except Exception as error:  # onnxruntime's errors share no base class.
            raise BadBundle(problem) from error
        if labels != len(self.manifest.labels):
            raise BadBundle(problem)
