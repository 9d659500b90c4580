"""One JSON object a line, on stderr."""

import json
import logging
import os
import threading
import time
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_BACKLOG = 10_000
_FLUSH_S = 0.25
_BATCH_S = 0.05  # Waking the writer for each request's line would cost more than the rest of its handling.
_ATOMIC_BYTES = 4096  # A longer write to a pipe can mix with another worker's.

_Entry = tuple[float, int, str, dict[str, Any]]  # The time, level, message and other fields.


class _Writer(logging.Handler):
    """If nobody reads stderr, the backlog fills and lines are dropped, so no robot waits.

    Not a StreamHandler behind a QueueListener: stuck on a full pipe, those hold locks that the interpreter needs in
    order to exit.
    """

    def __init__(self) -> None:
        super().__init__()
        self._backlog: deque[_Entry] = deque()
        self._has_work = threading.Event()
        self._urgent = threading.Event()
        self._writing = False
        threading.Thread(target=self._run, name="log", daemon=True).start()

    def add(self, entry: _Entry) -> None:
        if len(self._backlog) < _BACKLOG:
            self._backlog.append(entry)
        if not self._has_work.is_set():
            self._has_work.set()

    def emit(self, record: logging.LogRecord) -> None:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info:
            fields["traceback"] = logging.Formatter().formatException(record.exc_info)
        self.add((record.created, record.levelno, record.getMessage(), fields))
        self._urgent.set()

    def flush(self) -> None:
        """Logging calls it at exit too."""
        self._urgent.set()
        give_up = time.monotonic() + _FLUSH_S
        while (self._backlog or self._writing) and time.monotonic() < give_up:
            time.sleep(0.005)

    def _run(self) -> None:
        while self._has_work.wait():
            self._urgent.wait(_BATCH_S)
            self._urgent.clear()
            self._has_work.clear()
            self._writing, batch, pid = True, b"", os.getpid()
            while self._backlog:
                line = _line(pid, *self._backlog.popleft())
                if len(batch) + len(line) > _ATOMIC_BYTES:
                    _write(batch)
                    batch = b""
                batch += line
            _write(batch)
            self._writing = False


_encode = json.JSONEncoder(default=str).encode
_writer: _Writer | None = None


def _line(pid: int, created: float, level: int, message: str, fields: dict[str, Any]) -> bytes:
    stamp = datetime.fromtimestamp(created, UTC).isoformat(timespec="milliseconds")
    entry = {"time": stamp, "level": logging.getLevelName(level).lower(), "pid": pid, "message": message, **fields}
    return f"{_encode(entry)}\n".encode()


def _write(lines: bytes) -> None:
    with suppress(OSError):
        os.write(2, lines)


def configure(level: str) -> None:
    global _writer
    _writer = _Writer()
    logging.basicConfig(level=logging.WARNING, handlers=[_writer], force=True)
    logging.getLogger("rhoplan").setLevel(level.upper())
    logging.getLogger("rhoplan.life").setLevel(logging.INFO)
    logging.captureWarnings(True)


def request(level: int, fields: dict[str, Any]) -> None:
    """A request's line, without the cost of a `LogRecord`. It is written within `_BATCH_S`."""
    if _writer:
        _writer.add((time.time(), level, "request", fields))


def announce(message: str, **fields: Any) -> None:
    """A start or a stop, which is logged at every level."""
    logging.getLogger("rhoplan.life").info(message, extra={"fields": fields})


def flush() -> None:
    if _writer:
        _writer.flush()
