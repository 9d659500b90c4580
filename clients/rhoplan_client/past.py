"""What a robot saw, what really ran from it, and what is still on its way."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

from rhoplan_client.plain import Rows

Observation = ArrayLike | Mapping[str, ArrayLike]

LONGEST_HISTORY = 64  # No reply asks for more.


class Decision(NamedTuple):
    """`status` says where the action came from: one of the controller's, "idle", "given" or "unknown"."""

    action: list[float]
    status: str


class Past:
    """One episode's memory. Its rows are always one decision apart: a break in them forgets those before."""

    def __init__(self, delay: int, idle: list[float] | None) -> None:
        self.newest = None if idle is None else Decision(idle, "idle")  # What the next action follows.
        self.pending: deque[Decision] = deque([self.newest] * delay if self.newest else ())
        self.running: Decision | None = None  # What has run since the last row, if that is known.
        self.decisions = 0  # One that raised counts too: its time has passed.
        self._readings: list[Any] = []
        self._actions: list[list[float]] = []  # These outlast a break, since `min_hold` counts through it.
        self._disturbances: list[dict[str, Any]] = []

    def add(self, reading: Any, decided: Decision | None, disturbances: dict[str, Any] | None = None) -> None:
        """`reading` is a plain observation, or None if it or the present `disturbances` had a gap.

        `decided` is None if the controller gave no action. The best guess is then that the robot holds its last.
        """
        self.decisions += 1
        self.newest = decided or (self.newest and self.newest._replace(status="unknown"))
        if self.newest is None:
            return
        self.pending.append(self.newest)
        starting = self.pending.popleft()
        self._actions.append(starting.action)
        if len(self._actions) > LONGEST_HISTORY:
            del self._actions[0]
        if starting.status == "unknown" or reading is None:
            self.forget()
            return
        self.running = starting
        self._readings.append(reading)
        if len(self._readings) > LONGEST_HISTORY:
            del self._readings[0]
        if disturbances or self._disturbances:
            self._disturbances = [*self._disturbances[1 - LONGEST_HISTORY :], disturbances] if disturbances else []

    def correct(self, action: list[float]) -> None:
        """The caller says that this ran since the last observation, whatever the controller had decided."""
        if self.newest is None or len(action) != len(self.newest.action):
            return
        given = Decision(action, "given")
        if self.running and action != self.running.action:
            self.running = given
        if self._actions:
            self._actions[-1] = action
        if not self.pending and action != self.newest.action:  # Those on their way are still to run as they are.
            self.newest = given

    def forget(self) -> None:
        self._readings, self._disturbances, self.running = [], [], None

    def disown(self, *, newest_too: bool) -> None:
        """The server has refused some of this memory."""
        self.forget()
        self._actions = []
        if newest_too and not self.pending:
            self.newest = None

    def latest(self, count: int) -> tuple[Rows, Rows]:
        """Up to `count` observations, which is 1 or more, oldest first, and the action that ran from each."""
        readings = Rows(self._readings[-count:])
        return readings, self.started(len(readings))

    def started(self, count: int) -> Rows:
        """Up to `count` actions that have run, oldest first. They may go further back than the observations."""
        return Rows(self._actions[-count:])

    def disturbances(self, count: int) -> Rows | None:
        """Those of the last `count` rows, if each had them."""
        return Rows(self._disturbances[-count:]) if len(self._disturbances) >= count else None

    def actions(self) -> list[list[float]]:
        """All that the next one follows, oldest first, with those on their way."""
        known = [*self._actions, *(each.action for each in self.pending)]
        return known or ([self.newest.action] if self.newest else [])
