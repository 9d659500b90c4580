"""One worker's models, queues and accounts, which the routes and the WebSocket share."""

import asyncio
import logging
import math
import multiprocessing
import re
import secrets
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Generator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from starlette.responses import Response

import rhoplan_zoo
from rhoplan.engine.catalog import Catalog
from rhoplan.engine.diagnose import DiagnoseRequest
from rhoplan.engine.flow import InferReply, InferRequest
from rhoplan.engine.plan_messages import PlanReply, PlanRequest
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.server import logs
from rhoplan.server.connections import Link
from rhoplan.server.lanes import Lane, Outlook
from rhoplan.server.metrics import Metrics
from rhoplan.server.problems import problem
from rhoplan.server.schedule import Pace
from rhoplan.server.settings import Settings
from rhoplan_client import RequestError

_TICK_S = 1.0
_REQUEST_ID = re.compile(rb"[\w.:-]{1,128}")
_QUOTING = (404, 413, 422)  # The refusals whose detail may repeat a part of the body.
_FIELDS = {*PlanRequest.model_fields, *InferRequest.model_fields, *DiagnoseRequest.model_fields}

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Visit:
    """One request or WebSocket message, from its arrival to its line in the log."""

    id: str
    route: str | None  # One of `metrics.ROUTES`, or None for probes, scrapes and pages, which are not counted.
    link: Link
    arrived: float = field(default_factory=time.perf_counter)
    model: str = ""  # Set only once the name has been found in the catalog.
    reply: PlanReply | InferReply | None = None
    detail: str = ""  # Of a refusal.
    at_fault: Collection[str] = ()  # The fields that it names.
    deadline: float = math.inf  # On the clock of `arrived`.
    trial: bool = False  # Its observation is not a real robot's.

    def missed(self, seconds: float) -> bool:
        """Whether a plan that was answered after `seconds` was late, or on time only because its search was cut."""
        cut = isinstance(self.reply, PlanReply) and self.reply.stopped == "deadline"
        return cut or self.arrived + seconds > self.deadline

    def refuse(self, error: Exception) -> Response:
        """Anything but a deliberate refusal is a fault, whose traceback goes to the log and never to the client."""
        if isinstance(error, RequestError):
            self.detail, self.at_fault = error.detail, error.fields
            if error.status == 503:
                return _unavailable(error.detail)
            return problem(error.status, error.detail, errors=error.errors)
        _log.error("failed", exc_info=error, extra={"fields": {"request_id": self.id}})
        return problem(500, f"the server failed; its log has the cause, under the request id {self.id}")


@lru_cache(maxsize=16)
def _unavailable(detail: str) -> Response:
    """Under overload there are several for every plan."""
    return problem(503, detail)


class Lanes(NamedTuple):
    plan: Lane
    infer: Lane
    diagnose: Lane
    metrics: Lane


def request_id(offered: bytes | None) -> str:
    """The caller's own, if it is safe to repeat in a header and a log."""
    return offered.decode() if offered and _REQUEST_ID.fullmatch(offered) else secrets.token_hex(8)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        parents = [rhoplan_zoo.BUNDLES] * settings.zoo + ([settings.models] if settings.models else [])
        self.catalog = Catalog.of_folders(parents, RuntimeOptions(settings.provider), settings.limits)
        self.catalog.default = settings.default_model
        self.metrics = Metrics(self.catalog)
        for engine in self.catalog.engines.values():
            self.metrics.declare(engine)
        queue, depth = settings.max_queue, self.metrics.queue_depth
        plans = Lane("plan", settings.plan_threads, queue, depth)
        # More threads for the other queues would mostly fight each other, and the plans, for the GIL.
        self.lanes = Lanes(plans, *(Lane(name, 1, queue, depth, plans) for name in Lanes._fields[1:]))
        self.websockets = 0
        self._paces: defaultdict[object, Pace] = defaultdict(Pace)

    def plan(self, model: str | None, asked: PlanRequest, visit: Visit) -> Generator[Outlook, None, PlanReply]:
        """Work for the plan lane."""
        engine = self.catalog.world_model(model)
        visit.model = engine.name
        job = engine.start(asked, visit.arrived)
        nominal_s, pace = job.predicted_s, self._paces[engine.name, asked.preset, asked.depth]
        outlook, visit.deadline, reply = Outlook(pace.factor * nominal_s, job.deadline), job.deadline, None
        while reply is None:
            yield outlook
            reply = job.advance()
        if reply.stopped == "done" and nominal_s > 0:
            pace.learn(nominal_s, reply.timing.compute_ms / 1000)
        visit.reply = reply
        return reply

    def drop_work(self) -> None:
        for lane in self.lanes:
            lane.drop_work()

    async def keep_house(self) -> None:
        """Until cancelled: pick up changed bundles, report on the process, and never outlive the supervisor."""
        supervisor = multiprocessing.parent_process()
        while not supervisor or supervisor.is_alive():
            self.metrics.sample_process()
            await asyncio.sleep(_TICK_S)
            if self.settings.models:
                for engine in await asyncio.to_thread(self.catalog.refresh):
                    self.metrics.declare(engine)
                    _log.info("loaded", extra={"fields": {"model": engine.name, "version": engine.version}})
        signal.raise_signal(signal.SIGTERM)

    def finish(self, visit: Visit, status: int, method: str, path: str) -> None:
        """Count and log a request whose reply has just been handed over."""
        seconds = time.perf_counter() - visit.arrived
        if self.settings.workers > 1:  # The client could otherwise scrape another worker before this one has counted.
            self._account(visit, status, seconds, method, path)
        else:  # The reply is written first, as the loop turns.
            asyncio.get_running_loop().call_soon(self._account, visit, status, seconds, method, path)

    def _account(self, visit: Visit, status: int, seconds: float, method: str, path: str) -> None:
        self._count(visit, status, seconds)
        # A line for each 503 would take the core from the plans just when they are short of it.
        level = logging.INFO if visit.route and status != 503 else logging.DEBUG
        if _log.isEnabledFor(level):
            self._log(level, visit, status, seconds, {"method": method, "path": path[:200]})

    def _count(self, visit: Visit, status: int, seconds: float) -> None:
        if visit.route:
            self.metrics.count_request(visit.model, visit.route, status, seconds)
            if visit.reply and status == 200:
                self.metrics.count_compute(visit.reply)
                if isinstance(visit.reply, PlanReply) and not visit.trial:
                    self.metrics.count_doubts(visit.reply, visit.missed(seconds))

    def _log(self, level: int, visit: Visit, status: int, seconds: float, fields: dict[str, Any]) -> None:
        fields |= {"request_id": visit.id, "status": status, "ms": round(1000 * seconds, 2)}
        if visit.model:
            fields["model"] = visit.model
        if status in _QUOTING:
            # Known names only, since an unknown field's is the body's own text. A detail starts with its field.
            if named := _FIELDS.intersection([*visit.at_fault, *re.findall(r"^\w+", visit.detail)]):
                fields["fields"] = sorted(named)
        elif visit.detail:
            fields["detail"] = visit.detail[:300]
        if reply := visit.reply:
            fields |= {"version": reply.version, "queue_ms": round(reply.timing.queue_ms, 2)}
            if isinstance(reply, PlanReply):
                fields |= _of_plan(reply, visit.missed(seconds))
            if reply.compute.field_evaluations:
                fields["field_evaluations"] = reply.compute.field_evaluations
        logs.request(level, fields)


def _of_plan(reply: PlanReply, missed: bool) -> dict[str, Any]:
    """What is wrong with a plan is logged only when something is."""
    always: dict[str, Any] = {
        "preset": reply.settings.preset,
        "stopped": reply.stopped,
        "source": reply.source,
        "seed": reply.seed,
    }
    broken = [name for name, margin in (reply.margins or {}).items() if margin is None or margin < 0]
    # A line of over 4 KB could mix with another worker's.
    wrong: dict[str, Any] = {"missed": missed, "infeasible": broken[:8], "unfamiliar": reply.unfamiliar[:8]}
    wrong["warnings"] = {code: names[:4] for code, names in reply.warnings.items()}
    always["blocks"] = reply.compute.blocks
    if reply.surprise is not None:
        always["surprise"] = round(reply.surprise, 2)
    return always | {name: value for name, value in wrong.items() if value}
