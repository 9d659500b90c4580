"""The deepest exit of a model, made wrong by its usual error, standing in for a robot that has no simulator."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.errors import RhoplanError
from rhoplan.runtime.dynamics import Dynamics, Reals
from rhoplan_client.envs import EnvSpec, Step
from rhoplan_training.checks.calibration.tasks import Moment

_LEAST_DOUBT, _MOST_DOUBT = 0.1, 0.4  # Of an action's gain.
_MOST_ROWS = 4000


class Faults(NamedTuple):
    """How the robot may differ from its model."""

    misses: Reals  # (decisions, columns): the model's held-out errors over one decision, in their own order.
    doubts: Reals  # For each action, the standard deviation of its gain's logarithm.

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Dynamics, heldout: Sequence[Episode], doubts: Sequence[float]) -> "Faults":
        misses, lags = [np.zeros((0, model.manifest.interface.observation_size))], max(model.manifest.memory)
        for episode in heldout:
            first, last = min(lags, len(episode) - 1), min(len(episode), lags + _MOST_ROWS // len(heldout) + 1)
            inputs = model.manifest.interface.bounded_inputs(episode.actions[:last])
            seen = episode.observations[: last + 1].astype(np.float64)
            predicted = model.step(model.encode(seen[:-1], inputs[:-1], first), inputs[first:], model.depths[-1])
            misses.append(model.kinds.difference(seen[first + 1 :], model.observe(predicted)))
        return cls(np.nan_to_num(np.vstack(misses), posinf=0, neginf=0), np.clip(doubts, _LEAST_DOUBT, _MOST_DOUBT))


class StandIn:
    """An `Environment` that starts at a held-out moment, with its past. A step is a whole decision.

    Each action's effect is a little greater or less than the model's, and sooner or later. Each observation is the
    prediction plus a held-out error, and the next prediction starts from that. Without errors one good plan would last
    for ever, and a search that cannot recover from a surprise would look as good as any. Disturbances do not change.

    `observations` and `actions` are all so far, that past included. `predicted` has no past and no errors.
    """

    def __init__(self, model: Dynamics, faults: Faults, start: Moment) -> None:
        self._model, self._faults, self._start = model, faults, start
        self._interface = interface = model.manifest.interface
        shapes = {entry.name: entry.shape for entry in interface.observation}
        self.spec = EnvSpec(
            shapes, interface.action_low, interface.action_high, interface.period_s, interface.action_levels
        )
        self._outside = start.inputs[interface.action_size :]
        self.disturbances = dict(zip(interface.disturbance_names, self._outside.tolist(), strict=True))

    def reset(self, seed: int) -> Reals:
        (episode, now), interface = self._start, self._interface
        first, size = max(0, now - self._model.history - 1), interface.action_size
        rng = np.random.default_rng([seed, 1])  # Apart from the draws that made the task.
        self._gains = np.exp(self._faults.doubts * rng.standard_normal(size).clip(-2, 2))
        self._haste = self._faults.doubts * rng.standard_normal(size).clip(-2, 2)
        self._next_miss, self._usual = (
            int(rng.integers(len(self._faults.misses))),
            episode.actions[:, :size].mean(axis=0),
        )
        self.observations = list(episode.observations[first : now + 1].astype(np.float64))
        self.actions = np.clip(episode.actions[first:now, :size], self.spec.action_low, self.spec.action_high).tolist()
        self.past_disturbances = episode.actions[first:now, size:].tolist()
        self._inputs = list(interface.bounded_inputs(episode.actions[first:now]))
        self.predicted: list[Reals] = []
        return self.observations[-1]

    @np.errstate(all="ignore")
    def step(self, action: ArrayLike) -> Step:
        model, known, misses = self._model, min(self._model.history, len(self.actions)), self._faults.misses
        action = np.asarray(action, np.float64)
        early = self._haste * (action - self.actions[-1]) if self.actions else 0
        self.actions.append(action.tolist())
        self.past_disturbances.append(self._outside.tolist())
        felt = np.concatenate([self._usual + self._gains * (action + early - self._usual), self._outside])
        self._inputs.append(self._interface.unit_actions(felt).astype(np.float32))
        taken = np.array(self._inputs[-known - 1 :])
        z = model.encode(np.array(self.observations[-known - 1 :]), taken[:-1], first=known)
        next_z = model.step(z, taken[-1:], model.depths[-1])
        predicted = model.observe(next_z)[0].astype(np.float64)
        reward = float(model.reward(z, taken[-1:], next_z)[0]) if "reward" in model.heads else 0.0
        if not (np.abs([*predicted, reward]) < 1e12).all():  # The model has blown up, and can say no more.
            return Step(self.observations[-1], 0.0, True, False)
        self.predicted.append(predicted)
        self.observations.append(
            model.kinds.moved(predicted, misses[(self._next_miss + len(self.actions)) % len(misses)])
        )
        ended = "termination" in model.heads and bool(model.termination(next_z)[0] > 0.5)
        return Step(self.observations[-1], reward, ended, False)

    def render(self, size: int, *, plain: bool = False) -> NDArray[np.uint8]:
        raise RhoplanError("a model has no picture")

    def close(self) -> None:
        """It holds nothing that needs releasing."""
