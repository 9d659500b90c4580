"""Labelled examples, and the three toy sets of "Depth on Demand"."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.flow_model import Label

Values = NDArray[np.float64]
Classes = NDArray[np.int64]

TOY_TRAINING_ROWS = 1024
TOY_HELDOUT_ROWS = 2000


@dataclass(frozen=True)
class Examples:
    features: tuple[str, ...]
    labels: tuple[Label, ...]
    inputs: Values  # (rows, features)
    classes: Classes  # (rows,), as positions in `labels`.

    def __len__(self) -> int:
        return len(self.classes)

    def digest(self) -> str:
        return hashlib.sha256(self.inputs.tobytes() + self.classes.tobytes()).hexdigest()

    def split(self, share: float, seed: int) -> tuple[Self, Self]:
        """Training rows, and `share` of each class held out. It is rounded down, so every class trains."""
        rng = np.random.default_rng(seed)
        held = np.zeros(len(self), dtype=bool)
        for index in range(len(self.labels)):
            members = rng.permutation(np.flatnonzero(self.classes == index))
            held[members[: int(share * len(members))]] = True
        return self._rows(~held), self._rows(held)

    def _rows(self, chosen: NDArray[np.bool_]) -> Self:
        return replace(self, inputs=self.inputs[chosen], classes=self.classes[chosen])


def _moons(along: Values, classes: Classes) -> Values:
    upper = np.column_stack([np.cos(np.pi * along), np.sin(np.pi * along)])
    return np.where(classes[:, None] == 0, upper, (1.0, 0.5) - upper)


def _rings(along: Values, classes: Classes) -> Values:
    return _polar(1 - classes / 2, 2 * np.pi * along)


def _spirals(along: Values, classes: Classes) -> Values:
    radius = np.sqrt(along)  # Spreads the points evenly along each arm.
    return _polar(radius, 1.75 * 2 * np.pi * radius + np.pi * classes)


def _polar(radius: Values, angle: Values) -> Values:
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle)])


# Each toy's curves, and the spread of the noise around them.
TOYS: dict[str, tuple[Callable[[Values, Classes], Values], float]] = {
    "moons": (_moons, 0.08),
    "rings": (_rings, 0.04),
    "spirals": (_spirals, 0.05),
}


def toy(name: str, seed: int) -> tuple[Examples, Examples]:
    """Training and held-out points, drawn independently."""
    curves, noise = TOYS[name]
    rng = np.random.default_rng(seed)

    def draw(rows: int) -> Examples:
        classes = np.arange(rows) % 2
        points = curves(rng.random(rows), classes) + rng.normal(0, noise, (rows, 2))
        return Examples(("x", "y"), (0, 1), points, classes)

    return draw(TOY_TRAINING_ROWS), draw(TOY_HELDOUT_ROWS)
