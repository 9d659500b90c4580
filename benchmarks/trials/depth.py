"""What depth saves: `auto` beside the same search at the deepest exit, in turns. Run it on a quiet machine."""

from collections.abc import Callable

from benchmarks.bench_auto import in_turns, planners
from benchmarks.timing import Timed
from benchmarks.trials import arm, processes, quadrotor
from benchmarks.trials.bench import Bench, Figures, Tally, rms
from rhoplan.engine.local import Local

_SEEDS, _MOST_STEPS = 30, 300
_HALF_A_LAP = quadrotor.Flight(4, circles=True)


def depth(bench: Bench) -> Figures:
    """On plants that are served a network, and whose `auto` is not at its deepest exit."""
    found = {
        "quadrotor": _paired(
            bench,
            quadrotor.model_of(bench)[0],
            lambda timed, seed: quadrotor.fly(bench, timed, _HALF_A_LAP, seed, Tally(), {})["error"],
        ),
        "arm": _paired(bench, arm.model_of(bench)[0], lambda timed, seed: arm.reach(timed, seed, Tally(), {})["error"]),
    }
    return {"plants": found | {plant: _process(bench, plant) for plant in ("cstr", "four_tank")}}


def _process(bench: Bench, plant: str) -> list[Figures]:
    model, _, about = processes.model_of(bench, plant, plant, {}, {})
    steps = min(_MOST_STEPS, about["steps"])
    return _paired(
        bench, model, lambda timed, seed: rms(processes.episode(bench, plant, timed, seed, steps, Tally())[1])
    )


def _paired(bench: Bench, model: Local, error: Callable[[Timed, int], float]) -> list[Figures]:
    manifest = model._catalog.world_model(None).dynamics().manifest
    return in_turns(model, planners(manifest, {})[:2], error, bench.seeds(_SEEDS))
