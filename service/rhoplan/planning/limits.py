"""Hard limits on a plan's actions."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

F = TypeVar("F", np.float32, np.float64)


@dataclass(frozen=True)
class ActionLimits(Generic[F]):
    """Bounds, and optionally the most that an action may differ from the one before it."""

    low: NDArray[F]
    high: NDArray[F]
    max_change: NDArray[F] | None = None
    previous: NDArray[F] | None = None  # Without it, the first action is free of the change limit.

    def enforce(self, actions: NDArray[F]) -> NDArray[F]:
        """The nearest allowed action at each step in turn. `actions` is (horizon, ..., size)."""
        allowed = np.minimum(np.maximum(actions, self.low), self.high)
        if self.max_change is None:
            return allowed
        before = self.previous
        for index in range(len(allowed)):
            if before is not None:
                lowest, highest = reach(before, self.max_change)
                allowed[index] = np.minimum(np.maximum(allowed[index], lowest), highest)
            before = allowed[index]
        return allowed


def reach(before: NDArray[F], max_change: NDArray[F]) -> tuple[NDArray[F], NDArray[F]]:
    """The range that may follow `before`, such that a client's own subtraction finds the limit kept.

    The sum may round outwards, and the float next to it is then inside.
    """
    lowest, highest = before - max_change, before + max_change
    return (
        np.where(before - lowest > max_change, np.nextafter(lowest, before), lowest),
        np.where(highest - before > max_change, np.nextafter(highest, before), highest),
    )
