"""Training on short rollouts."""

import copy
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from rhoplan.errors import RhoplanError
from rhoplan_training.config import FitConfig
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.models.state.sampler import Rollouts, Sampler, clearly_worse, rollout_misses
from rhoplan_training.support.checkpoint import Parts, load_checkpoint, resume, save_checkpoint
from rhoplan_training.support.progress import progress

_HIDDEN_WEIGHT, _RECALL_WEIGHT = 0.25, 0.1
_EXIT_WEIGHTS = (0.5,) * (len(DEPTHS) - 1) + (1.0,)
_USUAL_WIDTH = 32  # Nothing is normalised, so a step of the optimiser moves a wider network's output further.

_CHECKS = 10
_AVERAGED = 0.04  # Of the run. Weights are averaged over about so long, or only the last check would see settled ones.


class Validated(NamedTuple):
    model: StateNetwork
    error: float  # On the part kept back, as a share of the error of predicting no change.
    shallow_error: float  # The same, of the shallowest exit.


def loss_terms(model: StateNetwork, batch: Rollouts, floor: Tensor) -> dict[str, Tensor]:
    """The weighted terms, which add up to the loss. `floor` has a squared error for each number of a frame.

    Taking the logarithm of each mean square error, by exit, step and column, is maximum likelihood with unknown
    noise. So no column's units or noise, and no window's missing past, can drown the others.
    """
    z, missing = model.encoder(batch.known), batch.known.isnan()
    partial = missing.any(dim=1)
    groups = torch.stack([~partial, partial]) * batch.valid[:, None]  # (steps, 2, rows)
    errors = groups @ rollout_misses(model, z, batch).square() / groups.sum(dim=2, keepdim=True).clamp(min=1)
    whole_past, partial_past = z.new_tensor(_EXIT_WEIGHTS) @ (errors + floor).log().mean(dim=(1, 3))
    recalled = (z - batch.whole.nan_to_num()) * model.gain[: model.latent] * ~batch.whole.isnan()
    return {
        "whole_past": whole_past,
        "partial_past": _HIDDEN_WEIGHT * partial_past,
        "recall": _RECALL_WEIGHT * recalled.square().sum() / missing.sum().clamp(min=1),
    }


def fit(start: StateNetwork, sampler: Sampler, config: FitConfig, seed: int, checkpoint: Path) -> Validated:
    """A copy of `start`, trained further. The work is kept in `checkpoint`, and goes on from there if it exists."""
    model, average, best = (copy.deepcopy(start).requires_grad_(each) for each in (True, False, False))
    follow = get_ema_multi_avg_fn(max(0, 1 - 1 / (_AVERAGED * config.steps)))
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=config.weight_decay, fused=True)
    parts: Parts = {"model": model, "average": average, "best": best, "optimiser": optimiser}
    done, timer = resume(checkpoint, parts, "step")
    least = load_checkpoint(checkpoint, {})["least"] if done else []
    with progress(f"fit (K={config.k}, width {model.width}, seed {seed})", config.steps) as report:
        for step in range(done, config.steps):
            terms = loss_terms(model, sampler.batch(seed, step, config.batch, config.k), sampler.floor)
            optimiser.param_groups[0]["lr"] = config.rate_at(step) * min(1, _USUAL_WIDTH / model.width) ** 0.5
            optimiser.zero_grad()
            torch.stack(list(terms.values())).sum().backward()
            if not nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True).isfinite():
                raise RhoplanError(f"training diverged at step {step}: lower fit.rate in a recipe")
            optimiser.step()
            follow(list(average.parameters()), list(model.parameters()), step)
            if (config.steps - step - 1) % math.ceil(config.steps / _CHECKS) == 0:
                errors = sampler.log_errors(average)
                least = min(least or errors, errors, key=sum)
                if not clearly_worse(errors, least):
                    best.load_state_dict(average.state_dict())
            report(step + 1, f"error over persistence's {math.exp(np.mean(least)):.2g}" if least else "")
            if timer.due() or step + 1 == config.steps:
                save_checkpoint(checkpoint, parts, {"step": step + 1, "cpu_s": timer.cpu_s, "least": least})
    return Validated(best, sampler.check(best), sampler.check(best, 0))
