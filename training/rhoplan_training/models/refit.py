"""Heads, trained on from where they stand: to the truth on real states, and to their old answers on imagined ones."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.signal import lfilter
from torch import Tensor, nn

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.rehearsal import Transitions

_BATCH, _RATE = 192, 5e-4
_IMAGINED = 0.33  # The weight of the old answers, beside 1 for the truth.
_LAMBDA = 0.9  # Of TD(λ): how far a value looks along real rewards before it trusts itself.
_VALUE_SWEEPS = 3


def refit(heads: Heads, experience: Experience, manifest: WorldModelManifest, steps: int, *, planned: bool) -> None:
    """Changes `heads` in place.

    `planned` says that the model's own planner chose the actions, for its own reward. Only then do they teach the
    value and the prior: a log may be of any controller, at any task.
    """
    device = next(heads["router"].parameters()).device

    def tensor(values: Sequence[np.ndarray]) -> Tensor:
        return torch.from_numpy(np.concatenate(values, dtype=np.float32)).to(device)

    paths = experience.encoded
    real, imagined = (
        [tensor([part]) for part in Transitions.of(each)] for each in (paths, experience.imagined or paths)
    )
    rewards = [path.rewards for path in paths if path.rewards is not None]

    def learn(name: str, wanted: Tensor, parts: slice, steps: int = steps) -> None:
        _descend(heads[name], torch.cat(real[parts], dim=1), wanted, torch.cat(imagined[parts], dim=1), steps)

    before, whole, after = slice(0, 1), slice(0, 3), slice(2, 3)
    if "decoder" in heads:
        seen = [each.observations[-len(path) :] for each, path in zip(experience.episodes, paths, strict=True)]
        learn("decoder", tensor([manifest.normalisation.apply(manifest.interface.frame(each)) for each in seen]), after)
    if "reward" in heads and len(rewards) == len(paths):
        learn("reward", tensor(rewards)[:, None], whole)
    # A table cannot say that an episode terminated, so a log without any such end teaches nothing here.
    if "termination" in heads and (planned or any(path.terminated for path in paths)):
        ends = [np.append(np.zeros(len(path) - 1), path.terminated) for path in paths]
        learn("termination", tensor(ends)[:, None], after)
    if planned and manifest.goal is None:
        for _ in range(_VALUE_SWEEPS * ("value" in heads)):
            values = heads["value"](real[2])[:, 0].cpu().numpy()
            by_path = zip(paths, np.split(values, np.cumsum([len(path) for path in paths])[:-1]), strict=True)
            returns = [lambda_returns(path, later, manifest.search.discount) for path, later in by_path]
            learn("value", tensor(returns)[:, None], before, max(1, steps // _VALUE_SWEEPS))
        if "prior" in heads:
            learn("prior", real[1], before)


def lambda_returns(path: Episode, later: np.ndarray, discount: float) -> np.ndarray:
    """A value for each decision of `path`. `later` has the present estimate for the state after each."""
    assert path.rewards is not None
    trusted = (1 - _LAMBDA) * later
    trusted[-1] = 0 if path.terminated else later[-1]
    return np.asarray(lfilter([1], [1, -discount * _LAMBDA], (path.rewards + discount * trusted)[::-1])[::-1])


def _descend(head: nn.Sequential, inputs: Tensor, wanted: Tensor, imagined: Tensor, steps: int) -> None:
    remembered, unit = head(imagined), wanted.var(dim=0, correction=0).mean().clamp(min=1e-6)
    seen = head.get_parameter("0.weight").any(dim=0)  # A head that was built blind to the past stays so.
    inputs, imagined = inputs * seen, imagined * seen
    optimiser = torch.optim.Adam(head.requires_grad_(True).parameters(), fused=True)
    for step in range(steps):
        # Rising at first, since Adam's first steps are all of full size and would undo a good head.
        optimiser.param_groups[0]["lr"] = _RATE * min((step + 1) / 20, 1 - step / steps)
        rows, others = (torch.randint(len(each), (_BATCH,), device=each.device) for each in (inputs, imagined))
        errors = head(torch.cat([inputs[rows], imagined[others]])) - torch.cat([wanted[rows], remembered[others]])
        optimiser.zero_grad()
        ((errors[:_BATCH].square().mean() + _IMAGINED * errors[_BATCH:].square().mean()) / unit).backward()
        optimiser.step()
    head.requires_grad_(False)
