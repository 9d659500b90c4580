"""Episodes that the client's controller recorded. Each file says what its columns are: see docs/settings.md."""

import csv
import json
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.bundle.record import Record
from rhoplan.errors import RhoplanError, explain
from rhoplan_client.recording import FORMAT_VERSION, MARK, as_text, column_names
from rhoplan_training.episodes.logs.declared import action_columns
from rhoplan_training.episodes.logs.log import Log
from rhoplan_training.episodes.logs.options import Declarations, Discrete
from rhoplan_training.episodes.table_text import name_key

_EDITED = "If it was edited or saved by a spreadsheet, delete that line and name the columns, as for any table"


class _Description(Record):
    format_version: int
    model: str
    observation: dict[str, tuple[NonNegativeInt, ...]]
    action_names: tuple[str, ...] | None
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_repeat: PositiveInt
    period_s: PositiveFloat | None
    angles: tuple[str, ...] | None
    # The rest are from format 3 on.
    degrees: tuple[str, ...] | None = None
    heading: str | None = None
    quaternion: tuple[str, ...] | None = None
    position: tuple[str, ...] | None = None
    velocity: tuple[str, ...] | None = None
    disturbance_names: tuple[str, ...] | None = None
    action_levels: tuple[tuple[float, ...] | None, ...] | None = None

    def declarations(self) -> Declarations:
        actions = zip(
            action_columns(self.action_names or (), len(self.action_low)), self.action_levels or (), strict=False
        )
        return Declarations(
            angle=self.angles or (),
            heading=self.heading,
            discrete=tuple(Discrete(name=name, levels=levels) for name, levels in actions if levels),
            **{kind: getattr(self, kind) or () for kind in ("degrees", "quaternion", "position", "velocity")},
        )


def is_recording(start: bytes) -> bool:
    """A spreadsheet puts a byte-order mark and quotes before the mark."""
    return MARK.encode() in start[: len(MARK) + 4]


def read_recording(path: Path) -> Log:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        about = _describe(path, file.readline())
        entries = tuple(Entry(name=name, shape=shape) for name, shape in about.observation.items())
        timed = about.format_version >= 2  # Then each row starts with its time.
        seen = timed + sum(entry.size for entry in entries)
        felt = about.disturbance_names or ()
        taken = seen + len(about.action_low) + len(felt)
        expected = column_names(about.observation, about.action_names, len(about.action_low), felt)[not timed :]
        found = next((row for row in csv.reader(file) if any(row)), [])
        if _keys(filter(None, found)) != _keys(expected):
            raise RhoplanError(f"{path} is a recording whose columns are not those of its first line. {_EDITED}")
        lines = [line for line in file if line.strip(", \n")]
    # A crash may cut the last line anywhere. Its observation is whole if a comma follows it.
    if lines and lines[-1].count(",") < seen:
        lines.pop()
    if len(lines) < 2:
        arrivals = np.zeros((1, seen))
        episode = Episode(arrivals[:, timed:], np.empty((0, taken - seen)))
    else:
        rows = np.loadtxt(lines[:-1], delimiter=",", usecols=range(taken + 2), ndmin=2, comments=None)
        arrivals = np.vstack([rows[:, :seen], np.array(lines[-1].split(",")[:seen], dtype=np.float64)])
        rewards = None if np.isnan(rows[:, taken]).any() else rows[:, taken]
        episode = Episode(arrivals[:, timed:], rows[:, seen:taken], rewards, bool(rows[-1, taken + 1]))
    if timed and not (np.isfinite(arrivals[:, 0]).all() and (np.diff(arrivals[:, 0]) > 0).all()):
        raise RhoplanError(f"{path} is a recording whose time_s does not rise from row to row. {_EDITED}")
    return Log(
        path,
        entries,
        [episode],
        about.period_s,
        bounds=(np.array(about.action_low), np.array(about.action_high)),
        action_names=about.action_names or (),
        disturbance_names=felt,
        declared=about.declarations(),
        action_repeat=about.action_repeat,
        clock=[arrivals[:, 0]] if timed else None,
    )


def _keys(names: Iterable[str]) -> list[str]:
    """Alike with and without the apostrophe that keeps a name from being a formula, which a spreadsheet may drop."""
    return [name_key(as_text(name)) for name in names]


def _describe(path: Path, line: str) -> _Description:
    try:
        fields = json.loads(line.removeprefix(MARK))
    except ValueError:
        raise RhoplanError(f"{path} is a recording whose first line is damaged. {_EDITED}") from None
    if (version := fields.get("format_version")) not in range(1, FORMAT_VERSION + 1):
        raise RhoplanError(f"{path} has format_version {version}; this release reads up to {FORMAT_VERSION}")
    try:
        return _Description.model_validate(fields)
    except ValidationError as error:
        raise RhoplanError(f"{path} is a recording whose first line is damaged: {explain(error)}") from None
