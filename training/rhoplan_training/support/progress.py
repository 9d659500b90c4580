"""Progress on stderr: a bar on a terminal, and a line now and then in a log file."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.progress import Progress, TextColumn

from rhoplan.terminal import err

_LOG_EVERY_S = 30.0


class Report(Protocol):
    def __call__(self, done: int, note: str = "") -> None: ...


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Report]:
    columns = [
        TextColumn("{task.description}", markup=False),
        *Progress.get_default_columns()[1:],
        TextColumn("{task.fields[note]}", markup=False),
    ]
    started = logged = time.monotonic()
    with Progress(*columns, console=err, disable=not err.is_terminal) as bar:
        task = bar.add_task(title, total=total, note="")

        def report(done: int, note: str = "") -> None:
            nonlocal logged
            bar.update(task, completed=done, note=note)
            now = time.monotonic()
            if not err.is_terminal and (now - logged > _LOG_EVERY_S or done == total):
                logged = now
                err.print(f"{title}: {done}/{total or '?'} after {now - started:.0f} s {note}".rstrip())

        yield report
