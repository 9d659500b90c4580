"""The account of one request's compute."""

import math
from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Meter:
    """Only the runtime adds to it, from the rows that it hands to a graph."""

    exits: Counter[int] = field(default_factory=Counter)  # Predictor calls, by the depth at which they ended.
    macs: int = 0
    field_evaluations: int = 0  # Rows given to a derivative.
    abandoned: int = 0  # Rollouts of a derivative that could not be held within the tolerance.
    most_evaluations: float = math.inf
    exhausted: bool = False  # Whether that limit has stopped any work.

    def affords(self, evaluations: int) -> bool:
        """Once it has said no, it always does."""
        self.exhausted |= self.field_evaluations + evaluations > self.most_evaluations
        return not self.exhausted

    @property
    def predictor_calls(self) -> int:
        return self.exits.total()

    @property
    def blocks(self) -> int:
        return sum(depth * calls for depth, calls in self.exits.items())
