"""What an engineer would try first, given the same data and as much of the past as the model."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn

from rhoplan.bundle.body import frame_changes
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.state import StateLayout
from rhoplan_training.checks.report.forecast import Forecast, Values, Windows

_RIDGE = 1e-5  # Of a standardised input's variance: enough for constant and repeated columns.
_WIDTH, _BATCH, _RATE = 64, 256, 3e-3


class Inputs:
    """The newest frame, its last `changes` changes and the last `actions` actions, and any running averages of the
    older ones, standardised on `training`."""

    def __init__(
        self, training: Windows, interface: Interface, changes: int, actions: int, fading: tuple[float, ...] = ()
    ) -> None:
        usual = Normalisation.of(interface.frame(training.observations[:, 0]))
        self._layout = StateLayout(
            changes=changes, actions=actions, fading=fading, centre=usual.mean, radius=usual.scale, stride=usual.scale
        )
        self._interface = interface
        self._normalisation = Normalisation.of(self._raw(training.history, training.past_actions))

    def __call__(self, history: Values, past_actions: np.ndarray) -> Values:
        return self._normalisation.apply(self._raw(history, past_actions)).astype(np.float64)

    def _raw(self, history: Values, past_actions: np.ndarray) -> np.ndarray:
        frames = self._interface.frame(history)
        changes = frame_changes(frames, self._interface)
        return np.nan_to_num(self._layout.states(frames[:, -1], changes[:, ::-1], past_actions[:, ::-1]))


def persistence(windows: Windows) -> Values:
    return np.repeat(windows.observations[:, :1], windows.actions.shape[1], axis=1)


def linear(training: Windows, inputs: Inputs, reach: int) -> Forecast:
    """For each step ahead, least squares from the inputs and the actions so far to the change.

    Iterating a one-step linear model is a special case of this, and lets errors compound. Predicting an angle's
    change, and not its sine and cosine, lets it use that velocity integrates to position. After `reach` steps it goes
    on from its own forecast, or under feedback it would read the disturbances from the actions that answered them.
    """

    def known(history: Values, past_actions: np.ndarray, actions: np.ndarray) -> Values:
        start = inputs(history, past_actions)
        return np.column_stack([np.ones(len(start)), start, actions.reshape(len(start), -1)])

    table, weights = known(training.history, training.past_actions, training.actions[:, :reach]), []
    _, longest, size = training.actions[:, :reach].shape
    gram = table.T @ table + _RIDGE * len(table) * np.eye(table.shape[1])
    for steps in range(1, longest + 1):
        seen = len(gram) - (longest - steps) * size
        change = training.observations[:, steps] - training.observations[:, 0]
        weights.append(np.linalg.solve(gram[:seen, :seen], table[:, :seen].T @ change))

    def changes(history: Values, past_actions: np.ndarray, actions: np.ndarray) -> Values:
        table = known(history, past_actions, actions)
        return np.stack([table[:, : len(each)] @ each for each in weights[: actions.shape[1]]], axis=1)

    return partial(_iterated, changes, reach)


def small_mlp(training: Windows, inputs: Inputs, steps: int) -> Forecast:
    """Two hidden layers from the inputs and an action to the next change, fitted one step ahead and then iterated."""

    def known(history: Values, past_actions: np.ndarray, action: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(np.hstack([inputs(history, past_actions), action], dtype=np.float32))

    changes = training.observations[:, 1] - training.observations[:, 0]
    units = Normalisation.of(changes)
    seen, wanted = known(training.history, training.past_actions, training.actions[:, 0]), units.apply(changes)
    network = _fitted(seen, torch.from_numpy(wanted), steps)
    moves = np.ptp(changes, axis=0) > 0

    @torch.no_grad()
    def change(history: Values, past_actions: np.ndarray, actions: np.ndarray) -> Values:
        return units.undo(network(known(history, past_actions, actions[:, 0])).numpy() * moves)[:, None]

    return partial(_iterated, change, 1)


@np.errstate(all="ignore")
def _iterated(changes: Callable[[Values, np.ndarray, np.ndarray], Values], reach: int, windows: Windows) -> Values:
    """`changes` takes a past and up to `reach` actions, and gives the change from the present after each."""
    history, past_actions, parts = windows.history, windows.past_actions, []
    for actions in np.split(windows.actions, range(reach, windows.actions.shape[1], reach), axis=1):
        parts.append(history[:, -1:] + changes(history, past_actions, actions))
        history = np.concatenate([history, parts[-1]], axis=1)[:, actions.shape[1] :]
        past_actions = np.concatenate([past_actions, actions], axis=1)[:, actions.shape[1] :]
    return np.concatenate(parts, axis=1)


def _fitted(seen: torch.Tensor, wanted: torch.Tensor, steps: int) -> nn.Module:
    torch.manual_seed(0)
    hidden = nn.Linear(seen.shape[1], _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU()
    network = nn.Sequential(*hidden, nn.Linear(_WIDTH, wanted.shape[1]))
    optimiser = torch.optim.Adam(network.parameters(), fused=True)
    for step in range(steps):
        rows = torch.randint(len(seen), (_BATCH,))
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
        optimiser.zero_grad()
        nn.functional.mse_loss(network(seen[rows]), wanted[rows]).backward()
        optimiser.step()
    return network
