"""What a robot saw, what really ran from it, and what is still on its way."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Observation = ArrayLike | Mapping[str, ArrayLike]

LONGEST_HISTORY = 64  # No bundle asks for more.


class Decision(NamedTuple):
    """`status` says where the action came from: one of the controller's, "idle", "given" or "unknown"."""

    action: NDArray[np.float64]
    status: str


class Past:
    """One episode's memory. Its rows are always one decision apart: a break in them forgets those before."""

    def __init__(self, delay: int, idle: NDArray[np.float64] | None) -> None:
        self.pending: deque[Decision] = deque() if idle is None else deque([Decision(idle, "idle")] * delay)
        self.newest = self.pending[-1] if self.pending else None  # What the next action follows.
        self.decisions = 0  # One that raised counts too: its time has passed.
        self._rows: deque[tuple[Observation, Decision]] = deque(maxlen=LONGEST_HISTORY)

    @property
    def running(self) -> Decision | None:
        """What has run since the last observation, or None if that is not known."""
        return self._rows[-1][1] if self._rows else None

    def add(self, observation: Observation, decided: Decision | None) -> None:
        """`decided` is None if the controller gave no action. The best guess is then that the robot holds its last."""
        self.decisions += 1
        self.newest = decided or (self.newest and self.newest._replace(status="unknown"))
        if self.newest is None:
            return
        self.pending.append(self.newest)
        starting = self.pending.popleft()
        if starting.status == "unknown" or not is_finite(observation):
            self.forget()
        else:
            self._rows.append((copy.deepcopy(observation), starting))  # Callers often refill one buffer.

    def correct(self, action: NDArray[np.float64]) -> None:
        """The caller says that this ran since the last observation, whatever the controller had decided."""
        if self.pending or self.newest is None or action.shape != self.newest.action.shape:
            return
        if not np.array_equal(action, self.newest.action):
            self.newest = Decision(action, "given")
            if self._rows:
                self._rows[-1] = self._rows[-1][0], self.newest

    def forget(self, *, actions_too: bool = False) -> None:
        self._rows.clear()
        if actions_too and not self.pending:
            self.newest = None

    def latest(self, count: int) -> tuple[list[Observation], list[NDArray[np.float64]]]:
        """Up to `count` observations, oldest first, and the action that ran from each."""
        rows = list(self._rows)[max(0, len(self._rows) - count) :]
        return [observation for observation, _ in rows], [decision.action for _, decision in rows]


def is_finite(values: Any) -> bool:
    """Whether these are all finite numbers, flat or keyed. A huge one is a sensor's mark for "missing"."""
    if isinstance(values, Mapping):
        return all(map(is_finite, values.values()))
    try:
        return bool((np.abs(np.asarray(values, dtype=np.float64)) < 1e30).all())
    except (TypeError, ValueError, OverflowError):
        return False
