"""Windows of a tape: batches to train on, and a part that is kept back to say when training only learns noise."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values, evenly
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.state.network import StateNetwork

CHECKED_DECISIONS = 10

_HIDDEN_SHARE = 0.25  # Of windows, which lose some or all of their past, as a request may.
_OWN_SHARE = 0.5  # Of windows, which go on from a shallow exit's prediction, as a shallow plan does.
_FLOOR = 1e-4  # Of a column's mean square change in a decision. Below it, a smaller error earns little.
# Of an input's spread. In a log with no noise, the blocks would otherwise fit it with kinks that are far too small to
# see in a forecast, and far too steep to plan by.
_JITTER = 0.05
_CHECKED_WINDOWS = 1024
_HOPELESS = 50.0  # The logarithm of an error that is not finite.


class Rollouts(NamedTuple):
    known: Tensor  # (rows, size): states, with NaN for what is hidden or lies before the episode.
    whole: Tensor  # The same, with nothing hidden.
    actions: Tensor  # (steps, rows, size)
    frames: Tensor  # (steps, rows, frame): what followed each action, in a state's units.
    valid: Tensor  # (steps, rows): 0 past the end of an episode.
    jitter: Tensor | None  # (rows, inputs): added to what the blocks see, at every step.
    exits: Tensor  # (rows,): the exit whose prediction the rollout goes on from.


def rollout_misses(model: StateNetwork, z: Tensor, batch: Rollouts) -> Tensor:
    """Of every exit at every step, (exits, steps, rows, frame), in a state's units."""
    frames, rows = [], torch.arange(len(z), device=z.device)
    for action in batch.actions:
        changes = model.changes(z, action, batch.jitter)
        frames.append(model.next_frames(z, changes))
        z = model.advance(z, action, changes[batch.exits, rows])
    return torch.stack(frames, dim=1) - batch.frames


class Sampler:
    """Batches from seven eighths of a tape, and a check on the other eighth."""

    def __init__(self, tape: Tape, model: StateNetwork, weights: Values | None) -> None:
        """`weights` has one for each episode: how much likelier its windows are to be drawn."""
        self._tape, self._layout, self._device = tape, model.layout, model.mean.device
        self._states = tape.states(np.arange(len(tape.frames)), model.layout)
        self._ages, self._of_inputs = model.layout.ages(model.action_size)
        self._felt = (model.gain * model.heeded > 0).cpu().numpy()
        starts = tape.starts(0, 1)
        moved = np.square((tape.frames[starts + 1] - tape.frames[starts]) / model.layout.radius).mean(axis=0)
        self.judged = torch.from_numpy(moved > 1e-16).to(self._device) & (
            model.unit > 0 if not model.geometry else True
        )
        self.floor = self._tensor(np.where(self.judged.cpu().numpy(), _FLOOR * moved + 1e-14, 1))
        # Runs of rows, since a window shares nearly all its data with its neighbours.
        self._kept_back = np.zeros(len(tape.frames), bool)
        self._kept_back[starts] = kept_back = np.arange(len(starts)) // np.clip(len(starts) // 48, 1, 150) % 8 == 4
        chances = np.ones(len(starts)) if weights is None else weights[tape.episode[starts]]
        self._starts, self._cumulative = starts[~kept_back], np.cumsum(chances[~kept_back])
        usable = chances * kept_back * (tape.age[starts] >= self._ages.max())
        cumulative = np.cumsum(usable if usable.any() else chances)
        spread = (np.arange(_CHECKED_WINDOWS) + 0.5) / _CHECKED_WINDOWS * cumulative[-1]
        self._checked = starts[np.searchsorted(cumulative, spread)]
        self._kept_back |= not usable.any()

    def batch(self, seed: int, step: int, size: int, k: int) -> Rollouts:
        """The windows depend on the seed and step alone, so twins see the same data in the same order."""
        rng, history = np.random.default_rng([seed, step]), self._ages.max()
        rows = self._starts[np.searchsorted(self._cumulative, rng.random(size) * self._cumulative[-1])]
        # What programs send: nothing earlier, or all they have; and no action, the last one, or every one.
        frames = np.where(rng.random(size) < 0.5, 0, rng.integers(history + 1, size=size))
        actions = np.choose(rng.choice(3, size, p=[0.25, 0.45, 0.3]), [0, 1, frames])
        known = np.where(self._of_inputs, actions[:, None], frames[:, None])
        hidden = (self._ages > known) & (np.arange(size) < _HIDDEN_SHARE * size)[:, None]
        exits = np.where(rng.random(size) < _OWN_SHARE, rng.integers(len(DEPTHS) - 1, size=size), len(DEPTHS) - 1)
        jitter = _JITTER * rng.standard_normal((size, len(self._felt))) * self._felt
        return self._cut(rows, k, exits, hidden)._replace(jitter=self._tensor(jitter))

    def spread(self, most: int, k: int, *, kept_back: bool = False) -> Rollouts:
        """Windows with their whole past, evenly spread over the training part or, with `kept_back`, over both."""
        starts = self._tape.starts(0, 1) if kept_back else self._starts
        whole = starts[self._tape.age[starts] >= self._ages.max()]
        rows = evenly(whole if len(whole) else starts, most)
        within = None if kept_back or self._kept_back.all() else ~self._kept_back
        return self._cut(rows, k, np.full(len(rows), len(DEPTHS) - 1), within=within)

    def check(self, model: StateNetwork, exit_index: int = len(DEPTHS) - 1) -> float:
        """An exit's error over that of predicting no change: a geometric mean over the columns."""
        return math.exp(self.log_errors(model, exit_index, 1)[0])

    @torch.no_grad()
    def log_errors(
        self, model: StateNetwork, exit_index: int = len(DEPTHS) - 1, stretches: int = 8, k: int = CHECKED_DECISIONS
    ) -> list[float]:
        """The logarithm of the same, for each stretch of the part kept back."""
        batch = self._cut(self._checked, k, np.full(len(self._checked), exit_index), within=self._kept_back)
        errors = rollout_misses(model, model.encoder(batch.known), batch)[exit_index].square()
        still = (batch.frames - batch.known[:, : model.frame_size]).square()
        missed, moved = (
            each.where(batch.valid[..., None] > 0, 0).unflatten(1, (stretches, -1)).mean(dim=(0, 2)) + self.floor
            for each in (errors, still)
        )
        logs = (missed / moved)[:, self.judged].log().nan_to_num(nan=_HOPELESS, posinf=_HOPELESS)
        return (logs.sum(dim=1) / max(1, logs.shape[1])).tolist()

    def _cut(
        self, rows: Rows, steps: int, exits: Rows, hidden: np.ndarray | None = None, within: np.ndarray | None = None
    ) -> Rollouts:
        """A window ends where it leaves the rows that are `within`."""
        layout, whole = self._layout, self._states[rows]
        taken, followed, valid = self._tape.future(rows, steps)
        if within is not None:
            valid &= np.logical_and.accumulate(within.take(rows + np.arange(steps)[:, None], mode="clip"))
        known = whole if hidden is None else np.where(hidden, np.nan, whole)
        parts = known, whole, taken, (followed - layout.centre) / layout.radius, valid
        return Rollouts._make([*(self._tensor(part) for part in parts), None, torch.from_numpy(exits).to(self._device)])

    def _tensor(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.asarray(values, np.float32)).to(self._device)


def clearly_worse(log_errors: list[float], others: list[float]) -> bool:
    """By over 2%, and by two standard errors over the stretches. In a short log, one rare event can be most of the
    error, and stopping for its sake would leave the rest unlearned.
    """
    gaps = np.subtract(log_errors, others)
    return bool(gaps.mean() > max(0.02, 2 * gaps.std(ddof=1) / math.sqrt(len(gaps))))
