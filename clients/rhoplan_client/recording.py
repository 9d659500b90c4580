"""Episodes as files, written by a thread of their own so that control never waits for a disk.

Each file is one episode, and describes itself: `MARK` and a JSON object on the first line, then a CSV table with a
row for each decision. An observation is written as soon as it is seen, and the rest of its row when the next one
is, so a file that a crash cuts short is still an episode. docs/settings.md has the format.
"""

from __future__ import annotations

import atexit
import csv
import errno
import io
import json
import logging
import math
import os
import re
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from rhoplan_client.errors import BadSetting
from rhoplan_client.past import Decision, Observation
from rhoplan_client.plain import is_finite
from rhoplan_client.results import ModelInfo

FORMAT_VERSION = 3
MARK = "# rhoplan episode "

# Of a model's description, on each file's first line.
_DESCRIBED = (
    *("observation", "action_names", "action_low", "action_high", "action_repeat", "period_s", "angles"),
    *("degrees", "heading", "quaternion", "position", "velocity", "disturbance_names", "action_levels"),
)
_WRITE_EVERY_S = 0.2
_RETRY_AFTER_S = 5.0  # Of a failed write.
_FLUSH_WAIT_S = 5.0
_MOST_WAITING = 100_000  # Rows held in memory for a disk or a server that does not answer.
# What a spreadsheet would take for the start of a formula, whichever of the usual separators it splits a line at.
_FORMULA = re.compile(r"""(^|[,;\t\r\n])(?=[\s"]*[=+\-@])""")

_log = logging.getLogger("rhoplan_client")


class Arrival(NamedTuple):
    """An observation, with the decision that led to it. With none, it starts an episode."""

    time_s: float  # By `time.perf_counter()`, which is never set back.
    observation: Observation
    cause: Decision | None
    reward: float = math.nan
    terminated: bool = False
    disturbances: Mapping[str, Any] | None = None  # Their values at this observation.


class Recorder:
    """Rows wait in memory until `model` is set and `models` has described it."""

    def __init__(self, folder: Path, models: Callable[[], Sequence[ModelInfo]], model: str | None) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=folder).close()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):  # Not a mistake, and the first write warns of it.
                raise BadSetting(f"cannot record in {folder}: {error.strerror}") from error
        self.model = model
        self._folder, self._models = folder.resolve(), models
        self._files: _Files | None = None
        self._waiting: deque[Arrival] = deque()
        self._flushes: deque[threading.Event] = deque()
        self._wake = threading.Event()
        self._dropping = self._stopping = False
        self._obstacle = "no plan has come from the server"
        threading.Thread(target=self._work, name="rhoplan-recorder", daemon=True).start()
        atexit.register(self.close)

    def add(self, arrival: Arrival) -> None:
        full = len(self._waiting) >= _MOST_WAITING
        if not full:
            self._waiting.append(arrival._replace(cause=None) if self._dropping else arrival)
        elif not self._dropping:
            _log.warning("the recording in %s cannot keep up, and is dropping decisions", self._folder)
        self._dropping = full

    def flush(self) -> None:
        done = threading.Event()
        self._flushes.append(done)
        self._wake.set()
        if not done.wait(_FLUSH_WAIT_S):
            _log.warning("the recording in %s is still being written after %g s", self._folder, _FLUSH_WAIT_S)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.flush()
        self._stopping = True
        self._wake.set()
        if self._files is None and self._waiting:
            _log.warning("%d decisions were not recorded: %s", len(self._waiting), self._obstacle)

    def _work(self) -> None:
        while not self._stopping:
            flushes = [self._flushes.popleft() for _ in range(len(self._flushes))]
            if self._waiting and (files := self._files or self._describe()):
                files.write([self._waiting.popleft() for _ in range(len(self._waiting))])
            for done in flushes:
                done.set()
            self._wake.wait(_WRITE_EVERY_S)
            self._wake.clear()

    def _describe(self) -> _Files | None:
        if self.model is not None:
            try:
                self._files = _Files(self._folder, {each.name: each for each in self._models()}[self.model])
            except Exception as error:  # Whatever it is, control goes on, and the next round asks again.
                self._obstacle = f"the server did not describe the model {self.model!r} ({error})"
        return self._files


class _Files:
    def __init__(self, folder: Path, info: ModelInfo) -> None:
        if not info.observation or not info.action_low:
            raise ValueError("it is not a world model")
        self._folder, self._head = folder, _head(info, info.observation, len(info.action_low))
        self._sizes = {name: math.prod(shape) for name, shape in info.observation.items()}
        self._action_size, self._disturbances = len(info.action_low), info.disturbance_names or []
        # The names sort by time, and several robots can share a folder.
        self._stem = f"{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%f}-{secrets.token_hex(3)}"
        self._episodes = 0
        self._last: str | None = None  # The cells of the observation that the next arrival follows.
        self._felt = ""  # And of its disturbances, which are written after the action.
        self._last_s = self._start_s = 0.0  # When that came, and when its episode began.
        self._path: Path | None = None  # The file that ends with those cells, once there is one.
        self._failed_at: float | None = None

    def write(self, arrivals: Sequence[Arrival]) -> None:
        if self._failed_at is not None and time.monotonic() < self._failed_at + _RETRY_AFTER_S:
            return
        try:
            for path, parts in self._additions(arrivals).items():
                self._append(path, "".join(parts))
                self._failed_at = None
        except OSError as error:
            if self._failed_at is None:
                _log.warning("cannot record in %s, so control goes on without: %s", self._folder, error.strerror)
            self._failed_at, self._last, self._path = time.monotonic(), None, None

    def _additions(self, arrivals: Sequence[Arrival]) -> dict[Path, list[str]]:
        additions: dict[Path, list[str]] = {}
        for arrival in arrivals:
            seen, cause = self._cells(arrival.observation), arrival.cause
            if seen is None or self._last is None or cause is None or len(cause.action) != self._action_size:
                self._path = None
            else:
                if self._path is None:
                    self._episodes += 1
                    self._path = self._folder / f"{self._stem}-{self._episodes:06}.csv"
                    additions[self._path] = [self._head, "0.0,", self._last]
                    self._start_s = self._last_s
                rest = f"{_joined(cause.action)}{self._felt}{arrival.reward!r},{arrival.terminated:d},{cause.status}\n"
                additions.setdefault(self._path, []).append(f"{rest}{arrival.time_s - self._start_s:.9f},{seen}")
            felt = self._present(arrival.disturbances or {})
            self._last, self._felt, self._last_s = None if felt is None else seen, felt or "", arrival.time_s
        return additions

    def _present(self, disturbances: Mapping[str, Any]) -> str | None:
        """Their cells, or None if one is missing."""
        values: list[Any] = [disturbances.get(name) for name in self._disturbances]
        return _joined(values) if is_finite(values) and np.ndim(values) == 1 else None

    def _cells(self, observation: Observation) -> str | None:
        """None for an observation that the server would refuse."""
        if not is_finite(observation):
            return None
        if not isinstance(observation, Mapping):
            return _joined(observation) if np.size(observation) == sum(self._sizes.values()) else None
        if {name: np.size(part) for name, part in observation.items()} != self._sizes:
            return None
        return "".join(_joined(observation[name]) for name in self._sizes)

    def _append(self, path: Path, text: str) -> None:
        if not text.startswith(self._head):
            _write(path, "r+b", text)  # Not "ab": a file that was moved away must not come back without its head.
            return
        # Under a name that readers skip until the head is whole: one torn file would spoil a folder.
        hidden = path.with_name(f".{path.name}")
        self._folder.mkdir(parents=True, exist_ok=True)
        try:
            _write(hidden, "xb", text)
            hidden.rename(path)
        finally:
            hidden.unlink(missing_ok=True)
        _sync(self._folder)  # Or a power cut could take the new name, and every later row with it.


def _write(path: Path, mode: str, text: str) -> None:
    with path.open(mode) as file:
        file.seek(0, os.SEEK_END)
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


def _sync(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network shares cannot, and the rows are no worse off for it.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def as_text(name: str) -> str:
    """A column's name, with an apostrophe where a spreadsheet would find a formula."""
    return _FORMULA.sub(r"\1'", name)


def column_names(
    observation: Mapping[str, Sequence[int]],
    action_names: Sequence[str] | None,
    action_size: int,
    disturbance_names: Sequence[str] | None,
) -> list[str]:
    seen = [f"{name}[{at}]" if shape else name for name, shape in observation.items() for at in range(math.prod(shape))]
    taken = action_names or [f"action[{at}]" for at in range(action_size)]
    return ["time_s", *seen, *taken, *(disturbance_names or ()), "reward", "terminated", "status"]


def _head(info: ModelInfo, observation: Mapping[str, list[int]], action_size: int) -> str:
    description = {
        "format_version": FORMAT_VERSION,
        "model": info.name,
        **{key: info.raw.get(key) for key in _DESCRIBED},
    }
    names = io.StringIO()
    csv.writer(names, lineterminator="\n").writerow(
        map(as_text, column_names(observation, info.action_names, action_size, info.disturbance_names))
    )
    about = re.sub(r'"(?:[^"\\]|\\.)*"', lambda text: _escaped(text[0]), json.dumps(description))
    return f"{MARK}{about}\n{names.getvalue()}"


def _escaped(text: str) -> str:
    """A JSON string that reads back the same, and has no character that starts a formula. A name's hyphen may stay."""
    return re.sub(r"[=+@]|(?<!\w)-|(?<=\\[tnr])-", lambda sign: f"\\u{ord(sign[0]):04x}", text)


def _joined(values: Any) -> str:
    """Each number with a comma after it, which shows a reader that the number is whole."""
    return "".join(f"{value!r}," for value in np.ravel(np.asarray(values, dtype=np.float64)).tolist())
