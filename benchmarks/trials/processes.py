"""TargetGym's process plants. A log is 10,000 rows under a plant's PID, with a dither. The task is the setpoint."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks.trials.bench import LOG_SEED, Bench, Figures, Tally
from rhoplan.engine.local import Local

_ROWS, _DITHER, _HELD = 10_000, 0.05, 5  # The dither is a share of an action's range, and lasts so many steps.


class Columns(NamedTuple):
    """TargetGym's observation is the `measured` columns, and then the setpoints of the `controlled` ones."""

    measured: str
    controlled: str
    disturbances: str = ""


DEVELOPED_ON = {
    "cstr": Columns("concentration temperature", "concentration"),
    "four_tank": Columns("h1 h2 h3 h4", "h1 h2"),
    "boiler_drum": Columns("level pressure steam fuel feed", "level pressure", "steam"),
    "hvac": Columns("air outside heat sun day_sine day_cosine", "air", "outside sun day_sine day_cosine"),
    "ph_neutralization": Columns("ph base", "ph"),
    "wind_turbine": Columns("rpm pitch torque power", "power"),
}
HELD_BACK = {
    "distillation": Columns("top bottom reflux boilup", "top bottom"),
    "cement_kiln": Columns("lime zone exhaust back meal fuel rpm", "lime", "meal"),
    "glass_furnace": Columns("crown preheat fuel phase", "crown", "phase"),
    "battery": Columns("charge volts heat power", "power"),
}
# Each is a plant, what is wrong with its log, and the build's options.
SPOILED: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "one action held still": ("four_tank", {"still": 1}, {}),
    "no excitation": ("ph_neutralization", {"dither": 0}, {}),
    "a log of 60 rows": ("boiler_drum", {"rows": 60}, {}),
    "a horizon of 5": ("four_tank", {}, {"horizon": 5}),
}


def process(bench: Bench, plant: str) -> Figures:
    model, built, about = model_of(bench, plant, plant, {}, {})
    found = {"build": built, **_returns(bench, plant, model, about, 10)}
    found["without_adapting"] = _returns(bench, plant, model, about, 10, adapt=False)["returns"]
    if plant == "four_tank":
        for name, adapt in (("leak_offset_mm", "auto"), ("leak_offset_unadapted_mm", False)):
            runs = [
                episode(bench, plant, model, seed, 3 * about["steps"], Tally(), leak=1.15, adapt=adapt)
                for seed in bench.seeds(3)
            ]
            found[name] = [1000 * float(np.abs(errors[-20:].mean(axis=0)).max()) for _, errors in runs]
    return found


def spoiled(bench: Bench, name: str) -> Figures:
    plant, faults, options = SPOILED[name]
    model, built, about = model_of(bench, plant, name.replace(" ", "-"), faults, options)
    return {"plant": plant, "build": built, **(_returns(bench, plant, model, about, 3) if model else {})}


def model_of(
    bench: Bench, plant: str, name: str, faults: dict[str, Any], options: dict[str, Any]
) -> tuple[Any, Figures, Figures]:
    bench.simulate("Process", plant, LOG_SEED)
    about, (measured, _, outside) = (
        bench.simulate("describe"),
        (each.split() for each in (DEVELOPED_ON | HELD_BACK)[plant]),
    )
    actions = [f"u{at}" for at in range(len(about["low"]))]
    log = bench.log(
        name if faults else plant,
        ["episode", *measured, *actions],
        lambda: _rows(bench, plant, len(measured), about, **faults),
    )
    columns = {
        "observation": [each for each in measured if each not in outside],
        "action": actions,
        "disturbance": outside,
    }
    return *bench.build(log, name, **columns, action_low=about["low"], action_high=about["high"], **options), about


def _rows(
    bench: Bench,
    plant: str,
    size: int,
    about: Figures,
    rows: int = _ROWS,
    dither: float = _DITHER,
    still: int | None = None,
) -> Iterator[list[float]]:
    rng, (low, high), seed = np.random.default_rng(LOG_SEED), np.array([about["low"], about["high"]]), LOG_SEED
    usual: float | None = None
    while rows > 0:
        bench.simulate("Process", plant, seed := seed + 1)
        seen = bench.simulate("sense")
        for step in range(min(rows, about["steps"])):
            if step % _HELD == 0:
                shake = rng.normal(0, dither * (high - low))
            action = np.clip(bench.simulate("own_action") + shake, low, high)
            if still is not None:
                action[still] = usual = action[still] if usual is None else usual
            yield [seed - LOG_SEED, *seen[:size], *action]
            (seen, _, ended), rows = bench.simulate("step", action), rows - 1
            if ended:
                break


def _returns(bench: Bench, plant: str, model: Local, about: Figures, seeds: int, **options: Any) -> Figures:
    """TargetGym recorded its own controllers' returns on its seeds 0 to 9."""
    tally = Tally()
    runs = [episode(bench, plant, model, seed, about["steps"], tally, **options) for seed in bench.seeds(seeds)]
    own = {kind: about[kind][: len(runs)] for kind in ("pid", "mpc")}
    trips = sum(len(errors) < about["steps"] for _, errors in runs)
    return {"returns": [earned for earned, _ in runs], "trips": trips, **own, **tally.figures}


def episode(
    bench: Bench, plant: str, model: Local, seed: int, steps: int, tally: Tally, leak: float = 1, **options: Any
) -> tuple[float, np.ndarray]:
    """The return, and the errors. A `leak` widens the first tank's outlet after a third of the steps."""
    measured, controlled, outside = (each.split() for each in (DEVELOPED_ON | HELD_BACK)[plant])
    bench.simulate("Process", plant, seed)
    if leak != 1:
        bench.simulate("scale", "max_steps_in_episode", steps)
    controller, seen, earned, errors = model.controller(seed=seed << 20, **options), bench.simulate("sense"), 0.0, []
    for step in range(steps):
        if leak != 1 and step == steps // 3:
            bench.simulate("scale", "a1", leak)
        readings, goal = (
            dict(zip(measured, seen, strict=False)),
            dict(zip(controlled, seen[len(measured) :], strict=True)),
        )
        errors.append([readings[name] - wanted for name, wanted in goal.items()])
        weather = {name: readings.pop(name) for name in outside}
        seen, reward, ended = bench.simulate(
            "step", tally.act(controller, readings, goal, disturbances=weather or None)
        )
        earned += reward
        if ended:
            break
    return earned, np.array(errors)
