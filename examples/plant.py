"""What most of the examples share: a simulated plant, the log that someone might record of it, and tasks."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from rhoplan_client.calls import Calls

Values = NDArray[np.float64]


class Plant(gymnasium.Env[Values, Values]):
    """`state` is the truth: the measured columns, in the order of `noise`, and then the `hidden` ones."""

    dt: ClassVar[float]  # Seconds a decision.
    noise: ClassVar[dict[str, float]]  # Each sensor's, as a standard deviation.
    hidden: ClassVar[tuple[str, ...]]
    actions: ClassVar[tuple[str, ...]]
    low: ClassVar[tuple[float, ...]]
    high: ClassVar[tuple[float, ...]]
    disturbances: ClassVar[tuple[str, ...]] = ()
    angles: ClassVar[tuple[str, ...]] = ()
    start: ClassVar[tuple[float, ...]]

    def __init__(self, start: Sequence[float] | None = None, observe_hidden: bool = False) -> None:
        self._start = start or self.start
        self._noise = [*self.noise.values(), *[0.0] * len(self.hidden) * observe_hidden]
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (len(self._noise),), np.float64)
        self.action_space = gymnasium.spaces.Box(np.array(self.low), np.array(self.high), dtype=np.float64)

    @classmethod
    def advance(cls, state: Any, action: Any, maths: Any = math) -> list[Any]:
        """One decision. With `maths=torch`, each number may be a tensor of many plants."""
        raise NotImplementedError

    @classmethod
    def excite(cls, reading: Values, rng: np.random.Generator) -> tuple[Values, int]:
        """While a log is recorded: the next action, and for how many decisions to hold it."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Values, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = list(self._start)
        return self._sense(), {}

    def step(self, action: Values) -> tuple[Values, float, bool, bool, dict[str, Any]]:
        self.state = self.advance(self.state, np.clip(action, self.low, self.high).tolist())
        return self._sense(), 0.0, False, False, {}

    def _sense(self) -> Values:
        count = len(self.noise)  # The same draws whether or not the hidden columns are seen.
        readings = self.np_random.normal(self.state[:count], self._noise[:count])
        return np.r_[readings, self.state[count : len(self._noise)]]


@dataclass(frozen=True)
class Task:
    """`target` is a goal, or a function from times to a reference. `excess` is how far states break `constraint`."""

    start: Sequence[float]
    decisions: int
    target: Mapping[str, float] | Callable[[Values], Mapping[str, Values]]
    settle: int = 0  # Decisions that `rms_error` leaves out.
    constraint: str | None = None
    excess: Callable[[Values], Values] | None = None
    bars: Mapping[str, float] = field(default_factory=dict)  # The most that each figure may be.


def attempt(planner: Calls, model: str, kind: type[Plant], task: Task, seed: int, **options: Any) -> dict[str, float]:
    """Run a task, and give its figures, from the true states. `whole_error` is the RMS error over every decision."""
    info = next(each for each in planner.models() if each.name == model)
    plant = kind(task.start, observe_hidden=kind.hidden[0] in info.raw["observation"])
    limits = {"constraints": {"limit": task.constraint}} if task.constraint else {}
    controller = planner.controller(model, seed=seed * 2**20, **limits, **options)
    # A reference runs on past the end, so that the last plans do not brake.
    times = kind.dt * np.arange(1, task.decisions + 200)
    wanted = task.target(times) if callable(task.target) else task.target
    rows = np.column_stack([np.broadcast_to(values, times.shape) for values in wanted.values()])
    if callable(task.target):
        controller.follow([dict(zip(wanted, row, strict=True)) for row in rows.tolist()])
    reading, visited = plant.reset(seed=seed)[0], []
    for _ in range(task.decisions):
        reading = plant.step(controller.act(reading, None if callable(task.target) else task.target))[0]
        visited.append(plant.state)
    controller.close()
    states = np.array(visited)
    errors = np.linalg.norm(states[:, [list(kind.noise).index(name) for name in wanted]] - rows[: len(states)], axis=1)
    found = {
        "final_error": errors[-1],
        "rms_error": np.sqrt(np.square(errors[task.settle :]).mean()),
        "whole_error": np.sqrt(np.square(errors).mean()),
    }
    return {name: float(value) for name, value in found.items()} | (
        {"excess": float(task.excess(states).max())} if task.excess else {}
    )
