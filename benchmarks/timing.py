"""A controller's whole `act` by the wall clock, and ratios between contenders that ran on the same seeds."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike


def timed(call: Callable[..., Any], ms: list[float]) -> Callable[..., Any]:
    """`call`, which now adds each of its times to `ms`."""

    def timing(*arguments: Any, **fields: Any) -> Any:
        started = time.perf_counter()
        result = call(*arguments, **fields)
        ms.append(1000 * (time.perf_counter() - started))
        return result

    return timing


class Timed:
    """Stands in for a `Client`, or for what `rhoplan.load` gives. Its controllers add `fields` to every request."""

    def __init__(self, planner: Any, **fields: Any) -> None:
        self._planner, self._fields = planner, fields
        self.ms: list[float] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._planner, name)

    def controller(self, *model: str, **options: Any) -> Any:
        self.latest = self._planner.controller(*model, **options, **self._fields)
        self.latest.act = timed(self.latest.act, self.ms)
        return self.latest


class Ratio(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def error_ratio(errors: ArrayLike, baseline: ArrayLike) -> Ratio:
    """Of the means, with a 95% interval from resampling the seeds in pairs."""
    errors, baseline = np.asarray(errors), np.asarray(baseline)
    drawn = np.random.default_rng(0).integers(len(errors), size=(10_000, len(errors)))
    low, high = np.quantile(errors[drawn].mean(axis=1) / baseline[drawn].mean(axis=1), [0.025, 0.975])
    return Ratio(errors.mean() / baseline.mean(), low, high)


def time_ratio(ms: ArrayLike, baseline: ArrayLike) -> float:
    """The median over turns, so that a drift in the machine's speed cancels."""
    return float(np.median(np.divide(ms, baseline)))
