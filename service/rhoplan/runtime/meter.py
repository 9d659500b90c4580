"""The account of one request's compute."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from operator import mul


@dataclass
class Meter:
    """Only the runtime adds to it, from the rows that it hands to a graph."""

    exits: dict[int, int] = field(default_factory=lambda: defaultdict(int))  # Predictor calls, by their last depth.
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
        return sum(self.exits.values())

    @property
    def blocks(self) -> int:
        return sum(map(mul, self.exits, self.exits.values()))
