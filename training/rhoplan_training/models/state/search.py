"""How a state model plans unless it is told otherwise: its horizon, its charges, and the units of its goals."""

import numpy as np
import torch
from torch import Tensor

from rhoplan.bundle.interface import Normalisation, varies
from rhoplan.bundle.world_model import Search
from rhoplan_training.episodes.analysis.tape import Tape
from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.models.trainer import UNGUIDED
from rhoplan_training.models.windows import Windows

_SMOOTHING, _CAUTION = 0.05, 30.0
_STIRRED = 0.05  # Of a response.


def default_search(network: StateNetwork, windows: Windows, actions: int, *, has_goal: bool) -> Search:
    horizon = UNGUIDED.horizon + dead_time(network, *windows.samples(), actions)
    # A fixed charge would outweigh a reward that is counted in thousandths.
    rewards = windows.rewards[windows.starts]
    spread = 0 if has_goal else float(rewards.max() - rewards.min())
    smoothing = _SMOOTHING * min(1, spread or 1)
    return UNGUIDED.model_copy(update={"horizon": horizon, "smoothing": smoothing, "caution": _CAUTION})


@torch.no_grad()
def dead_time(model: StateNetwork, known: Tensor, actions: Tensor, size: int) -> int:
    """The decisions that pass before a step in the slowest action shows, from a few real states and inputs, of
    which `size` are actions.
    """
    rows = len(actions)
    nudges = 0.5 * torch.cat([torch.zeros(1, actions.shape[1]), torch.eye(size, actions.shape[1])]).to(actions.device)
    held = (actions - nudges[:, None] * actions.sign()).flatten(0, 1)
    z, changes = model.encoder(known).repeat(size + 1, 1), []
    for _ in range(2 * model.layout.actions + 1):
        change = model.changes(z, held)[-1]
        z = model.advance(z, held, change)
        changes.append(change.unflatten(0, (size + 1, rows)))
    moved = torch.stack(changes).cumsum(dim=0)
    effect = (moved[:, 1:] - moved[:, :1]).abs().mean(dim=2)  # (decisions, actions, frame)
    # As from a step test by hand: where the response's steepest tangent meets zero. Early noise hardly moves that.
    slope, steepest = effect.diff(dim=0, prepend=torch.zeros_like(effect[:1])).max(dim=0)
    onset = steepest + 1 - effect.gather(0, steepest[None])[0] / slope.clamp(min=1e-12)
    # A response that had risen halfway by then is steepest at a late kink, where the model's rollout went astray.
    before, then = (effect.gather(0, each[None])[0] for each in (onset.clamp(0, len(effect) - 1).long(), steepest))
    stirs = (effect < _STIRRED * then).cummin(dim=0).values.sum(dim=0)
    onset = onset.where((before <= then / 2) | (steepest - onset < 1), stirs)
    answers = slope >= 0.2 * slope.amax(dim=1, keepdim=True)
    return int(onset.where(answers, torch.inf).amin(dim=1).max().round().clamp(0, model.layout.actions))


def goal_units(tape: Tape, horizon: int) -> tuple[float, ...]:
    """Half of each number's range, or the most that it moved within a plan's length if that is less.

    Otherwise a robot that roamed for a kilometre would think a metre not worth a change of action.
    """
    rows = tape.starts(0, 1)
    moved = np.abs(tape.frames[rows + np.minimum(horizon, tape.remaining[rows])] - tape.frames[rows]).max(axis=0)
    units = np.minimum(np.ptp(tape.frames, axis=0) / 2, moved)
    units = np.where(varies(tape.frames) & (units > 0), units, Normalisation.of(tape.frames).scale)
    return tuple(tape.interface.isotropic(units).tolist())
