"""The sizes and training settings of a leapfrog classifier."""

from typing import Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from rhoplan.bundle.interface import Record


class Recipe(Record):
    """The defaults are those of "Depth on Demand", and the toys are trained with them."""

    size: PositiveInt = 4  # Of q, and of p.
    hidden: PositiveInt = 32  # Units in the potential.
    span: PositiveFloat = 6.0
    steps: PositiveInt = 16
    updates: PositiveInt = 5000
    batch: PositiveInt = 1024
    rate: PositiveFloat = 3e-3
    anneal: bool = False  # Lower the rate to zero along a cosine.
    input_noise: NonNegativeFloat = 0.0  # Added to the standardised inputs.

    @classmethod
    def for_table(cls, features: int, classes: int) -> Self:
        """A state wide enough to keep what the features say, and noise against learning rows by heart."""
        return cls(
            size=min(32, max(4, features, classes)),
            hidden=64,
            updates=3000,
            batch=256,
            anneal=True,
            input_noise=0.3,
        )
