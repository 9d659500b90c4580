"""A request's goal or reference, and its weights, for the columns that a task can aim at. See `Signals`."""

from collections.abc import Mapping, Sequence

import numpy as np

from rhoplan.bundle.interface import Entry, Interface
from rhoplan.engine.inputs import Reader, Shaped, unit_quaternions
from rhoplan.errors import InvalidRequest
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.frame_kernels import EULER


class Goals:
    """One model's. Keyed rows may also name a quaternion's angles, where no column has that name."""

    def __init__(self, interface: Interface, reader: Reader) -> None:
        self._interface, self._flat, self._keyed = interface, reader, reader
        self._quaternion = list(interface.kinds.quaternion)
        if self._quaternion:
            taken = {entry.name for entry in interface.observation}
            added = [Entry(name=f"{name} of the quaternion" if name in taken else name) for name in EULER]
            self._keyed = Reader(interface.model_copy(update={"observation": (*interface.observation, *added)}))

    def targets(self, rows: Sequence[Shaped], field: str, present: Reals) -> Reals:
        """NaN for what is free. A quaternion takes the sign that goes on from the `present` observation's."""
        indexed = field == "reference"
        if not self._quaternion:
            return self._flat.rows(rows, field, partial=True, indexed=indexed)
        keyed = [row if isinstance(row, Mapping) else self._padded(row, field, None) for row in rows]
        targets = self._keyed.rows(keyed, field, partial=True, indexed=indexed)
        free = np.isnan(targets[:, self._quaternion])
        if not free.all():
            if (free != free[:, :1]).any():
                names = ", ".join(self._interface.columns[at] for at in self._quaternion)
                raise InvalidRequest(
                    f"the {field} gives part of the quaternion: give all of {names}, or aim at {', '.join(EULER)}",
                    field=field,
                )
            aimed = np.flatnonzero(~free[:, 0])
            wanted = unit_quaternions(
                targets[aimed], self._interface, lambda at: f"{field}[{aimed[at]}]" if indexed else field
            )
            wanted = self._interface.kinds.unwrapped(np.vstack([present, wanted[:, : len(present)]]))[1:]
            targets[aimed[:, None], self._quaternion] = wanted[:, self._quaternion]
        # A tilt has no slope where it is 0, but there it means the same as these two.
        level = (targets[:, -1:] == 0) & np.isnan(targets[:, -4:-2])
        targets[:, -4:-2][level], targets[targets[:, -1] == 0, -1] = 0, np.nan
        return targets

    def weights(self, given: Shaped) -> Reals:
        if not self._quaternion:
            return self._flat.weights(given)
        weights = self._keyed.weights(given if isinstance(given, Mapping) else self._padded(given, "goal_weights", 1))
        if isinstance(given, Mapping) and "tilt" in given:
            weights[-4:-2] = [weights[at] if EULER[at] in given else weights[-1] for at in (-4, -3)]
        return weights

    def _padded(self, row: Sequence[float | None], field: str, filler: float | None) -> list[float | None]:
        self._flat.rows([row], field, partial=True, indexed=False)  # A message must count the model's own columns.
        return [*row, *[filler] * len(EULER)]
