"""One trial of one planner: a closed-loop episode or, with no simulator, a plan from a held-out state."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.interface import Record
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.local import Local
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import hold, make_env

Arm = Planner | Literal["random", "prior"]

# The largest plan that calibration tries is `full` at the longest horizon, whatever a server's limits are.
LIMITS = Limits(max_predictor_calls=10**7)


class Outcome(Record):
    score: float
    plans: int = 0
    exits: dict[int, int] = {}  # Predictor calls by depth, over all the plans.


@dataclass(frozen=True)
class Venue:
    """Where trials are run. It is sent to each worker."""

    bundle: Bundle[WorldModelManifest]
    env: str | None  # None for offline trials.
    max_decisions: int | None = None


def label(arm: Arm) -> str:
    return {"random": "random policy", "prior": "prior alone"}[arm] if isinstance(arm, str) else arm.label


def fields_of(arm: Arm) -> dict[str, Any]:
    """What to send to /plan."""
    return {"preset": "policy"} if isinstance(arm, str) else {"preset": "full", **arm.model_dump(exclude_none=True)}


class Trials:
    def __init__(self, venue: Venue, engine: WorldModelEngine | None = None) -> None:
        self.engine = engine or WorldModelEngine(venue.bundle, RuntimeOptions(), LIMITS)
        self._venue, self._manifest = venue, venue.bundle.manifest
        self._env = make_env(venue.env) if venue.env else None
        self._heldout = self.engine.heldout

    def run(self, arm: Arm, seed: int) -> Outcome:
        if self._env is None:
            return self._offline(arm, seed)
        if arm == "random":
            return self._random_episode(seed)
        limit = self._venue.max_decisions
        run = run_episode(Local(self.engine), self._env, seed, max_decisions=limit, **fields_of(arm))
        return Outcome(score=run.total_return, plans=len(run.compute_ms), exits=run.exits)

    def heldout_request(self, arm: Arm, seed: int) -> PlanRequest:
        """From a held-out state. A model with no objective of its own aims at a state from later in the episode."""
        manifest, rng = self._manifest, np.random.default_rng(seed)
        lengths = np.array([len(episode) for episode in self._heldout])
        observations = self._heldout[rng.choice(len(lengths), p=lengths / lengths.sum())].observations.tolist()
        now = int(rng.integers(len(observations) - 1))
        fields = {"observation": observations[now], "history": observations[:now][-8:], "seed": seed}
        if manifest.goal is None and "reward" not in manifest.heads:
            fields["goal"] = observations[rng.integers(now + 1, len(observations))]
        return PlanRequest.parse({**fields, **fields_of(arm)})

    def _random_episode(self, seed: int) -> Outcome:
        assert self._env is not None
        interface, rng = self._manifest.interface, np.random.default_rng(seed)
        self._env.reset(seed)
        total, decisions = 0.0, 0
        while decisions != self._venue.max_decisions:
            step = hold(self._env, rng.uniform(interface.action_low, interface.action_high), interface.action_repeat)
            total, decisions = total + step.reward, decisions + 1
            if step.terminated or step.truncated:
                break
        return Outcome(score=total)

    def _offline(self, arm: Arm, seed: int) -> Outcome:
        """The score that the deepest exit gives to the arm's plan."""
        manifest, request = self._manifest, self.heldout_request(arm, seed)
        interface, outcome = manifest.interface, Outcome(score=0)
        if arm == "random":
            shape = manifest.search.horizon, interface.action_size
            actions = np.random.default_rng(seed).uniform(interface.action_low, interface.action_high, shape)
        else:
            reply = self.engine.plan(request)
            actions = np.array(reply.actions)
            outcome = Outcome(score=0, plans=1, exits=reply.compute.exits)
        given = {"warm_start": actions.tolist(), "candidates": 1, "iterations": 1, "depth": manifest.depths[-1]}
        judged = self.engine.plan(
            self.heldout_request(Planner(depth=manifest.depths[-1]), seed).model_copy(update=given)
        )
        return outcome.model_copy(update={"score": judged.predicted_return or 0.0})
