"""When to stop searching."""

import math
import time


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
