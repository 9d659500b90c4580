"""When to stop searching, and how much search there is time for."""

import math
import time

_RATE, _SAFE_SHARE = 0.1, 0.65


class Deadline:
    """`at` is a `time.perf_counter()` reading."""

    def __init__(self, at: float = math.inf) -> None:
        self.at = at
        self._asked: float | None = None
        self._quickest = math.inf

    def allows_iteration(self) -> bool:
        """Ask before each one. A new iteration starts only if the quickest so far would fit again."""
        now = time.perf_counter()
        if self._asked is None:
            self._asked = now
            return now < self.at
        self._quickest, self._asked = min(self._quickest, now - self._asked), now
        return now + self._quickest <= self.at


class Pace:
    """How long this machine's plans of one model have lately taken, over a nominal core's. Any thread may use it."""

    def __init__(self) -> None:
        self._ratio = 1.0

    def observe(self, seconds: float, nominal_s: float) -> None:
        """One stall can raise the ratio by only a tenth."""
        self._ratio += _RATE * (min(seconds / nominal_s, 2 * self._ratio) - self._ratio)

    def affords(self, seconds: float) -> float:
        """The nominal time of a search that will safely end within `seconds`."""
        return _SAFE_SHARE * seconds / self._ratio
