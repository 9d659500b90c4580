"""Admission: each kind of work has its own threads and its own bounded queue, so none can starve another."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from queue import SimpleQueue

from prometheus_client import Gauge

from rhoplan.runtime.graph import interrupt
from rhoplan.server.problems import Busy, ClientGone
from rhoplan_client import RequestError

Work = Callable[[], str | bytes]

_POLL_S = 0.003
_GIVE_WAY_S = 0.2


class _Job:
    """An executor would do, but its two chained futures would add about 0.15 ms to every plan."""

    def __init__(self, work: Work) -> None:
        self._work: Work | None = work
        self.done: asyncio.Future[str | bytes | Exception] = asyncio.get_running_loop().create_future()

    def abandon(self) -> None:
        self._work = None  # The job stays in the queue until its turn, and must not keep its body alive there.
        self._settle(ClientGone())

    def run(self) -> None:
        if work := self._work:
            interrupt.set(self._check)  # So abandoned work stops at its next graph call.
            try:
                outcome: str | bytes | Exception = work()
            except RequestError as error:
                outcome = RequestError(error.detail, error.status)  # Its traceback would keep megabytes alive.
            except Exception as error:
                outcome = error
            self._work = None
            self.done.get_loop().call_soon_threadsafe(self._settle, outcome)

    def _check(self) -> None:
        if self._work is None:
            raise ClientGone

    def _settle(self, outcome: str | bytes | Exception) -> None:
        if not self.done.done():
            self.done.set_result(outcome)


class Lane:
    """Only `give_way` may be called off the event loop."""

    def __init__(self, name: str, threads: int, queue: int, depth: Gauge) -> None:
        self.capacity = threads + queue
        self.uploading = 0  # Bytes of bodies that have not fully arrived.
        self._name, self._threads = name, threads
        self._held = self._finished = 0
        self._depth = depth.labels(name)
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._workers = [threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(threads)]
        for worker in self._workers:
            worker.start()

    def check_room(self) -> None:
        if self._held >= self.capacity:
            raise Busy(f"the {self._name} queue is full, with {self._held} running or waiting; try again shortly")

    async def run(self, work: Work, departure: Callable[[], Awaitable[None]]) -> str | bytes:
        """`work`'s result, from one of the lane's threads. `departure` returns if the client leaves."""
        self.check_room()
        job = _Job(work)

        async def watch() -> None:
            await departure()
            job.abandon()

        self._count(+1)
        watcher = asyncio.create_task(watch())
        self._jobs.put(job)
        try:
            outcome = await job.done
        finally:
            self._count(-1)
            self._finished += 1
            watcher.cancel()
        if isinstance(outcome, RequestError):
            # A new one, because raising what this frame holds would make a cycle, with the body in it.
            raise RequestError(outcome.detail, outcome.status)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def give_way(self) -> None:
        """From another lane's thread: wait a little for the work that is here now to finish."""
        time.sleep(_POLL_S)  # For the event loop to admit whatever arrived while the caller held the GIL.
        give_up, wanted = time.perf_counter() + _GIVE_WAY_S, self._finished + self._held
        while self._held and self._finished < wanted and time.perf_counter() < give_up:
            time.sleep(_POLL_S)

    def close(self) -> None:
        """The interpreter must not exit while a thread is inside a graph."""
        for _ in self._workers:
            self._jobs.put(None)
        for worker in self._workers:
            worker.join()

    def _serve(self) -> None:
        while job := self._jobs.get():
            job.run()

    def _count(self, change: int) -> None:
        self._held += change
        if max(self._held, self._held - change) > self._threads:
            self._depth.set(self._held - self._threads)
