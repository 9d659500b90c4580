"""Admission: each kind of work has its own threads and its own bounded queue, so none can starve another."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from prometheus_client import Gauge

from rhoplan.server.problems import Busy, ClientGone

T = TypeVar("T")


class Lane:
    """Call it from the event loop only."""

    def __init__(self, name: str, threads: int, queue: int, depth: Gauge) -> None:
        self.capacity = threads + queue
        self.uploading = 0  # Bytes of bodies that have not fully arrived.
        self._name, self._held, self._depth = name, 0, depth.labels(name)
        self._thread_count = threads
        self._threads = ThreadPoolExecutor(threads, thread_name_prefix=name)

    def check_room(self) -> None:
        if self._held >= self.capacity:
            raise Busy(f"the {self._name} queue is full, with {self._held} running or waiting; try again shortly")

    async def run(self, job: Callable[[], T], departure: Callable[[], Coroutine[Any, Any, Any]]) -> T:
        """`job`'s result, from one of the lane's threads. `departure` returns if the client leaves."""
        self.check_room()
        # A cancelled job stays in the executor's queue, and must not keep its body alive there.
        waiting, gone = [job], threading.Event()
        running = self._threads.submit(lambda: waiting.pop()())

        async def watch() -> None:
            await departure()
            gone.set()
            if running.cancel():
                waiting.clear()

        watcher = asyncio.create_task(watch())
        self._count(+1)
        try:
            result = await asyncio.wrap_future(running)
        except asyncio.CancelledError:
            if not gone.is_set():
                raise
        finally:
            self._count(-1)
            watcher.cancel()
        if gone.is_set():
            raise ClientGone
        return result

    def _count(self, change: int) -> None:
        self._held += change
        self._depth.set(max(0, self._held - self._thread_count))
