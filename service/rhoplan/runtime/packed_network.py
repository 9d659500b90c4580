"""A state model's stored network, with its scaling folded in and its weights in the order that the kernel reads."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.world_model import NETWORK_FILE, WorldModelManifest
from rhoplan.runtime.network_kernel import ALIGNMENT, PANEL


class PackedNetwork(NamedTuple):
    """`weights` are the entry layer, two layers for each block, and each exit joined with the linear path."""

    weights: Floats
    sizes: NDArray[np.int64]  # The padded width; the blocks, and those between exits; remembered changes and inputs.
    ratios: Floats  # What a change of 1 adds to each number of a frame.
    fading: Floats
    body_places: NDArray[np.int64]  # Empty, unless the robot is a `Body`.
    body_scales: Floats  # Its factors, and its offsets.

    def macs(self, inputs: int, depth: int) -> int:
        """For one row, padding included."""
        width = int(self.sizes[0])
        return inputs * width + depth * 4 * width**2 + (width + inputs) * _padded(len(self.ratios))


def pack(manifest: WorldModelManifest, files: Mapping[str, bytes]) -> PackedNetwork | None:
    """None unless the bundle is a state model that stores its network. Raises if that does not fit the manifest."""
    if (layout := manifest.state) is None or NETWORK_FILE not in files:
        return None
    stored = {name.removeprefix("model."): each.astype(np.float64) for name, each in load(files[NETWORK_FILE]).items()}
    size, frame, depths = manifest.latent_size, len(layout.centre), manifest.depths
    input_size, (blocks, width, _) = manifest.interface.input_size, stored["expand"].shape
    inputs, padded = size + input_size, _padded(width)
    # The kernel checks no index.
    if stored["exits"].shape != (len(depths), width, frame) or stored["fitted"].shape != (inputs + 1, frame):
        raise ValueError("it has other inputs or outputs")
    if depths != tuple(range(depths[0], blocks + 1, depths[0])):
        raise ValueError("it has other exits")

    gain, mean = stored["gain"], stored["mean"]
    gain[layout.dead_places(input_size)] = 0
    enter = gain[:, None] * stored["enter.weight"].T
    layers = [_panels(stored["enter.bias"] - mean @ enter, enter, inputs, padded)]
    for bias, expand, shrink in zip(stored["bias"], stored["expand"], stored["shrink"], strict=True):
        layers += [_panels(bias, expand, padded, 2 * padded), _panels(np.zeros(width), shrink, 2 * padded, padded)]
    path = stored["fitted"] + stored["linear"] * stored["unit"]
    linear = gain[:, None] * path[:-1]
    for leaving in stored["exits"] * stored["unit"]:
        joined = np.concatenate([leaving, np.zeros((padded - width, frame)), linear])
        layers.append(_panels(path[-1] - mean @ linear, joined, padded + inputs, _padded(frame)))

    count = sum(map(len, layers))
    spare = np.empty(count + ALIGNMENT, np.float32)
    weights = np.concatenate(layers, out=spare[-(spare.ctypes.data // 4) % ALIGNMENT :][:count])
    places, *scales = layout.body(manifest.interface) or np.empty((3, 0))
    return PackedNetwork(
        weights,
        np.array([padded, blocks, depths[0], layout.changes, layout.actions], np.int64),
        layout.ratios(manifest.interface).astype(np.float32),
        np.array(layout.fading, np.float32),
        places.astype(np.int64),
        np.array(scales, np.float32),
    )


def _panels(bias: NDArray[np.float64], matrix: NDArray[np.float64], inputs: int, outputs: int) -> Floats:
    whole = np.zeros((1 + inputs, outputs), np.float32)
    whole[: 1 + len(matrix), : len(bias)] = np.vstack([bias, matrix])
    return whole.reshape(1 + inputs, -1, PANEL).swapaxes(0, 1).ravel()


def _padded(outputs: int) -> int:
    return -(-outputs // PANEL) * PANEL
