"""Admission: each kind of work has its own threads and its own bounded queue, so none can starve another."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from prometheus_client import Gauge

from rhoplan.runtime.graph import interrupt
from rhoplan.server.problems import Busy, ClientGone
from rhoplan_client import RequestError

T = TypeVar("T")

_POLL_S = 0.003
_GIVE_WAY_S = 0.2


class _Job(Generic[T]):
    """Work that holds on to its body no longer than it must, because a body may be megabytes."""

    def __init__(self, work: Callable[[], T]) -> None:
        self._work: Callable[[], T] | None = work
        self.refusal: tuple[str, int] | None = None  # Not the exception, whose traceback would be a cycle.

    def abandon(self) -> None:
        self._work = None  # A cancelled job stays in the executor's queue until its turn.

    def check(self) -> None:
        if self._work is None:
            raise ClientGone

    def __call__(self) -> T | None:
        interrupt.set(self.check)  # So abandoned work stops at its next graph call.
        try:
            return work() if (work := self._work) else None
        except RequestError as error:
            self.refusal = error.detail, error.status
            return None
        finally:
            interrupt.set(None)


class Lane:
    """Only `give_way` may be called off the event loop."""

    def __init__(self, name: str, threads: int, queue: int, depth: Gauge) -> None:
        self.capacity = threads + queue
        self.uploading = 0  # Bytes of bodies that have not fully arrived.
        self._name, self._threads = name, threads
        self._held = self._finished = 0
        self._depth = depth.labels(name)
        self._executor = ThreadPoolExecutor(threads, thread_name_prefix=name)

    def check_room(self) -> None:
        if self._held >= self.capacity:
            raise Busy(f"the {self._name} queue is full, with {self._held} running or waiting; try again shortly")

    async def run(self, work: Callable[[], T], departure: Callable[[], Awaitable[None]]) -> T:
        """`work`'s result, from one of the lane's threads. `departure` returns if the client leaves."""
        self.check_room()
        job = _Job(work)

        async def watch() -> None:
            await departure()
            job.abandon()
            running.cancel()

        self._count(+1)
        watcher = asyncio.create_task(watch())
        running = asyncio.get_running_loop().run_in_executor(self._executor, job)
        try:
            result = await running
        except asyncio.CancelledError:
            job.check()  # Raises if the client left. Otherwise it is this task that was cancelled.
            raise
        finally:
            self._count(-1)
            self._finished += 1
            watcher.cancel()
        if job.refusal:
            raise RequestError(*job.refusal)
        assert result is not None
        return result

    def give_way(self) -> None:
        """From another lane's thread: wait a little for the work that is here now to finish."""
        time.sleep(_POLL_S)  # For the event loop to admit whatever arrived while the caller held the GIL.
        give_up, wanted = time.perf_counter() + _GIVE_WAY_S, self._finished + self._held
        while self._held and self._finished < wanted and time.perf_counter() < give_up:
            time.sleep(_POLL_S)

    def _count(self, change: int) -> None:
        self._held += change
        self._depth.set(max(0, self._held - self._threads))
