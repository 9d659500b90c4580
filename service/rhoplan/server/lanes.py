"""Admission: each kind of work has its own threads and its own bounded queue, so none can starve another."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Generator
from typing import NamedTuple

from prometheus_client import Gauge

from rhoplan.runtime.graph import interrupt
from rhoplan.server.connections import Link
from rhoplan.server.problems import Busy, ClientGone
from rhoplan.server.schedule import MARGIN_S, PATIENCE_S, SHARE, Job, Schedule
from rhoplan_client import RequestError

_POLL_S = 0.003
_GIVE_WAY_S = 0.2
_REST_S = 0.01
_ROBOTS_NEAR_S = 2.0  # Since a request with a deadline, for which another is expected.
_QUICK_S = 0.002  # One slice.
_OVERBOOKING = 3  # A queue's worth each of requests with no deadline, with a distant one, and with a near one.


class Outlook(NamedTuple):
    """What a piece of work knows of itself when it gives way."""

    predicted_s: float
    deadline: float = math.inf  # A `time.perf_counter()` reading.


Reply = str | bytes
Slices = Generator[Outlook, None, Reply]  # Work that yields wherever it can give way, and returns its reply.


def whole(work: Callable[[], Reply]) -> Slices:
    """Work that never gives way."""
    yield from ()
    return work()


class _Task(Job):
    """An executor would do for whole jobs, but its two chained futures would add about 0.15 ms to every plan."""

    done: asyncio.Future[Reply | Exception]  # Once it is queued.

    def __init__(self, slices: Slices, due: float) -> None:
        super().__init__(time.perf_counter())
        self.due = due  # Its deadline, as far as that could be seen without parsing.
        self.slices: Slices | None = slices  # None once it has ended, either way.

    def advance(self) -> Reply | Exception | None:
        """One slice. Returns the outcome, if that was the last."""
        try:
            if (slices := self.slices) is None:
                raise ClientGone
            self.predicted_s, self.deadline = next(slices)
        except StopIteration as end:
            return end.value
        except RequestError as error:
            return RequestError(error.detail, error.status, error.errors)  # Its traceback would keep megabytes alive.
        except Exception as error:
            return error
        return None

    def settle(self, outcome: Reply | Exception) -> None:
        self.slices = None
        if not self.done.done():
            self.done.set_result(outcome)


class Lane:
    """Only `give_way` may be called off the event loop."""

    def __init__(self, name: str, threads: int, queue: int, depth: Gauge, plans: "Lane | None" = None) -> None:
        """`plans` is the lane whose deadlines come before this one's work."""
        self.capacity = threads + queue
        self._name, self._threads, self._plans = name, threads, plans
        self._held: set[_Task] = set()
        self._finished = 0
        self._depth = depth.labels(name)
        self._schedule = Schedule[_Task]()
        self._changed = threading.Condition(threading.Lock())  # Guards the schedule.
        self._closed = self._resting = self._worked_on_loop = False
        self._deadline_seen = -math.inf
        self._answered = threading.Event()  # Since the event loop last rested.
        self._turns_end: dict[_Task, float] = {}  # For each running task. An arrival ends them all.
        self._resumed = self._may_wait_s = 0.0  # For `_defer`.
        self._workers = [threading.Thread(target=self._serve, name=name, daemon=True) for _ in range(threads)]
        for worker in self._workers:
            worker.start()

    @property
    def full(self) -> bool:
        return len(self._held) >= self.capacity

    def busy(self) -> Busy:
        return Busy(f"the {self._name} queue is full, with {self.capacity} running or waiting; try again shortly")

    def check_room(self, due: float = math.inf) -> None:
        """Only those that are due no later count against a request, so no robot is refused for one that can wait."""
        held = len(self._held)
        if held >= self.capacity and (
            due == math.inf
            or held >= _OVERBOOKING * self.capacity
            or sum(task.due <= due for task in self._held) >= self.capacity
        ):
            if not self._plans:
                self._rest()
            raise self.busy()

    async def run(self, slices: Slices, link: Link, due: float = math.inf, *, small: bool = False) -> Reply:
        """The reply. If the client leaves, the work stops at its next graph call.

        `small` promises that the first slice, which parses the request and predicts its time, is short.
        """
        task, outcome = _Task(slices, due), None
        if due < math.inf:
            self._deadline_seen = task.arrived
        self.check_room(due)
        if small and link.quick and not (self._held or self._worked_on_loop):
            outcome = self._run_on_loop(task)
        if outcome is None:
            outcome = await self._run_on_threads(task, link)
        link.quick = task.spent_s < _QUICK_S
        if isinstance(outcome, RequestError):
            # A new one, because raising what this frame holds would make a cycle, with the body in it.
            raise RequestError(outcome.detail, outcome.status, outcome.errors)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _run_on_loop(self, task: _Task) -> Reply | Exception | None:
        """Its parsing, and one slice if that should be all. Two hand-overs would add a third to the cheapest plans.

        Only once in a turn of the loop. Or requests would wait in the system's buffers, where their deadlines do not
        run, nothing ranks them and nothing limits their number.
        """
        self._worked_on_loop = True
        asyncio.get_running_loop().call_soon(setattr, self, "_worked_on_loop", False)
        outcome = task.advance()
        if outcome is None and time.perf_counter() - task.arrived + task.remaining_s < _QUICK_S:
            outcome = task.advance()
        task.spent_s = time.perf_counter() - task.arrived
        return outcome

    async def _run_on_threads(self, task: _Task, link: Link) -> Reply | Exception:
        task.done = asyncio.get_running_loop().create_future()

        def abandon(_: object) -> None:
            task.settle(ClientGone())

        self._held.add(task)
        self._report(len(self._held) - 1)
        link.gone.add_done_callback(abandon)
        link.working = True
        with self._changed:
            self._schedule.waiting.append(task)
            self._turns_end.clear()
            self._changed.notify()
        try:
            return await task.done
        finally:
            link.working = False
            link.gone.remove_done_callback(abandon)
            task.slices = None
            with self._changed:
                if task in self._schedule.waiting:
                    self._schedule.waiting.remove(task)
            self._held.remove(task)
            self._report(len(self._held) + 1)
            self._finished += 1

    def give_way(self) -> None:
        """From another lane's thread: wait a little for the work that is here now to finish."""
        time.sleep(_POLL_S)  # For the event loop to admit whatever arrived while the caller held the GIL.
        give_up, wanted = time.perf_counter() + _GIVE_WAY_S, self._finished + len(self._held)
        while self._held and self._finished < wanted and time.perf_counter() < give_up:
            time.sleep(_POLL_S)

    def _rest(self) -> None:
        """After a refusal: once this turn of the event loop is over, hold it until a reply is ready, or for 10 ms.

        Further refusals then come in a batch. Each would otherwise take the core and the GIL from a plan in
        mid-run, which costs several times what the refusal does. But a robot's request would wait unread too.
        """

        def wait() -> None:
            if self.full:
                self._answered.wait(_REST_S)
            self._answered.clear()
            self._resting = False

        if not self._resting and time.perf_counter() - self._deadline_seen > _ROBOTS_NEAR_S:
            self._resting = True
            asyncio.get_running_loop().call_soon(wait)

    def drop_work(self) -> None:
        for task in self._held:
            task.settle(Busy("the server is stopping, and its grace period ended before this request did"))

    def close(self) -> None:
        """The interpreter must not exit while a thread is inside a graph."""
        self.drop_work()
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()

    def _serve(self) -> None:
        task: _Task | None = None

        def before_graph() -> None:
            if task and task.slices is None:
                raise ClientGone
            if self._plans:
                self._defer(self._plans)

        interrupt.set(before_graph)
        while task := self._next():
            started = self._resumed = time.perf_counter()
            while (outcome := task.advance()) is None and time.perf_counter() < self._turns_end.get(task, 0):
                pass
            with self._changed:
                self._turns_end.pop(task, None)
                self._schedule.charge(task, started, time.perf_counter())
                if outcome is None and task.slices:
                    self._schedule.waiting.append(task)
            if outcome is not None:
                task.done.get_loop().call_soon_threadsafe(task.settle, outcome)
                self._answered.set()
            task = outcome = None  # An idle thread must not keep a reply alive.

    def _next(self) -> _Task | None:
        with self._changed:
            self._changed.wait_for(lambda: self._schedule.waiting or self._closed)
            if self._closed:
                return None
            task = self._schedule.take(now := time.perf_counter())
            self._turns_end[task] = now + self._schedule.turn_s(task)
            return task

    def _defer(self, plans: "Lane") -> None:
        """Leave the cores to near deadlines, but for `SHARE` of the time. The system would share them evenly."""
        now = time.perf_counter()
        self._may_wait_s = min(self._may_wait_s + (now - self._resumed) * (1 / SHARE - 1), PATIENCE_S)
        give_up = now + self._may_wait_s
        while plans._is_pressed() and time.perf_counter() < give_up:
            time.sleep(_POLL_S)
        self._resumed = time.perf_counter()
        self._may_wait_s = give_up - self._resumed

    def _is_pressed(self) -> bool:
        soon = time.perf_counter() + MARGIN_S
        return sum(task.deadline < soon for task in self._held.copy()) >= self._threads

    def _report(self, held_before: int) -> None:
        if max(len(self._held), held_before) > self._threads:
            self._depth.set(len(self._held) - self._threads)
