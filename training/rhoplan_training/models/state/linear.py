"""The linear model that a network starts from, and must beat: least squares, and then a fit to long rollouts.

One step's errors weigh a plant's quick motion, and hardly show the slow modes and steady gains that a plan needs.
"""

import copy

import torch
from torch import Tensor

from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.models.state.sampler import Rollouts, Sampler

_WINDOWS, _ITERATIONS = 1024, 25
_RIDGE = 1e-3  # Of a standardised input's variance. A direction in which the log moved less is hardly refitted.


def refitted(model: StateNetwork, sampler: Sampler, reach: int, checked: int) -> StateNetwork:
    """To rollouts of `reach` decisions, if that helps over `checked` ones. The blocks must add nothing yet."""
    other = copy.deepcopy(model)
    _fit(other, sampler.spread(_WINDOWS, reach), sampler.floor)
    return min(model, other, key=lambda each: sum(sampler.log_errors(each, k=checked)))


def refit_to_all(model: StateNetwork, sampler: Sampler, reach: int) -> None:
    """Once nothing is left to choose, the part kept back is data too. A short log cannot spare it."""
    _fit(model, sampler.spread(_WINDOWS, reach, kept_back=True), sampler.floor)


def _fit(model: StateNetwork, batch: Rollouts, floor: Tensor) -> None:
    start = model.encoder(batch.known).detach()
    inputs = torch.cat([model.standard(torch.cat([start, batch.actions[0]], dim=1)), torch.ones_like(start[:, :1])], 1)
    # Lags are nearly copies of each other, and in their own axes the search would crawl.
    spreads, axes = torch.linalg.eigh((inputs.T @ inputs).double() / len(inputs))
    whitening = (axes / (spreads.clamp(min=0) + _RIDGE).sqrt()).float()
    shift = torch.zeros_like(model.fitted, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [shift], max_iter=_ITERATIONS, max_eval=2 * _ITERATIONS, line_search_fn="strong_wolfe"
    )
    best, least = model.fitted.clone(), torch.inf

    def loss() -> Tensor:
        nonlocal best, least
        path = model.fitted + whitening @ shift * (model.unit / len(batch.actions))
        value = _log_error(model, path, start, batch, floor)
        if value < least:
            best, least = path.detach(), value.item()
        (slope,) = torch.autograd.grad(value, shift)
        shift.grad = slope.nan_to_num(0, 0, 0)
        return value.detach().nan_to_num(1e3, 1e3)

    optimiser.step(loss)
    model.fitted.copy_(best)


def _log_error(model: StateNetwork, path: Tensor, z: Tensor, batch: Rollouts, floor: Tensor) -> Tensor:
    weights = (model.gain * model.heeded)[:, None] * path[:-1]
    bias, frames = path[-1] - model.mean @ weights, []
    for action in batch.actions:
        z = model.advance(z, action, torch.addmm(bias, torch.cat([z, action], dim=1), weights))
        frames.append(z[:, : model.frame_size])
    squares = (torch.stack(frames) - batch.frames).where(batch.valid[..., None] > 0, 0).square().sum(dim=1)
    return (squares / batch.valid.sum(dim=1, keepdim=True).clamp(min=1) + floor).log().mean()
