"""Training on short rollouts, with part of the data kept back to say when more training only learns noise."""

import copy
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from rhoplan.errors import RhoplanError
from rhoplan_training.config import FitConfig
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.models.state.tape import Rows, Tape, Values
from rhoplan_training.support.checkpoint import Parts, load_checkpoint, resume, save_checkpoint
from rhoplan_training.support.progress import progress

_HIDDEN_SHARE = 0.25  # Of windows, which lose some or all of their past, as a request may.
_HIDDEN_WEIGHT, _RECALL_WEIGHT = 0.25, 0.1
_OWN_SHARE = 0.5  # Of windows, which go on from a shallow exit's prediction, as a shallow plan does.
_EXIT_WEIGHTS = (0.5,) * (len(DEPTHS) - 1) + (1.0,)
_FLOOR = 1e-4  # Of a column's mean square change in a decision. Below it, a smaller error earns little.
_USUAL_WIDTH = 32  # Nothing is normalised, so a step of the optimiser moves a wider network's output further.

_CHECKS, _CHECKED_WINDOWS, _CHECKED_DECISIONS = 10, 1024, 10
_AVERAGED = 0.04  # Of the run. Weights are averaged over about so long, or only the last check would see settled ones.
_HOPELESS = 50.0  # The logarithm of an error that is not finite.


class Rollouts(NamedTuple):
    known: Tensor  # (rows, size): states, with NaN for what is hidden or lies before the episode.
    whole: Tensor  # The same, with nothing hidden.
    actions: Tensor  # (steps, rows, size)
    frames: Tensor  # (steps, rows, frame): what followed each action, in a state's units.
    valid: Tensor  # (steps, rows): 0 past the end of an episode.
    exits: Tensor  # (rows,): the exit whose prediction the rollout goes on from.


class Validated(NamedTuple):
    model: StateNetwork
    error: float  # On the part kept back, as a share of the error of predicting no change.
    shallow_error: float  # The same, of the shallowest exit.


def rollout_errors(model: StateNetwork, z: Tensor, batch: Rollouts) -> Tensor:
    """Squared errors of every exit at every step, (exits, steps, rows, frame), in a state's units."""
    frames, rows, size = [], torch.arange(len(z), device=z.device), model.frame_size
    for action in batch.actions:
        changes = model.changes(z, action)
        frames.append(z[:, :size] + changes * model.write.diagonal())
        z = model.advance(z, action, changes[batch.exits, rows])
    return (torch.stack(frames, dim=1) - batch.frames).square()


def loss_terms(model: StateNetwork, batch: Rollouts, floor: Tensor) -> dict[str, Tensor]:
    """The weighted terms, which add up to the loss. `floor` has a squared error for each number of a frame.

    Taking the logarithm of each mean square error, by exit, step and column, is maximum likelihood with unknown
    noise. So no column's units or noise, and no window's missing past, can drown the others.
    """
    z, missing = model.encoder(batch.known), batch.known.isnan()
    partial = missing.any(dim=1)
    groups = torch.stack([~partial, partial]) * batch.valid[:, None]  # (steps, 2, rows)
    errors = groups @ rollout_errors(model, z, batch) / groups.sum(dim=2, keepdim=True).clamp(min=1)
    whole_past, partial_past = z.new_tensor(_EXIT_WEIGHTS) @ (errors + floor).log().mean(dim=(1, 3))
    recalled = (z - batch.whole.nan_to_num()) * model.gain[: model.latent] * ~batch.whole.isnan()
    return {
        "whole_past": whole_past,
        "partial_past": _HIDDEN_WEIGHT * partial_past,
        "recall": _RECALL_WEIGHT * recalled.square().sum() / missing.sum().clamp(min=1),
    }


class Sampler:
    """Batches from nine tenths of a tape, and a check on the other tenth."""

    def __init__(self, tape: Tape, model: StateNetwork, weights: Values | None) -> None:
        """`weights` has one for each episode: how much likelier its windows are to be drawn."""
        self._tape, self._layout, self._device = tape, model.layout, model.mean.device
        starts = tape.starts(0, 1)
        moved = np.square((tape.frames[starts + 1] - tape.frames[starts]) / model.layout.radius).mean(axis=0)
        self.floor = self._tensor(np.where(model.unit.cpu().numpy() > 0, _FLOOR * moved + 1e-14, 1))
        # Runs of rows, since a window shares nearly all its data with its neighbours.
        kept_back = np.arange(len(starts)) // np.clip(len(starts) // 80, 1, 100) % 10 == 5
        chances = np.ones(len(starts)) if weights is None else weights[tape.episode[starts]]
        self._starts, self._cumulative = starts[~kept_back], np.cumsum(chances[~kept_back])
        usable = chances * kept_back * (tape.age[starts] >= model.layout.history)
        cumulative = np.cumsum(usable if usable.any() else chances)
        evenly = (np.arange(_CHECKED_WINDOWS) + 0.5) / _CHECKED_WINDOWS * cumulative[-1]
        self._checked = starts[np.searchsorted(cumulative, evenly)]

    def batch(self, seed: int, step: int, size: int, k: int) -> Rollouts:
        """The windows depend on the seed and step alone, so twins see the same data in the same order."""
        rng, history = np.random.default_rng([seed, step]), self._layout.history
        rows = self._starts[np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1])]
        # What programs send: nothing earlier, or all they have; and no action, the last one, or every one.
        frames = np.where(rng.random(size) < 0.5, 0, rng.integers(history + 1, size=size))
        actions = np.choose(rng.choice(3, size, p=[0.25, 0.45, 0.3]), [0, 1, frames])
        whole = np.arange(size) >= _HIDDEN_SHARE * size
        exits = np.where(rng.random(size) < _OWN_SHARE, rng.integers(len(DEPTHS) - 1, size=size), len(DEPTHS) - 1)
        return self._cut(rows, k, np.where(whole, history, frames), np.where(whole, history, actions), exits)

    def check(self, model: StateNetwork, exit_index: int = len(DEPTHS) - 1) -> float:
        """An exit's error over that of predicting no change: a geometric mean over the columns."""
        return math.exp(self.log_errors(model, exit_index, 1)[0])

    @torch.no_grad()
    def log_errors(self, model: StateNetwork, exit_index: int = len(DEPTHS) - 1, stretches: int = 8) -> list[float]:
        """The logarithm of the same, for each stretch of the part kept back."""
        history, exits = (np.full(len(self._checked), each) for each in (self._layout.history, exit_index))
        batch = self._cut(self._checked, _CHECKED_DECISIONS, history, history, exits)
        errors = rollout_errors(model, model.encoder(batch.known), batch)[exit_index]
        still = (batch.frames - batch.known[:, : model.frame_size]).square()
        missed, moved = (
            (each * batch.valid[..., None]).unflatten(1, (stretches, -1)).mean(dim=(0, 2)) + self.floor
            for each in (errors, still)
        )
        logs = (missed / moved)[:, model.unit > 0].log().nan_to_num(nan=_HOPELESS, posinf=_HOPELESS)
        return (logs.sum(dim=1) / max(1, logs.shape[1])).tolist()

    def _cut(self, rows: Rows, steps: int, known_frames: Rows, known_actions: Rows, exits: Rows) -> Rollouts:
        """Of each window's past, only so many earlier frames and actions are known."""
        layout, back = self._layout, np.arange(self._layout.history, -1, -1)
        frames, actions = self._tape.past(rows, layout.history)
        whole = layout.states(frames, actions)
        frames[back > known_frames[:, None]] = actions[back[:-1] > known_actions[:, None]] = np.nan
        taken, followed, valid = self._tape.future(rows, steps)
        parts = layout.states(frames, actions), whole, taken, (followed - layout.centre) / layout.radius, valid
        return Rollouts._make([*(self._tensor(part) for part in parts), torch.from_numpy(exits).to(self._device)])

    def _tensor(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.asarray(values, np.float32)).to(self._device)


def fit(
    start: StateNetwork, tape: Tape, config: FitConfig, seed: int, checkpoint: Path, weights: Values | None = None
) -> Validated:
    """A copy of `start`, trained further. The work is kept in `checkpoint`, and goes on from there if it exists."""
    model, average, best = (copy.deepcopy(start).requires_grad_(each) for each in (True, False, False))
    follow = get_ema_multi_avg_fn(max(0, 1 - 1 / (_AVERAGED * config.steps)))
    sampler = Sampler(tape, model, weights)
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


def clearly_worse(log_errors: list[float], others: list[float]) -> bool:
    """By over 2%, and by two standard errors over the stretches. In a short log, one rare event can be most of the
    error, and stopping for its sake would leave the rest unlearned.
    """
    gaps = np.subtract(log_errors, others)
    return bool(gaps.mean() > max(0.02, 2 * gaps.std(ddof=1) / math.sqrt(len(gaps))))
