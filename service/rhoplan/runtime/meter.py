"""The account of one request's compute."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class Meter:
    """Only the runtime adds to it, from the rows that it hands to a graph."""

    exits: Counter[int] = field(default_factory=Counter)  # Predictor calls, by the depth at which they ended.
    macs: int = 0

    @property
    def predictor_calls(self) -> int:
        return self.exits.total()

    @property
    def blocks(self) -> int:
        return sum(depth * calls for depth, calls in self.exits.items())
