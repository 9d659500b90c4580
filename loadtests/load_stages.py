"""One stage of load: Locust's users send a scenario for a fixed time, between two readings of `/metrics`."""

import logging
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import httpx
import numpy as np
from gevent.event import AsyncResult
from locust import FastHttpUser, task
from locust.env import Environment
from locust.exception import StopUser

from loadtests.load_rig import totals
from loadtests.load_scenarios import Scenario
from rhoplan.errors import RhoplanError

_TIMEOUT_S = 10.0
_BACK_OFF_S = 0.05  # After a 503 or no reply, so that a client without a period does not spin.

# The histogram of each route's work: blocks, or forces.
_WORK = {"/plan": "rhoplan_request_blocks", "/infer": "rhoplan_request_field_evaluations"}
_CPU = "rhoplan_cpu_seconds_total"

logging.getLogger("locust").setLevel(logging.ERROR)  # It warns of starting over 100 users at once.


@dataclass
class Stage:
    """What the clients saw, and how far the server's counters moved meanwhile."""

    seconds: float = 0.0
    latencies_s: list[float] = field(default_factory=list)  # Of the 200s.
    exchanges: list[tuple[bytes, bytes]] = field(default_factory=list)  # Their bodies and replies, if asked for.
    failures: Counter[str] = field(default_factory=Counter)  # By status; "0" is no reply at all.
    counted: float = 0.0
    work: float = 0.0
    cpu_s: float = 0.0


class Target:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}

    def run(
        self,
        scenario: Scenario,
        users: int,
        seconds: float,
        period_s: float | None = None,
        *,
        in_step: bool = False,
        keep_replies: bool = False,
    ) -> Stage:
        """With `period_s` each user is a robot, which asks once a period. Without, it asks again at once."""
        stage, started = Stage(), AsyncResult()
        headers = {**self._headers, "Content-Type": "application/json"}
        rng = random.Random(0)

        class Caller(FastHttpUser):
            host = self._url
            insecure = False  # Locust's default skips certificate checks, and these requests carry the key.
            network_timeout = connection_timeout = _TIMEOUT_S

            @task
            def call(self) -> None:
                start = started.get()
                due = start + (0 if in_step else rng.random() * (period_s or 0))
                while max(due, time.perf_counter()) < start + seconds:
                    if period_s:
                        time.sleep(max(0.0, due - time.perf_counter()))
                    body = rng.choice(scenario.bodies)
                    reply = self.client.post(scenario.route, data=body, headers=headers)
                    # From when it was due, not when it was sent: a robot that has fallen behind must show it.
                    if reply.status_code == 200:
                        stage.latencies_s.append(time.perf_counter() - due)
                        if keep_replies:
                            stage.exchanges.append((body, reply.content))
                    else:
                        stage.failures[str(reply.status_code)] += 1
                        time.sleep(_BACK_OFF_S if reply.status_code in (0, 503) and not period_s else 0)
                    due = due + period_s if period_s else time.perf_counter()
                raise StopUser

        runner = Environment(user_classes=[Caller]).create_local_runner()
        try:
            runner.start(users, spawn_rate=users)
            runner.spawning_greenlet.join()
            before = self._counters(scenario)
            started.set(time.perf_counter())
            runner.user_greenlets.join()
            stage.seconds = max(seconds, time.perf_counter() - started.get())
        finally:
            runner.quit()
        if runner.exceptions:
            raise RhoplanError(f"a Locust user failed: {next(iter(runner.exceptions.values()))['msg']}")
        moved = self._counters(scenario) - before
        work = _WORK[scenario.route]
        stage.counted, stage.work, stage.cpu_s = moved[f"{work}_count"], moved[f"{work}_sum"], moved[_CPU]
        return stage

    def _counters(self, scenario: Scenario) -> Counter[str]:
        try:
            text = httpx.get(f"{self._url}/metrics", headers=self._headers, timeout=_TIMEOUT_S).raise_for_status().text
        except httpx.HTTPError as error:
            raise RhoplanError(f"cannot read {self._url}/metrics: {error}") from error
        return totals(text, scenario.model)


def summarise(stages: Sequence[Stage]) -> dict[str, Any]:
    """Several stages of one scenario and one load, pooled."""
    latencies_ms = 1000 * np.concatenate([stage.latencies_s for stage in stages])
    replies = len(latencies_ms)
    p50, p99 = np.percentile(latencies_ms, [50, 99]).tolist() if replies else (None, None)
    # Other traffic, or another replica behind the same address, would make the server's figures someone else's.
    ours = replies > 0 and all(stage.counted == len(stage.latencies_s) for stage in stages)
    return {
        "replies": replies,
        "failures": dict(sum((stage.failures for stage in stages), Counter())),
        "per_s": replies / math.fsum(stage.seconds for stage in stages),
        "per_s_by_round": [len(stage.latencies_s) / stage.seconds for stage in stages],
        "p50_ms": p50,
        "p99_ms": p99,
        "work": sum(stage.work for stage in stages) / replies if ours else None,
        "cpu_s": (sum(stage.cpu_s for stage in stages) / replies or None) if ours else None,  # Only Linux has it.
    }


def _held(levels: Sequence[Mapping[str, Any]], p99_ms: float) -> Iterator[Mapping[str, Any]]:
    """Of rising loads, those before the first that failed or was late. One that passes after that was lucky."""
    return takewhile(lambda level: level["replies"] and not level["failures"] and level["p99_ms"] <= p99_ms, levels)


def robots_held(fleets: Sequence[Mapping[str, Any]], p99_ms: float) -> int:
    return max((fleet["robots"] for fleet in _held(fleets, p99_ms)), default=0)


def best_rate(row: Mapping[str, Any], p99_ms: float) -> float:
    """The most plans a second that a preset held. Saturation is the heaviest load."""
    return max((level["per_s"] for level in _held([*row.get("fleets", []), row["saturated"]], p99_ms)), default=0.0)
