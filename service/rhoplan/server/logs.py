"""One JSON object a line, on stderr."""

import json
import logging
import os
import time
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import QueueHandler, QueueListener
from queue import Full, Queue
from typing import Any

_BACKLOG = 10_000
_FLUSH_S = 0.25


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "pid": record.process,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class _Dropping(QueueHandler):
    """If nobody reads stderr, the queue fills and lines are dropped, so no robot waits."""

    queue: Queue[logging.LogRecord]

    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(Full):
            super().enqueue(record)

    def flush(self) -> None:
        """Logging calls it at exit too. `QueueListener.stop` would wait for ever on a full pipe."""
        give_up = time.monotonic() + _FLUSH_S
        while self.queue.unfinished_tasks and time.monotonic() < give_up:
            time.sleep(0.005)


class _Writer(QueueListener):
    def handle(self, record: logging.LogRecord) -> None:
        # Not a StreamHandler: stuck on a full pipe, it would hold locks that the interpreter needs in order to exit.
        with suppress(OSError):
            os.write(2, f"{record.msg}\n".encode())  # One call a line, so that workers' lines do not mix.


def configure(level: str) -> None:
    handler = _Dropping(Queue(_BACKLOG))
    handler.setFormatter(_Json())
    _Writer(handler.queue).start()
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("rhoplan").setLevel(level.upper())
    logging.getLogger("rhoplan.life").setLevel(logging.INFO)
    logging.captureWarnings(True)


def announce(message: str, **fields: Any) -> None:
    """A start or a stop, which is logged at every level."""
    logging.getLogger("rhoplan.life").info(message, extra={"fields": fields})


def flush() -> None:
    for handler in logging.getLogger().handlers:
        handler.flush()
