"""The drone's figure of eight: our whole `act`, against controllers in JAX, CasADi and pytorch-mppi.

    python -m benchmarks.bench_peer                             # With the settings in peers/settings.json.
    python -m benchmarks.bench_peer --tune jax casadi mppi      # Searches for those, on development seeds.

Needs the `train` and `bench` extras. All fly each seed in turn. JAX and CasADi take one Gauss-Newton step a decision on
our network, at its deepest exit and at `auto`'s depth, with a line search as ours has, and without.
"""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from importlib import import_module
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import rhoplan
from benchmarks import harness
from benchmarks.peers.course import Controller, Outcome, ours, trial
from benchmarks.peers.problem import ACTIONS, Problem
from benchmarks.timing import error_ratio, time_ratio
from rhoplan.bundle.calibration import Planner
from rhoplan.engine.presets import PRESETS, overridden
from rhoplan.planning.budget import candidates_for
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.support.markdown import table

SETTINGS = Path(__file__).parent / "peers"
NEWTON = {"jax": "JAX", "casadi": "CasADi"}
STEPS = {"line search": True, "whole step": False}
ALIKE = 1.03  # Errors within this ratio count as equal, and a time must gain as much to count as quicker.


def library(name: str) -> Any:
    """Imported late, since each sizes its pool of threads and picks its kernels as it loads."""
    return import_module(f"benchmarks.peers.with_{name}")


def problems(bundle: Any, auto: Planner) -> dict[str, Problem]:
    horizon, deepest = bundle.manifest.search.horizon, bundle.manifest.depths[-1]
    knots = max(count for count in range(1, horizon + 1) if candidates_for(count * ACTIONS) <= auto.candidates)
    if not (auto.deep_steps or isinstance(auto.depth, int)):
        raise SystemExit(f"the peers have no depth {auto.depth!r}: give --auto a plain or a tapered one")
    own = [deepest] * (auto.deep_steps or 0) + [auto.tapered_depth or auto.depth] * horizon
    depths = {"deepest exit": [deepest] * horizon, "`auto`'s depth": own[:horizon]}
    return {name: Problem(bundle, each, knots) for name, each in depths.items()}


def descend(build: Callable[..., Controller], options: Mapping[str, list[Any]]) -> dict[str, Any]:
    """Tries each option in turn, and keeps what is clearly more accurate or, at a like error, quicker."""

    @cache
    def built(*values: Any) -> Controller:
        return build(**dict(zip(options, values, strict=True)))

    best = {name: values[0] for name, values in options.items()}
    for name, value in ((name, value) for name, values in options.items() for value in values[1:]):
        pair = best, best | {name: value}
        flights = [[trial(built(*each.values()), harness.DEVELOPMENT + n, min) for each in pair] for n in range(3)]
        errors, ms = np.mean(flights, axis=0)[:, 0], np.min(flights, axis=0)[:, 1]
        print(f"{name} {best[name]}, {value}: {errors.round(3)} cm, {ms.round(3)} ms", flush=True)
        # Damping costs no time, so a difference there is noise.
        quicker = name != "damping" and ALIKE * ms[1] < ms[0]
        best = pair[bool(ALIKE * errors[1] < errors[0] or (errors[1] < ALIKE * errors[0] and quicker))]
    return best


def tune(name: str, problem: Problem, tries: int) -> dict[str, Any]:
    peer = library(name)
    if name in NEWTON:
        return {title: descend(partial(peer.controller, problem, each), peer.OPTIONS) for title, each in STEPS.items()}
    tried = peer.search(peer.fit(), tries)
    chosen = {"most accurate": peer.most_accurate(tried), "quickest within 1 cm": peer.quickest(tried)}
    return {title: each._asdict() for title, each in chosen.items()}


def peers(posed: Mapping[str, Problem], settings: Mapping[str, Any]) -> Iterator[tuple[str, Controller]]:
    for (name, title), (depth, problem), (step, searches) in product(NEWTON.items(), posed.items(), STEPS.items()):
        yield f"{title}, {depth}, {step}", library(name).controller(problem, searches, **settings[name][step])
    mppi = library("mppi")
    learned = mppi.fit()
    for title, chosen in settings["mppi"].items():
        yield f"pytorch-mppi, {title}", partial(mppi.pilot, learned, mppi.Settings(**chosen))


def measure(contenders: Mapping[str, Controller], seeds: int) -> dict[str, dict[str, list[float]]]:
    flights = np.array([[trial(each, seed) for each in contenders.values()] for seed in range(seeds)])
    by_contender = zip(contenders, flights.transpose(1, 2, 0).tolist(), strict=True)
    return {name: dict(zip(Outcome._fields, figures, strict=True)) for name, figures in by_contender}


def summary(contenders: Mapping[str, Any]) -> str:
    auto, rows = next(iter(contenders.values())), []
    for name, own in contenders.items():
        figures = f"{np.mean(own['rms_cm']):.3f}", f"{np.median(own['ms']):.2f}", f"{np.mean(own['jitter']):.1%}"
        ratios = str(error_ratio(auto["rms_cm"], own["rms_cm"])), f"{time_ratio(own['ms'], auto['ms']):.2f}"
        rows.append([name, *figures, *(("1", "1") if own is auto else ratios)])
    header = ["Controller", "Error, cm", "ms", "Jitter", "`auto`'s error over its", "Its time over `auto`'s"]
    return table(header, rows, words=1)


def main() -> None:
    parser = harness.command(__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--auto", type=json.loads, default={}, help="Overrides of `auto`'s planner, as JSON.")
    parser.add_argument("--tune", nargs="+", choices=[*NEWTON, "mppi"], default=[])
    parser.add_argument("--tries", type=int, default=180, help="Of pytorch-mppi's settings.")
    options = parser.parse_args()
    harness.one_core()
    for name in harness.KERNEL_PINS:  # For CasADi's BLAS.
        os.environ.pop(name, None)
    bundle = read_world_model("drone")
    auto = overridden(PRESETS["auto"].planner(bundle.manifest, True), options.auto, bundle.manifest)
    posed = problems(bundle, auto)
    for name in options.tune:
        harness.store(SETTINGS, "settings", {name: tune(name, posed["deepest exit"], options.tries)}, beside=True)
    if options.tune:
        return
    model, settings = rhoplan.load("drone"), harness.stored(SETTINGS, "settings")
    deep = {**options.auto, "depth": bundle.manifest.depths[-1], "deep_steps": None, "tapered_depth": None}
    own = {f"`auto`: {auto.label}": ours(model, **options.auto), "Ours, deepest exit": ours(model, **deep)}
    contenders = measure(own | dict(peers(posed, settings)), options.seeds)
    libraries = {name: version(name) for name in (*NEWTON, "pytorch-mppi")}
    about = {"processor": harness.processor(), "version": bundle.version, "libraries": libraries, "settings": settings}
    harness.store(options.results, "peer", {**about, "contenders": contenders})
    harness.publish(options.results, "peer", summary(contenders))


if __name__ == "__main__":
    main()
