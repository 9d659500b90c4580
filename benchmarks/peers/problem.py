"""What the Gauss-Newton peers take from our bundle: its network, horizon, knots, goal units, smoothing and bounds.

Actions have their bounds at ±1. A state is a frame, its last changes and the last actions: see `StateLayout`.
"""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
from examples.drone import GRAVITY, MOST_THRUST
from safetensors.numpy import load

from benchmarks.peers.course import PATH
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import NETWORK_FILE
from rhoplan.planning.knots import knots_of

FRAME, ACTIONS = 6, 2
HOVER = np.array([2 * GRAVITY / MOST_THRUST - 1, 0])
PROBE = 0.02  # Of a finite difference.
LENGTHS = np.array([1, 0.55, 0.25, 0.08])  # Of a line search.


@dataclass(frozen=True)
class Exit:
    """The network up to one exit, with its scaling folded in. Each matrix is (inputs, outputs)."""

    enter: np.ndarray
    enter_bias: np.ndarray
    blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]]  # Expand, its bias, and shrink.
    leave: np.ndarray
    linear: np.ndarray
    linear_bias: np.ndarray


class Problem:
    """`depths` has an exit for each decision of the horizon."""

    def __init__(self, bundle: Bundle, depths: list[int], knots: int) -> None:
        manifest, layout = bundle.manifest, bundle.manifest.state
        assert not any(layout.dead) and layout.changes and layout.actions, "the peers are written for the zoo's drone"
        self.horizon, self.size, self.first_action = len(depths), manifest.latent_size, FRAME * (1 + layout.changes)
        self.runs = [(_exit(bundle, depth), len(list(steps))) for depth, steps in groupby(depths)]
        self.centre, self.radius = np.array(layout.centre), np.array(layout.radius)
        self.ratios = np.divide(layout.stride, layout.radius)
        self.middle, self.half = manifest.interface.action_scaling
        self.path = (PATH - self.centre[:2]) / self.radius[:2]
        self.gains = self.radius[:2] / manifest.goal_units[:2]
        self.smoothing = manifest.search.smoothing**0.5
        left, share, _ = knots_of(self.horizon, knots, ACTIONS)
        hats = np.maximum(0, 1 - np.abs((left + share)[:, None] - np.arange(knots)))
        self.basis = np.kron(hats, np.eye(ACTIONS))  # From a step to the change of a flattened plan.

    def start(self, observation: np.ndarray) -> np.ndarray:
        """A state and then a flattened plan, of a drone that has been hovering."""
        hovers = np.tile(HOVER, (self.size - self.first_action) // ACTIONS + self.horizon)
        return np.r_[(observation - self.centre) / self.radius, np.zeros(self.first_action - FRAME), hovers]


def _exit(bundle: Bundle, depth: int) -> Exit:
    stored = {name.removeprefix("model."): each for name, each in load(bundle.files[NETWORK_FILE]).items()}
    gain, mean, unit = stored["gain"][:, None], stored["mean"], stored["unit"]
    enter, path = gain * stored["enter.weight"].T, stored["fitted"] + stored["linear"] * unit
    blocks = list(zip(stored["expand"], stored["bias"], stored["shrink"], strict=True))[:depth]
    leave, linear = stored["exits"][bundle.manifest.depths.index(depth)] * unit, gain * path[:-1]
    return Exit(enter, stored["enter.bias"] - mean @ enter, blocks, leave, linear, path[-1] - mean @ linear)
