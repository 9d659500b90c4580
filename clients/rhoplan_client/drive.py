"""The closed loop: a simulator, driven by anything that has `plan`."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rhoplan_client.asking import Planner
from rhoplan_client.controller import Controller
from rhoplan_client.doubts import DOUBTS
from rhoplan_client.envs import Environment, Step
from rhoplan_client.episode import Trajectory, play
from rhoplan_client.errors import RequestError
from rhoplan_client.past import Observation
from rhoplan_client.results import Plan

COUNTED = ("infeasible", "doubtful", "unfamiliar", "stale", "late")  # The kinds of decision that a summary counts.


@dataclass
class Run:
    """One episode. The compute figures are sums over its plans."""

    seed: int
    total_return: float = 0.0
    blocks: int = 0
    baseline_blocks: int = 0
    macs: int = 0
    exits: Counter[int] = field(default_factory=Counter)
    compute_ms: list[float] = field(default_factory=list)
    latency_ms: list[float] = field(default_factory=list)  # As the robot sees it, transport included.
    infeasible: int = 0  # This and the next four count decisions.
    doubtful: int = 0
    unfamiliar: int = 0
    stale: int = 0
    late: int = 0
    surprises: list[float] = field(default_factory=list)
    trajectory: Trajectory | None = field(default=None, repr=False, compare=False)

    def count(self, plan: Plan) -> None:
        self.blocks += plan.compute.blocks
        self.baseline_blocks += plan.compute.baseline_blocks
        self.macs += plan.compute.macs
        self.exits.update(plan.compute.exits)
        self.compute_ms.append(plan.timing.compute_ms)
        self.infeasible += plan.feasible is False
        self.doubtful += not DOUBTS.isdisjoint(plan.warnings)
        self.stale += "stale" in plan.warnings
        self.unfamiliar += bool(plan.unfamiliar)
        self.late += plan.stopped == "deadline" and not plan.iterations_done
        if plan.surprise is not None:
            self.surprises.append(plan.surprise)


def run_episode(
    planner: Planner,
    env: Environment,
    seed: int,
    *,
    model: str | None = None,
    delay: int = 0,
    plan_for_delay: bool = True,
    max_decisions: int | None = None,
    on_decision: Callable[[], None] | None = None,
    reference: Sequence[Observation] | None = None,
    **options: Any,
) -> Run:
    """`seed` fixes the start and every plan. With `delay`, each action starts that many decisions late.

    `reference` is a whole trajectory, to follow from the episode's start. `options` are the controller's.
    """
    idle = env.spec.on_levels(np.add(env.spec.action_low, env.spec.action_high) / 2)
    on_the_way, run = deque([idle] * delay), Run(seed)
    # The controller always knows of the delay, so that what it records is what ran.
    hidden: dict[str, Any] = {} if plan_for_delay else {"pending_actions": []}

    def policy(observation: NDArray[np.float64]) -> NDArray[np.float64]:
        started = time.perf_counter()
        on_the_way.append(controller.act(observation, **hidden))
        run.latency_ms.append(1000 * (time.perf_counter() - started))
        if error := controller.last_error:  # A simulator can wait, and a replayed action would blur the measurement.
            raise error.__cause__ if isinstance(error.__cause__, RequestError) else error
        run.count(latest())
        return on_the_way.popleft()

    def latest() -> Plan:
        assert controller.last_plan is not None
        return controller.last_plan

    def on_step(step: Step) -> None:
        run.total_return += step.reward
        controller.earned(step.reward)
        if on_decision:
            on_decision()

    # The plans' seeds are far enough apart that no two episodes share one.
    with Controller(
        planner, model, delay=delay, idle=idle if delay else None, seed=seed * 2**20, **options
    ) as controller:
        controller.follow(reference)
        run.trajectory = play(
            env,
            policy,
            seed,
            action_repeat=lambda: latest().action_repeat,
            max_decisions=max_decisions,
            on_step=on_step,
        )
        controller.finish(run.trajectory.observations[-1], terminated=run.trajectory.terminated)
    return run


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    """Returns, doubtful decisions, compute a plan, and latency, as plain JSON values."""
    latency = np.concatenate([run.latency_ms for run in runs])
    plans = len(latency)
    exits = sum((run.exits for run in runs), Counter[int]())
    blocks, baseline = sum(run.blocks for run in runs), sum(run.baseline_blocks for run in runs)
    surprises = [each for run in runs for each in run.surprises]
    return {
        "seeds": [run.seed for run in runs],
        "returns": [run.total_return for run in runs],
        "mean_return": float(np.mean([run.total_return for run in runs])),
        "plans": plans,
        **{kind: sum(getattr(run, kind) for run in runs) for kind in COUNTED},
        "median_surprise": float(np.median(surprises)) if surprises else None,
        "compute": {
            "blocks_per_plan": blocks / plans,
            "baseline_blocks_per_plan": baseline / plans,
            "blocks_saved": 1 - blocks / baseline if baseline else 0.0,
            "macs_per_plan": sum(run.macs for run in runs) / plans,
            "exit_shares": {depth: calls / exits.total() for depth, calls in sorted(exits.items())},
            "median_ms": float(np.median(np.concatenate([run.compute_ms for run in runs]))),
        },
        "latency_ms": {"p50": float(np.median(latency)), "p99": float(np.quantile(latency, 0.99))},
    }
