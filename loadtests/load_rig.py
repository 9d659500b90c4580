"""What the scripts here share: a server on one core, its clients on the others, and one results file."""

import io
import json
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from benchmarks import harness
from prometheus_client.parser import text_string_to_metric_families

from rhoplan.bundle.episodes import load_episodes
from rhoplan.bundle.store import read_bundle
from rhoplan.bundle.world_model import HELDOUT_FILE
from rhoplan.engine.catalog import locate
from rhoplan.server.child import ChildServer, child_server


@contextmanager
def one_core_server(
    bundle: Path | None, args: Sequence[str] = (), env: Mapping[str, str] | None = None
) -> Iterator[ChildServer]:
    """The zoo and `bundle`. Where the system allows it, the server gets one core and this process the others."""
    cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()

    def move_to(some: set[int]) -> None:
        if len(cores) > 1:
            os.sched_setaffinity(0, some)

    with tempfile.TemporaryDirectory() as models:
        if bundle:
            Path(models, bundle.name).symlink_to(bundle.absolute())
        own = {max(cores, default=0)}
        try:
            move_to(own)  # The server inherits it.
            with child_server(Path(models), ["--workers", "1", "--threads", "1", *args], env) as server:
                move_to(cores - own)
                yield server
        finally:
            move_to(cores)


def totals(metrics: str, model: str | None = None) -> Counter[str]:
    """Each metric's sum over its series, or over those that are of no other model than `model`."""
    found = Counter[str]()
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            if model is None or sample.labels.get("model", model) == model:
                found[sample.name] += sample.value
    return found


class Reply(NamedTuple):
    status: int
    body: bytes
    ms: float


class Wire:
    """One kept-alive `http.client` connection."""

    def __init__(self, server: ChildServer) -> None:
        self._connection = HTTPConnection(server.url.removeprefix("http://"), timeout=120)

    def __call__(self, path: str, body: bytes | None = None) -> Reply:
        started = time.perf_counter()
        self._connection.request("GET" if body is None else "POST", path, body)
        response = self._connection.getresponse()
        return Reply(response.status, response.read(), 1000 * (time.perf_counter() - started))

    def metric(self, name: str) -> float:
        return totals(self("/metrics").body.decode())[name]

    def memory_mb(self) -> float:
        return self.metric("process_resident_memory_bytes") / 1e6


class Rig:
    def __init__(self, model: str, scale: float) -> None:
        self.folder, self._scale = locate(model), scale
        self.bundle = read_bundle(self.folder)
        self.episodes = load_episodes(io.BytesIO(self.bundle.files[HELDOUT_FILE]))
        self.observations = np.concatenate([episode.observations for episode in self.episodes])

    def scaled(self, count: int) -> int:
        return max(1, round(count * self._scale))

    def plan(self, index: int, **fields: Any) -> bytes:
        """A request for one of the bundle's held-out observations."""
        observation = self.observations[37 * index % len(self.observations)].tolist()
        return json.dumps({"model": self.bundle.name, "observation": observation, "seed": index, **fields}).encode()

    def server(self, args: Sequence[str] = (), **env: str) -> AbstractContextManager[ChildServer]:
        return one_core_server(self.folder, args, {"RHOPLAN_API_KEY": "", **env})


def main(description: str | None, parts: Sequence[Callable[[Rig], Any]]) -> None:
    by_name = {part.__name__: part for part in parts}
    parser = harness.command(description)
    parser.add_argument("--only", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--model", default="walker-walk", help="A zoo name, or a bundle's folder.")
    parser.add_argument("--scale", type=float, default=1.0, help="Of every count and duration, for a quick look.")
    options = parser.parse_args()
    rig = Rig(options.model, options.scale)
    for name in options.only:
        result = {"model": rig.bundle.name, "version": rig.bundle.version, **by_name[name](rig)}
        kept = harness.store(options.results, "server", {name: result}, beside=True)
        print(json.dumps({name: kept[name]}, indent=1), flush=True)
