"""A whole trajectory, served one window at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from rhoplan_client.errors import BadSetting
from rhoplan_client.past import Observation
from rhoplan_client.plain import Rows, is_finite, plain

LONGEST_HORIZON = 200  # The server plans no further.


class Course:
    """Row k is the target for the observation that follows decision `start + k`."""

    def __init__(self, rows: Iterable[Observation], start: int) -> None:
        if isinstance(rows, (Mapping, str)) or not isinstance(rows, Iterable):
            raise BadSetting("follow takes a list of rows, each shaped like a goal")
        self._rows, self._start = [plain(row) for row in rows], start
        if not self._rows:
            raise BadSetting("follow needs at least one row. follow(None) stops following")
        # Checked now, since the server would meet a bad row only when the robot is nearly there.
        lengths = set()
        for index, row in enumerate(self._rows):
            if not isinstance(row, (dict, list)) or not _is_target(row):
                raise BadSetting(
                    f"row {index} of the trajectory is not shaped like a goal: expected a list or a mapping of "
                    "finite numbers, with None for what does not matter"
                )
            if not isinstance(row, Mapping):
                lengths.add(len(row))
            if len(lengths) > 1:
                raise BadSetting(f"row {index} of the trajectory is not as long as those before it")

    def window(self, decision: int, horizon: int) -> Rows:
        """The `reference` for a plan whose first action runs as this decision. The last row holds for ever."""
        first = min(decision - self._start, len(self._rows) - 1)
        return Rows(self._rows[first : first + horizon])


def _is_target(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_target, value.values()))
    if isinstance(value, list):
        return is_finite([each for each in value if each is not None])
    return value is None or is_finite(value)
