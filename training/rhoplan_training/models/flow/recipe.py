"""The sizes and training settings of a leapfrog classifier."""

from typing import Self

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from rhoplan.bundle.record import Record


class Recipe(Record):
    """The defaults are for the toys. The first four are those of "Depth on Demand"."""

    size: PositiveInt = 4  # Of q, and of p.
    hidden: PositiveInt = 32  # Units in the potential.
    span: PositiveFloat = 6.0
    steps: PositiveInt = 16
    relief: PositiveFloat = 0.7  # Spread of the potential's first heights. A flatter one needs fewer steps.
    updates: PositiveInt = 3000
    batch: PositiveInt = 256
    rate: PositiveFloat = 1e-2  # Adam's, at the start. It falls to zero along a cosine.
    input_noise: NonNegativeFloat = 0.03  # Added to the standardised inputs.

    @classmethod
    def for_table(cls, features: int, classes: int) -> Self:
        """A state wide enough to keep what the features say, and noise against learning rows by heart.

        Noise blurs the boundary too, so it grows with the features, as the gaps between rows do.
        """
        return cls(
            size=min(32, max(4, features, classes)),
            hidden=64,
            relief=0.2,
            updates=2000,
            input_noise=min(0.4, 0.015 * features),
        )
