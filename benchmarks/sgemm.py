"""The core's rate of float32 arithmetic, as numpy's BLAS reaches it on square matrices."""

import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from benchmarks.harness import KERNEL_PINS
from benchmarks.workers import worker

_SIDES = 256, 512, 1024


def rate() -> dict[str, Any]:
    """At the size that suits it best."""
    rates = []
    for side in _SIDES:
        left, right, out = np.random.default_rng(0).standard_normal((3, side, side), dtype=np.float32)
        np.matmul(left, right, out=out)
        repeats, started = (max(_SIDES) // side) ** 3, time.perf_counter()
        for _ in range(repeats):
            np.matmul(left, right, out=out)
        rates.append(2 * repeats * side**3 / (time.perf_counter() - started) / 1e9)
    (blas,) = (each for each in threadpool_info() if each["user_api"] == "blas")
    return {"gflops": max(rates), "kernel": f"{blas['internal_api']} {blas['version']}, {blas.get('architecture')}"}


def sgemm() -> AbstractContextManager[Callable[[], dict[str, Any]]]:
    """`rate`, in a process that may take the core's best kernel."""
    return worker(__name__, "rate", {name: value for name, value in os.environ.items() if name not in KERNEL_PINS})
