"""The state-keeping network: a linear model of the next change, and residual blocks that learn what it misses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhoplan.bundle.interface import Interface
from rhoplan.bundle.state import StateLayout
from rhoplan_training.models.network import DEPTHS, Network
from rhoplan_training.models.state.blocks import run_blocks
from rhoplan_training.models.state.geometry import Geometry

_RECALL_WIDTH = 64
_RIDGE = 1e-4  # Of a standardised input's variance.
_LEAST_UNIT = 0.05  # Of a change's spread.


class StateNetwork(Network):
    """States are (rows, size), as `StateLayout` has them, and actions (rows, size) with their bounds at ±1.

    The blocks see the state clamped to ±1, so far from the data their output stops growing. The linear path sees it
    whole, and does the extrapolating. Neither sees a `blind` number of the frame.

    The buffers are statistics of the first training data. They are set once, and saved with the weights.
    """

    keeps_frame = True
    mean: Tensor  # Of each number of a state and action.
    gain: Tensor  # One over its spread; 0 for a constant or blind one.
    unit: Tensor  # For each number of a frame, what an output of 1 adds to it, in strides.
    fitted: Tensor  # (inputs + 1, frame): least squares from standardised inputs and a 1 to the change, in strides.
    heeded: Tensor  # 0 for an action within its dead time, and otherwise 1.
    carry: Tensor  # (inputs, size): from a state and action to the next state, if nothing changed.
    write: Tensor  # (frame, size): where a change goes in the next state.

    def __init__(self, layout: StateLayout, interface: Interface, width: int) -> None:
        super().__init__()
        action_size = interface.input_size
        self.layout, self.action_size, self.width = layout, action_size, width
        self.shape = {"width": width}
        self.frame_size, self.latent = len(layout.centre), layout.size(action_size)
        frame, inputs = self.frame_size, self.latent + action_size
        self.enter = nn.Linear(inputs, width)
        blocks, bound = DEPTHS[-1], width**-0.5
        self.expand = nn.Parameter(torch.empty(blocks, width, 2 * width).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(blocks, 2 * width).uniform_(-bound, bound))
        self.shrink = nn.Parameter(torch.zeros(blocks, 2 * width, width))
        # Exits start at nothing, so an untrained model is the least-squares one.
        self.exits = nn.Parameter(torch.zeros(len(DEPTHS), width, frame))
        self.linear = nn.Parameter(torch.zeros(inputs + 1, frame))
        past = self.latent - frame
        self.recall = nn.Sequential(
            nn.Linear(self.latent + past, _RECALL_WIDTH), nn.ReLU(), nn.Linear(_RECALL_WIDTH, past)
        ) if past else None  # fmt: skip
        for name, shape in {"mean": [inputs], "gain": [inputs], "unit": [frame], "fitted": [inputs + 1, frame]}.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("heeded", torch.ones(inputs), persistent=False)
        self.heeded[layout.dead_places(action_size)] = 0
        for name, matrix in zip(("carry", "write"), _shift(layout, interface), strict=True):
            self.register_buffer(name, matrix, persistent=False)
        body = layout.body(interface)
        self.geometry = Geometry(body, frame) if body else None

    def encoder(self, known: Tensor) -> Tensor:
        """States whose unknown past, NaN in `known`, is filled in with the likeliest values given the rest."""
        if self.recall is None:
            return known
        frame, size = self.frame_size, self.latent
        missing = known.isnan()
        standard = torch.where(missing, 0, (known.nan_to_num().clamp(-1, 1) - self.mean[:size]) * self.gain[:size])
        recalled = self.recall(torch.cat([standard, missing[:, frame:].float()], dim=1))
        past = torch.where(missing[:, frame:], self.mean[frame:size] + recalled * self.spread, known[:, frame:])
        return torch.cat([known[:, :frame], past], dim=1)

    @property
    def spread(self) -> Tensor:
        """Of each number of the past."""
        gain = self.gain[self.frame_size : self.latent]
        return torch.where(gain > 0, 1 / gain, 0)

    def predictor(self, z: Tensor, action: Tensor, *, shallow: bool = True) -> Tensor:
        """The next state from every exit, (exits, rows, size), or from the deepest alone, (1, rows, size)."""
        changes = self.changes(z, action)
        return self.advance(z, action, changes if shallow else changes[-1:])

    def changes(self, z: Tensor, action: Tensor, jitter: Tensor | None = None) -> Tensor:
        """Every exit's prediction of the frame's change, in strides: (exits, rows, frame)."""
        seen = self.standard(torch.cat([z, action], dim=1).clamp(-1, 1))
        hidden = self.enter(seen if jitter is None else seen + jitter)
        leaving = run_blocks(hidden, self.expand, self.bias, self.shrink)[DEPTHS[0] :: DEPTHS[0]]
        return torch.baddbmm(self.linear_change(z, action), leaving, self.exits * self.unit)

    def linear_change(self, z: Tensor, action: Tensor) -> Tensor:
        weights = self.linear_path()
        return torch.addmm(weights[-1], self.standard(torch.cat([z, action], dim=1)), weights[:-1])

    def advance(self, z: Tensor, action: Tensor, change: Tensor) -> Tensor:
        after = torch.cat([z, action], dim=1) @ self.carry + change @ self.write
        return (
            after + functional.pad(self.geometry(z, change), (0, self.latent - self.frame_size))
            if self.geometry
            else after
        )

    def next_frames(self, z: Tensor, change: Tensor) -> Tensor:
        """The start of `advance`, which is all that a loss needs."""
        frames = z[:, : self.frame_size] + change * self.write.diagonal()
        return frames + self.geometry(z, change) if self.geometry else frames

    def linear_path(self) -> Tensor:
        return self.fitted + self.linear * self.unit

    @torch.no_grad()
    def start_from(self, inputs: Tensor, changes: Tensor, blind: Sequence[int]) -> None:
        """Set the statistics and the linear path from whole states joined to their actions, and the changes after."""
        inputs, changes = inputs.double(), changes.double()
        spread = inputs.std(dim=0, correction=0)
        self.mean.copy_(inputs.mean(dim=0))
        self.gain.copy_(torch.where(spread > 1e-6, 1 / spread, 0))
        self.gain[list(blind)] = 0
        known = torch.cat([self.standard(inputs), torch.ones_like(inputs[:, :1])], dim=1)
        gram = known.T @ known
        gram.diagonal().add_(_RIDGE * len(known))
        self.fitted.copy_(torch.linalg.solve(gram, known.T @ changes))
        missed = (changes - known @ self.fitted.double()).std(dim=0, correction=0)
        # Never nothing: a column that is linear today may not be in a later round.
        self.unit.copy_(torch.maximum(missed, _LEAST_UNIT * changes.std(dim=0, correction=0)))

    def standard(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) * (self.gain * self.heeded)


def _shift(layout: StateLayout, interface: Interface) -> tuple[Tensor, Tensor]:
    """The fixed part of a step: the frame stays, what is remembered moves one place back, and the oldest fades."""
    frame, inputs, size = len(layout.centre), interface.input_size, layout.size(interface.input_size)
    step = torch.zeros(size + inputs + frame, size)  # From a state, an action and a change.
    step[:frame, :frame] = torch.eye(frame)
    step[-frame:, :frame] = torch.diag(torch.from_numpy(layout.ratios(interface)))
    at, oldest = frame, []
    for source, count, lags in ((size + inputs, frame, layout.changes), (size, inputs, layout.actions)):
        for _ in range(lags):
            step[source : source + count, at : at + count] = torch.eye(count)
            source, at = at, at + count
        oldest.append((source, count))
    for rate in layout.fading:
        for source, count in oldest:
            step[source : source + count, at : at + count] = rate * torch.eye(count)
            step[at : at + count, at : at + count] = (1 - rate) * torch.eye(count)
            at += count
    return step[:-frame], step[-frame:]
