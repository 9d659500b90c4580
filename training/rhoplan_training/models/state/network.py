"""The state-keeping network: a linear model of the next change, and residual blocks that learn what it misses."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rhoplan.bundle.state import StateLayout
from rhoplan_training.models.network import DEPTHS, Network
from rhoplan_training.models.state.blocks import run_blocks

_RECALL_WIDTH = 64
_RIDGE = 1e-4  # Of a standardised input's variance.
_LEAST_UNIT = 0.05  # Of a change's spread.


class StateNetwork(Network):
    """States are (rows, size), as `StateLayout` has them, and actions (rows, size) with their bounds at ±1.

    The blocks see the state clamped to ±1, so far from the data their output stops growing. The linear path sees it
    whole, and does the extrapolating. Neither sees the level of a `blind` column.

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

    def __init__(self, layout: StateLayout, action_size: int, width: int) -> None:
        super().__init__()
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
        for action, dead in enumerate(layout.dead):
            newest_first = [
                self.latent + action,
                *range(frame * (1 + layout.changes) + action, self.latent, action_size),
            ]
            self.heeded[newest_first[:dead]] = 0
        for name, matrix in zip(("carry", "write"), _shift(layout, action_size), strict=True):
            self.register_buffer(name, matrix, persistent=False)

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

    def changes(self, z: Tensor, action: Tensor) -> Tensor:
        """Every exit's prediction of the frame's change, in strides: (exits, rows, frame)."""
        hidden = self.enter(self._standard(torch.cat([z.clamp(-1, 1), action], dim=1)))
        leaving = run_blocks(hidden, self.expand, self.bias, self.shrink)[DEPTHS[0] :: DEPTHS[0]]
        weights = self.linear_path()
        linear = torch.addmm(weights[-1], self._standard(torch.cat([z, action], dim=1)), weights[:-1])
        return torch.baddbmm(linear, leaving, self.exits * self.unit)

    def advance(self, z: Tensor, action: Tensor, change: Tensor) -> Tensor:
        return torch.cat([z, action], dim=1) @ self.carry + change @ self.write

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
        known = torch.cat([self._standard(inputs), torch.ones_like(inputs[:, :1])], dim=1)
        gram = known.T @ known
        gram.diagonal().add_(_RIDGE * len(known))
        self.fitted.copy_(torch.linalg.solve(gram, known.T @ changes))
        missed = (changes - known @ self.fitted.double()).std(dim=0, correction=0)
        # Never nothing: a column that is linear today may not be in a later round.
        self.unit.copy_(torch.maximum(missed, _LEAST_UNIT * changes.std(dim=0, correction=0)))

    def _standard(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) * (self.gain * self.heeded)


def _shift(layout: StateLayout, action_size: int) -> tuple[Tensor, Tensor]:
    """The fixed part of a step: the frame stays, and each remembered change and action moves one place back."""
    frame, size = len(layout.centre), layout.size(action_size)
    first_action = frame * (1 + layout.changes)
    carry, write = torch.zeros(size + action_size, size), torch.zeros(frame, size)
    carry[:frame, :frame] = torch.eye(frame)
    write[:, :frame] = torch.diag(torch.tensor(layout.stride) / torch.tensor(layout.radius))
    if layout.changes:
        write[:, frame : 2 * frame] = torch.eye(frame)
        carry[frame : first_action - frame, 2 * frame : first_action] = torch.eye(first_action - 2 * frame)
    if layout.actions:
        carry[size:, first_action : first_action + action_size] = torch.eye(action_size)
        older = size - first_action - action_size
        carry[first_action : first_action + older, first_action + action_size :] = torch.eye(older)
    return carry, write
