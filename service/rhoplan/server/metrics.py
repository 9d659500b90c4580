"""What `/metrics` reports. Label values come from loaded models and fixed lists, never from a request."""

import os
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import get_args

import prometheus_client as prometheus
from prometheus_client import multiprocess
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from rhoplan.engine.catalog import Catalog, Engine
from rhoplan.engine.flow import InferReply
from rhoplan.engine.plan_messages import PlanReply, WarningCode
from rhoplan.engine.world_model import WorldModelEngine

ROUTES = ("/plan", "/infer", "/diagnose", "/models", "/models/{name}", "websocket", "other")
MEDIA_TYPE = prometheus.CONTENT_TYPE_PLAIN_0_0_4

_REFUSALS = (401, 403, 404, 413, 422, 499, 500, 503)
_WATCHED = (200, 500, 503)  # By the alerts.
# Steps of about 1.5, from 0.1 ms to 10 s: quantiles of a 2 ms plan and of a 200 ms one are equally sharp.
_SECONDS = [*(round(step * 10.0**power, 6) for power in range(-4, 1) for step in (1, 1.5, 2, 3, 5, 7)), 10]
_RATIOS = [0.25, 0.5, 0.7, 0.85, 1, 1.15, 1.3, 1.5, 1.75, 2, 2.5, 3, 4, 6, 10, 30, 100]
_COUNTS = [0, *(2**power for power in range(4, 24))]


class Metrics:
    """With several workers, each writes to its own file, and whichever is scraped adds them all up.

    Only `render` may be called off the event loop.
    """

    def __init__(self, catalog: Catalog) -> None:
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = prometheus.CollectorRegistry()
        self._registry.register(_Models(catalog))
        own: prometheus.CollectorRegistry | None = self._registry
        self._shared_folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if self._shared_folder:
            multiprocess.MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
            own = None

        def counter(name: str, text: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"rhoplan_{name}", text, ["model", *labels], registry=own)

        def histogram(name: str, text: str, buckets: list[float], label: str = "model") -> prometheus.Histogram:
            return prometheus.Histogram(f"rhoplan_{name}", text, [label], buckets=buckets, registry=own)

        def gauge(name: str, text: str, *labels: str) -> prometheus.Gauge:
            return prometheus.Gauge(name, text, labels, registry=own, multiprocess_mode="livesum")

        self._requests = counter("requests", "Requests and WebSocket messages.", "route", "status")
        self._blocks = counter("blocks", "Predictor blocks run.", "preset", "stopped")
        self._baseline = counter("baseline_blocks", "Blocks that `full` would have run.", "preset", "stopped")
        self._exits = counter("exits", "Predictor calls, by the depth at which they ended.", "depth")
        self._forces = counter("field_evaluations", "Forces of flow networks, and derivatives of world models.")
        self._misses = counter("deadline_misses", "Plans that were late, or whose search was cut short.")
        self._infeasible = counter("infeasible", "Plans that are predicted to break a constraint.")
        self._unfamiliar = counter("unfamiliar", "Plans from an observation well outside the training data.")
        self._warnings = counter("warnings", "Plans that came with each warning.", "code")
        self._surprise = histogram("surprise", "The model's error on the last step, over its usual one.", _RATIOS)
        self._request_blocks = histogram("request_blocks", "Blocks of one plan.", _COUNTS)
        self._request_forces = histogram("request_field_evaluations", "Field evaluations of one request.", _COUNTS)
        self._queue_s = histogram("queue_seconds", "From arrival to the start of compute.", _SECONDS)
        self._compute_s = histogram("compute_seconds", "Wall time of one plan or inference.", _SECONDS)
        self._request_s = histogram("request_seconds", "From arrival to a 200 reply.", _SECONDS, "route")
        self.queue_depth = gauge("rhoplan_queue_depth", "Requests waiting for a thread.", "queue")
        # The library's process metrics would describe only the worker that happened to be scraped.
        self._memory = gauge("process_resident_memory_bytes", "Resident memory of all workers.")
        self._cpu_s = prometheus.Counter("rhoplan_cpu_seconds", "CPU time of all workers.", registry=own)
        self._process, self._cpu_counted = prometheus.ProcessCollector(registry=None), 0.0
        # `labels` checks its arguments under a lock, for ten times as long as the counting takes.
        self._series = cache(lambda metric, *labels: metric.labels(*labels))
        for route in ("/plan", "/infer", "websocket"):
            self._request_s.labels(route)
        for route in ROUTES:
            for status in _REFUSALS:
                self._requests.labels("", route, status)

    def declare(self, engine: Engine) -> None:
        """Start a model's series at zero: `rate` misses whatever a series counted before its first scrape."""
        name = engine.name
        self._queue_s.labels(name)
        self._compute_s.labels(name)
        if isinstance(engine, WorldModelEngine):
            info = engine.info()
            routes = ["/plan", "websocket", "/diagnose"]
            for metric in (self._request_blocks, self._misses, self._infeasible, self._unfamiliar, self._surprise):
                metric.labels(name)
            for code in get_args(WarningCode):
                self._warnings.labels(name, code)
            for depth in info.depths:
                self._exits.labels(name, depth)
            for preset in info.presets:
                self._blocks.labels(name, preset, "done")
                self._baseline.labels(name, preset, "done")
        else:
            routes = ["/infer"]
        if not isinstance(engine, WorldModelEngine) or engine.bundle.manifest.imported:
            self._request_forces.labels(name)
            self._forces.labels(name)
        for route in (*routes, "/models/{name}"):
            for status in _WATCHED:
                self._requests.labels(name, route, status)

    def count_request(self, model: str, route: str, status: int, seconds: float) -> None:
        self._series(self._requests, model, route, status).inc()
        if status == 200:  # Refusals are quick, and would make an overloaded server look fast.
            self._series(self._request_s, route).observe(seconds)
            if self._shared_folder:  # A scrape samples only the worker that answers it.
                self._count_cpu()

    def count_compute(self, reply: PlanReply | InferReply) -> None:
        model, compute = reply.model, reply.compute
        self._series(self._queue_s, model).observe(reply.timing.queue_ms / 1000)
        self._series(self._compute_s, model).observe(reply.timing.compute_ms / 1000)
        if isinstance(reply, PlanReply):
            self._series(self._blocks, model, reply.settings.preset, reply.stopped).inc(compute.blocks)
            self._series(self._baseline, model, reply.settings.preset, reply.stopped).inc(compute.baseline_blocks)
            self._series(self._request_blocks, model).observe(compute.blocks)
            for depth, calls in compute.exits.items():
                self._series(self._exits, model, depth).inc(calls)
        if compute.field_evaluations or isinstance(reply, InferReply):
            self._series(self._forces, model).inc(compute.field_evaluations)
            self._series(self._request_forces, model).observe(compute.field_evaluations)

    def count_doubts(self, reply: PlanReply, missed: bool) -> None:
        """The reasons not to trust a robot's plan."""
        if missed:
            self._series(self._misses, reply.model).inc()
        if reply.feasible is False:
            self._series(self._infeasible, reply.model).inc()
        if reply.unfamiliar:
            self._series(self._unfamiliar, reply.model).inc()
        for code in reply.warnings:
            self._series(self._warnings, reply.model, code).inc()
        if reply.surprise is not None:
            self._series(self._surprise, reply.model).observe(reply.surprise)

    def sample_process(self) -> None:
        """Memory is read from /proc, so it is 0 on anything but Linux."""
        readings = {family.name: family.samples[0].value for family in self._process.collect()}
        self._memory.set(readings.get("process_resident_memory_bytes", 0))
        self._count_cpu()

    def _count_cpu(self) -> None:
        now = time.process_time()
        self._cpu_s.inc(now - self._cpu_counted)
        self._cpu_counted = now

    def render(self) -> bytes:
        if self._shared_folder:
            _forget_dead_workers(Path(self._shared_folder))
        return prometheus.generate_latest(self._registry)


class _Models(Collector):
    """Read from the catalog at each scrape, so that a replaced or removed bundle leaves no series behind."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def collect(self) -> Iterator[GaugeMetricFamily]:
        rho = GaugeMetricFamily("rhoplan_rho", "The shallow penalty at horizon 10.", labels=["model"])
        served = GaugeMetricFamily(
            "rhoplan_model_info", "1 for each model served.", labels=["model", "kind", "version"]
        )
        for engine in self._catalog.engines.values():
            info = engine.info()
            served.add_metric([info.name, info.kind, info.version], 1)
            if info.kind == "world_model" and info.rho is not None:
                rho.add_metric([info.name], info.rho)
        yield rho
        yield served
        yield GaugeMetricFamily("rhoplan_refused_bundles", "Bundles that do not load.", len(self._catalog.refused))


def _forget_dead_workers(folder: Path) -> None:
    """A worker that has ended leaves its counters in the totals. Its gauges must go."""
    for file in folder.glob("gauge_livesum_*.db"):
        pid = int(file.stem.rpartition("_")[2])
        try:
            os.kill(pid, 0)  # Signal 0 only asks whether the process exists.
        except ProcessLookupError:
            file.unlink(missing_ok=True)
