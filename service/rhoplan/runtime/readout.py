"""How the numbers that a model predicts stand for an observation."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.interface import FEATURE_LIMIT
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.runtime.frame_kernels import KindArrays, tether

Reals = NDArray[np.float64]


class Readout(NamedTuple):
    """A frame in the robot's units is the model's own times `scale`, plus `offset`.

    float32 holds a northing to a quarter of a metre, so the offset follows the robot. It stays within `leash` of the
    present: at it for an invariant column, and for any other, near enough that the model's input is not cut off.
    """

    scale: Reals
    offset: Reals
    leash: Reals  # For each column of the observation.
    kinds: KindArrays
    stride: Reals  # Of a state model: what 1 stands for in a change.

    @classmethod
    def of(cls, manifest: WorldModelManifest) -> "Readout":
        interface, normalisation = manifest.interface, manifest.normalisation
        size, angles = interface.observation_size, [*interface.kinds.angles, *interface.kinds.quaternion]
        invariant = [column for column in manifest.invariant_columns if column not in angles]
        leash = np.full(size, np.inf)
        if manifest.state:
            scale, offset = np.array([manifest.state.radius, manifest.state.centre])
            leash = FEATURE_LIMIT * scale[:size]
            leash[[*angles, *interface.kinds.velocity]], leash[invariant] = np.inf, 0
        elif manifest.imported:
            scale, offset = np.ones(size), np.zeros(size)
            offset[invariant], leash[invariant] = np.take(normalisation.mean, invariant), 0
        else:
            scale, offset = np.array([normalisation.scale, normalisation.mean])[:, : interface.frame_size].copy()
        stride = np.array(manifest.state.stride if manifest.state else ())
        return cls(scale, offset, leash, KindArrays.of(interface.kinds), stride)

    def near(self, present: Reals) -> Reals:
        """The offset for a plan from this observation."""
        offset = self.offset.copy()
        tether(offset, present, self.leash)
        return offset
