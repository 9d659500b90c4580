"""The deepest exit of a model, standing in for a robot that has no simulator."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan.errors import RhoplanError
from rhoplan.runtime.dynamics import Dynamics, Reals
from rhoplan_client.envs import EnvSpec, Step
from rhoplan_training.checks.calibration.tasks import Moment


class StandIn:
    """An `Environment` that starts at a held-out moment, with its past. A step is a whole decision.

    Each observation is the model's prediction plus `noise`, a standard deviation for each column, and the next
    prediction starts from that. Without noise one good plan would last for ever, and a search that cannot recover
    from a surprise would look as good as any.

    `observations` and `actions` are all so far, that past included. `predicted` has no past and no noise.
    """

    def __init__(self, model: Dynamics, noise: Reals, start: Moment) -> None:
        self._model, self._noise, self._start = model, np.nan_to_num(noise, posinf=0), start
        self._interface = interface = model.manifest.interface
        shapes = {entry.name: entry.shape for entry in interface.observation}
        self.spec = EnvSpec(shapes, interface.action_low, interface.action_high, interface.period_s)

    def reset(self, seed: int) -> Reals:
        episode, now = self._start
        first = max(0, now - self._model.history - 1)
        self._rng = np.random.default_rng([seed, 1])  # Apart from the draws that made the task.
        self.observations = list(episode.observations[first : now + 1].astype(np.float64))
        self.actions = list(np.clip(episode.actions[first:now], self.spec.action_low, self.spec.action_high))
        self.predicted: list[Reals] = []
        return self.observations[-1]

    @np.errstate(all="ignore")
    def step(self, action: ArrayLike) -> Step:
        model, known = self._model, min(self._model.history, len(self.actions))
        self.actions.append(np.asarray(action, np.float64))
        taken = self._interface.unit_actions(np.array(self.actions[-known - 1 :])).astype(np.float32)
        z = model.encode(np.array(self.observations[-known - 1 :]), taken[:-1], first=known)
        next_z = model.step(z, taken[-1:], model.depths[-1])
        predicted = model.observe(next_z)[0].astype(np.float64)
        reward = float(model.reward(z, taken[-1:], next_z)[0]) if "reward" in model.heads else 0.0
        if not (np.abs([*predicted, reward]) < 1e12).all():  # The model has blown up, and can say no more.
            return Step(self.observations[-1], 0.0, True, False)
        self.predicted.append(predicted)
        self.observations.append(self._rng.normal(predicted, self._noise))
        ended = "termination" in model.heads and bool(model.termination(next_z)[0] > 0.5)
        return Step(self.observations[-1], reward, ended, False)

    def render(self, size: int, *, plain: bool = False) -> NDArray[np.uint8]:
        raise RhoplanError("a model has no picture")

    def close(self) -> None:
        """It holds nothing that needs releasing."""
