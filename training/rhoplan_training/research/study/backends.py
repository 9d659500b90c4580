"""Where runs go: processes on this machine, or tasks on a Ray cluster. Either way, each has a process to itself."""

import logging
import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.research.study.config import Run
from rhoplan_training.research.study.execute import execute
from rhoplan_training.research.study.records import Result
from rhoplan_training.support.workers import leave_with_parent

T = TypeVar("T")


class Outcome(NamedTuple):
    run: Run
    result: Result | str  # Or why it failed.
    node: str | None = None

    @staticmethod
    def of(run: Run, future: Future[Any]) -> "Outcome":
        return Outcome(run, str(future.exception()) if future.exception() else future.result())


def isolated(work: Callable[..., T], *arguments: Any) -> T:
    """In a new process, forked from one that has done the slow imports and nothing else."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([execute.__module__, "torch._dynamo"])  # Every optimiser imports the latter.
    with ProcessPoolExecutor(1, context, leave_with_parent) as pool:
        try:
            return pool.submit(work, *arguments).result()
        except BrokenProcessPool:
            raise RhoplanError("its process died, perhaps for want of memory") from None


def run_locally(runs: Sequence[Run], folder: Path, workers: int) -> Iterator[Outcome]:
    threads = ThreadPoolExecutor(workers)
    try:
        futures = {threads.submit(isolated, execute, run, folder): run for run in runs}
        for future in as_completed(futures):
            yield Outcome.of(futures[future], future)
    finally:
        threads.shutdown(cancel_futures=True)


def run_on_ray(runs: Sequence[Run], folder: Path, address: str, runs_per_gpu: int) -> Iterator[Outcome]:
    """`folder` is made on each node that needs it. Results come back through Ray."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ModuleNotFoundError as error:
        raise RhoplanError("--ray needs the `cluster` extra: pip install '.[cluster]'") from error
    if not address.strip() or address == "local":  # Ray would start a cluster of its own, on every interface.
        raise RhoplanError("--ray takes the HOST:PORT of a running cluster; leave it out to run on this machine")

    def task(run: Run) -> tuple[Result, str]:
        return execute(run, folder), ray.util.get_node_ip_address()

    try:
        ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError) as error:
        raise RhoplanError(f"cannot join the Ray cluster at {quote(address)}: {error}") from error
    try:
        gpus = 1 / runs_per_gpu if ray.cluster_resources().get("GPU") else 0
        remote = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=1)(task)
        waiting = {remote.remote(run): run for run in runs}
        while waiting:
            (ready,), _ = ray.wait(list(waiting))
            run = waiting.pop(ready)
            try:
                yield Outcome(run, *ray.get(ready))
            except ray.exceptions.RayError as error:
                yield Outcome(run, str(getattr(error, "cause", error)))
    finally:
        ray.shutdown()
