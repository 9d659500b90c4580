"""The closed loop: a simulator, driven by anything that has `plan`."""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rhoplan_client.controller import Controller, Planner
from rhoplan_client.envs import Environment, hold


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
    **fields: Any,
) -> Run:
    """`seed` fixes the start and every plan. With `delay`, each action starts that many decisions late."""
    idle = (np.array(env.spec.action_low) + np.array(env.spec.action_high)) / 2
    # Far enough apart that no two episodes share a plan's seed.
    plan_seed = seed * 2**20
    controller = Controller(planner, model, delay=delay * plan_for_delay, idle=idle, seed=plan_seed, **fields)
    on_the_way = deque([idle] * delay)
    run, observation = Run(seed), env.reset(seed)
    while max_decisions is None or len(run.latency_ms) < max_decisions:
        started = time.perf_counter()
        on_the_way.append(controller.act(observation))
        run.latency_ms.append(1000 * (time.perf_counter() - started))
        if controller.last_error:  # A simulator can wait, and a replayed action would blur the measurement.
            raise controller.last_error
        plan = controller.last_plan
        assert plan is not None
        run.blocks += plan.compute.blocks
        run.baseline_blocks += plan.compute.baseline_blocks
        run.macs += plan.compute.macs
        run.exits.update(plan.compute.exits)
        run.compute_ms.append(plan.timing.compute_ms)
        step = hold(env, on_the_way.popleft(), plan.action_repeat)
        run.total_return += step.reward
        observation = step.observation
        if on_decision:
            on_decision()
        if step.terminated or step.truncated:
            break
    return run


def summarise(runs: Sequence[Run]) -> dict[str, Any]:
    """Returns, compute a plan, and latency, as plain JSON values."""
    latency = np.concatenate([run.latency_ms for run in runs])
    plans = len(latency)
    exits = sum((run.exits for run in runs), Counter[int]())
    blocks, baseline = sum(run.blocks for run in runs), sum(run.baseline_blocks for run in runs)
    return {
        "seeds": [run.seed for run in runs],
        "returns": [run.total_return for run in runs],
        "mean_return": float(np.mean([run.total_return for run in runs])),
        "plans": plans,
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
