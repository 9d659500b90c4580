"""One JSON object a line, on stderr."""

import atexit
import json
import logging
import os
import queue
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

_BACKLOG = 10_000


class _JsonLines(logging.Handler):
    """Writes from a thread of its own. If nobody reads stderr, lines are dropped, and no robot waits."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: queue.Queue[bytes] = queue.Queue(_BACKLOG)
        threading.Thread(target=self._write, name="log", daemon=True).start()

    def emit(self, record: logging.LogRecord) -> None:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = logging.Formatter().formatException(record.exc_info)
        with suppress(queue.Full):
            self._lines.put_nowait(json.dumps(entry).encode() + b"\n")

    def flush(self) -> None:
        give_up = time.monotonic() + 1
        while self._lines.unfinished_tasks and time.monotonic() < give_up:
            time.sleep(0.005)

    def _write(self) -> None:
        while True:
            line = self._lines.get()
            with suppress(OSError):
                os.write(2, line)  # One call a line, so that workers' lines do not mix.
            self._lines.task_done()


def configure(level: str) -> None:
    logging.basicConfig(level=logging.WARNING, handlers=[_JsonLines()], force=True)
    logging.getLogger("rhoplan").setLevel(level.upper())
    logging.getLogger("rhoplan.life").setLevel(logging.INFO)
    logging.captureWarnings(True)
    atexit.register(flush)


def announce(message: str, **fields: Any) -> None:
    """A start or a stop, which is logged at every level."""
    logging.getLogger("rhoplan.life").info(message, extra={"fields": fields})


def flush() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()
