"""What the load test sends: the requests of each scenario, encoded once so that sending them is cheap."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rhoplan.bundle.episodes import load_episodes
from rhoplan.bundle.store import read_bundle
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_client import Client, ModelInfo
from rhoplan_training.flow.examples import TOYS, toy

PRESETS = ("full", "router", "auto")
INPUTS_A_REQUEST = 64
REFERENCE_STEPS = 256

_PLAN_BODIES = 2000
_INFER_BODIES = 30


@dataclass(frozen=True)
class Scenario:
    name: str
    route: str
    model: str
    bodies: list[bytes]
    facts: dict[str, Any]  # For the report: what this scenario is, and how good its answers are.


def plan_scenarios(client: Client, info: ModelInfo, folder: Path) -> list[Scenario]:
    """Held-out observations in a seeded order, each with the warm start and history that a controller adds."""
    if not isinstance(read_bundle(folder).manifest, WorldModelManifest):
        raise RhoplanError(f"{folder} is not a world model, so it has no observations to replay")
    episodes = load_episodes(folder / HELDOUT_FILE)
    moments = [(episode, step) for episode in episodes for step in range(len(episode))]
    requests = []
    for index in np.random.default_rng(0).permutation(len(moments))[:_PLAN_BODIES]:
        episode, step = moments[index]
        fields = {
            "observation": episode.observations[step],
            "warm_start": episode.actions[step : step + info.raw["horizon"] - 1],
            "history": episode.observations[max(0, step - info.raw["history"]) : step],
        }
        requests.append({name: values.tolist() for name, values in fields.items() if len(values)})
    scenarios = []
    for preset in PRESETS:
        settings = client.plan(model=info.name, preset=preset, **requests[0]).raw["settings"]
        bodies = [_encoded(model=info.name, preset=preset, **request) for request in requests]
        scenarios.append(Scenario(preset, "/plan", info.name, bodies, {"settings": settings}))
    return scenarios


def infer_scenarios(client: Client, info: ModelInfo, tol: float) -> list[Scenario]:
    """A toy's held-out points. A flow bundle keeps no data, so another model gets points within its ranges."""
    count = _INFER_BODIES * INPUTS_A_REQUEST
    if info.name in TOYS:
        inputs = toy(info.name, seed=0)[1].inputs[:count]
    else:
        shape = count, info.raw["input_size"]
        inputs = np.random.default_rng(0).uniform(info.raw["input_low"], info.raw["input_high"], shape)
    forces = client.infer(inputs, info.name, tol=tol).compute.field_evaluations / count
    equal_steps = max(1, round(forces) - 1)  # A grid of n steps evaluates n + 1 forces.
    renders: dict[str, dict[str, Any]] = {
        f"adaptive, tol {tol:g}": {"tol": tol},
        f"trained grid, {info.raw['steps']} steps": {},
        f"equal forces, {equal_steps} steps": {"steps": equal_steps},
        f"{REFERENCE_STEPS} steps": {"steps": REFERENCE_STEPS},
    }
    labels = [[result.label for result in client.infer(inputs, info.name, **how).results] for how in renders.values()]
    scenarios = []
    for (name, how), found in zip(renders.items(), labels, strict=True):
        agreed = sum(label is not None and label == wanted for label, wanted in zip(found, labels[-1], strict=True))
        bodies = [_encoded(model=info.name, inputs=rows.tolist(), **how) for rows in np.split(inputs, _INFER_BODIES)]
        scenarios.append(Scenario(name, "/infer", info.name, bodies, {"agreement": agreed / count}))
    return scenarios


def _encoded(**fields: Any) -> bytes:
    return json.dumps(fields).encode()
