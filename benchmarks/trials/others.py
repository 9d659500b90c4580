"""The examples' house and heater, the zoo's walker, and a real pair of tanks."""

from pathlib import Path
from typing import Any

import numpy as np
from examples import heater, house, record

import rhoplan
from benchmarks.bench_limits import SPEEDS
from benchmarks.trials.bench import Bench, Figures, Tally, deviation, rms
from rhoplan.engine.local import Local
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env

_DAYS, _WARM_UP = 3, 50


def heated_house(bench: Bench, switched: bool) -> Figures:
    columns = {"observation": "inside", "action": "pump", "disturbance": house.House.disturbances}
    pump = {"discrete": "pump"} if switched else {"action_low": 0, "action_high": 1}
    (model, built), tally = (
        bench.build(_log(bench, "switched-house" if switched else "house"), **columns, **pump),
        Tally(),
    )
    arms = {"planned": (model, {}), "without adapting": (model, {"adapt": False}), "thermostat": (None, {})}
    runs = {
        name: [_heat(each, switched, seed, tally, options) for seed in bench.seeds(3)]
        for name, (each, options) in arms.items()
    }
    tasks = {name: {figure: [each[figure] for each in days] for figure in days[0]} for name, days in runs.items()}
    return {"build": built, "tasks": tasks, **tally.figures}


def _heat(model: Local | None, switched: bool, seed: int, tally: Tally, options: dict[str, Any]) -> Figures:
    """For the least bill. With no model, by a thermostat that is set just high enough to keep the band."""
    plant, thermostat, temperatures, bill = house.House(), house.thermostat(switched), [], 0.0
    task = {
        "costs": {"bill": f"{house.PUMP_KW / 4} * price * pump"},
        "constraints": {"comfort": "{} <= inside <= {}".format(*house.COMFORT)},
    }
    controller = model and model.controller(seed=seed << 20, horizon=house.DAY, task_weight=0, **task, **options)
    seen, _ = plant.reset(seed=seed)
    for decision in range(_DAYS * house.DAY):
        coming = {
            "disturbances": plant.forecast(),
            "parameters": {"price": house.price(decision + np.arange(house.DAY))},
        }
        seen, reward, *_ = plant.step(
            tally.act(controller, seen, **coming) if controller else [thermostat(seen[0], 20.5)]
        )
        temperatures, bill = [*temperatures, plant.state[0]], bill - reward
    beyond = np.abs(np.array(temperatures) - np.clip(temperatures, *house.COMFORT))
    return {"bill": bill, "discomfort": beyond.sum() / 4, "broken": np.mean(beyond > 0)}


def heater_ceiling(bench: Bench) -> Figures:
    """It aims at 60 °C under a ceiling of 55."""
    (model, built), tally = (
        bench.build(_log(bench, "heater"), observation="temperature", action="voltage", action_low=0, action_high=1),
        Tally(),
    )
    task, runs = heater.TASKS["ceiling"], []
    for seed in bench.seeds(10):
        plant, controller = (
            heater.Heater(task.start),
            model.controller(seed=seed << 20, constraints={"ceiling": task.constraint}),
        )
        seen, states = plant.reset(seed=seed)[0], []
        for _ in range(2 * task.decisions):
            seen = plant.step(tally.act(controller, seen, task.target))[0]
            states.append(plant.state)
        runs.append(task.excess(np.array(states)))
    under = [-each[task.decisions :].mean() for each in runs]
    found = {"broken": [np.mean(each > 0) for each in runs], "rests_under": under}
    return {"build": built, **found, "deviation": deviation(model, "temperature", 18), **tally.figures}


def walker_limit(bench: Bench) -> Figures:
    model, env, (column, limit) = rhoplan.load("walker-walk"), make_env("dmc:walker-walk"), SPEEDS["walker-walk"]
    found = {}
    for name, risk in (("default", None), ("no room", 0.5)):
        fields = {"constraints": {"slow": f"observation[{column}] <= {limit}"}, "risk": risk}
        speeds = np.array(
            [run_episode(model, env, seed, **fields).trajectory.observations[1:, column] for seed in bench.seeds(5)]
        )
        found[name] = {"broken": np.mean(speeds > limit, axis=1).tolist(), "speed": speeds.mean(axis=1).tolist()}
    return {"limit": limit, "tasks": found}


def tanks(bench: Bench, data: Path) -> Figures:
    """The cascaded tanks of Schoukens and others. The score is the RMS error of a free run over their test."""
    trained, tested = np.split(np.genfromtxt(data, delimiter=",", skip_header=1)[:, [2, 0, 3, 1]], 2, axis=1)
    log = bench.log("tanks", ["level", "pump"], lambda: trained[np.isfinite(trained[:, 0])])
    model, built = bench.build(log, observation="level", action="pump", sample_period=4)
    dynamics, tested = model._catalog.world_model(None).dynamics(), tested[np.isfinite(tested[:, 0])]
    inputs = dynamics.manifest.interface.unit_actions(tested[:, 1:]).astype(np.float32)
    z, errors = dynamics.encode(tested[:_WARM_UP, :1], inputs[: _WARM_UP - 1], _WARM_UP - 1), []
    for action, truth in zip(inputs[_WARM_UP - 1 :], tested[_WARM_UP:, 0], strict=False):
        z = dynamics.step(z, action[None], dynamics.depths[-1])
        errors.append(dynamics.observe(z)[0, 0] - truth)
    return {"build": built, "free_run_volts": rms(errors)}


def _log(bench: Bench, robot: str) -> Path:
    if not (path := bench.folder / f"{robot}.csv").exists():
        record.record(robot, path)
    return path
