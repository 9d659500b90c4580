"""Whether an exit's step contracts: the paper's null mechanism."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from rhoplan.diagnosis.audit import finite
from rhoplan.diagnosis.rho import Trajectory, audit_windows
from rhoplan.runtime.exits import Exits
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.research.study.records import ByDepth

NORM_HORIZON = 50
_JACOBIAN_STATES = 32


def jacobian_norms(model: LatentNetwork, episodes: Sequence[Trajectory]) -> ByDepth:
    """The mean spectral norm of ∂z′/∂z over held-out states. It is exact, so it needs torch rather than the graphs."""
    windows = audit_windows(episodes, 1)
    windows = windows[:: max(1, len(windows) // _JACOBIAN_STATES)]
    device = model.predictor.enter.weight.device

    def column(part: int) -> Tensor:
        return torch.from_numpy(np.stack([episodes[index][part][step] for index, step in windows])).to(device)

    # Forward mode: one pass for each of the latent's dimensions serves all six exits.
    jacobians = torch.vmap(torch.func.jacfwd(model.predictor))(model.encoder(column(0)), column(1))
    return dict(zip(DEPTHS, map(finite, torch.linalg.matrix_norm(jacobians, 2).mean(dim=0).tolist()), strict=True))


@np.errstate(all="ignore")
def latent_norms(files: Mapping[str, bytes], episodes: Sequence[Trajectory]) -> ByDepth:
    """The mean norm after rolling each exit along held-out actions, over the mean norm at the start."""
    windows, exits = audit_windows(episodes, NORM_HORIZON), Exits(files, RuntimeOptions())
    start = exits.encode(np.stack([episodes[index][0][step] for index, step in windows]))
    actions = np.stack([episodes[index][1][step : step + NORM_HORIZON] for index, step in windows], axis=1)
    norms = {}
    for depth in DEPTHS:
        z = start
        for action in actions:
            z = exits.step(z, action, depth)
        norms[depth] = finite(np.linalg.norm(z, axis=1).mean() / np.linalg.norm(start, axis=1).mean())
    return norms
