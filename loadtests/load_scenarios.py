"""What the load test sends: the requests of each scenario, encoded once so that sending them is cheap."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import load_episodes
from rhoplan.bundle.store import read_bundle
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_client import Client, ModelInfo
from rhoplan_training.models.flow.examples import TOYS, toy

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


def plan_scenarios(client: Client, info: ModelInfo, folder: Path, follow: Sequence[str] = ()) -> list[Scenario]:
    """Held-out observations in a seeded order, each with the warm start and history that a controller adds.

    `follow` names parts of the observation. Their recorded future is then sent as the `reference`.
    """
    manifest = read_bundle(folder).manifest
    if not isinstance(manifest, WorldModelManifest) or HELDOUT_FILE not in manifest.files:
        raise RhoplanError(f"{folder} is not a world model with data, so it has no observations to replay")
    parts = [entry.name for entry in manifest.interface.observation]
    if not (follow or info.raw["has_reward"] or info.raw["goal"]):
        follow = parts  # It has no task of its own.
    if unknown := set(follow) - set(parts):
        raise RhoplanError(f"{info.name} has no observation {min(unknown)!r} to follow; it has {', '.join(parts)}")
    followed = [entry.name in follow for entry in manifest.interface.observation for _ in range(entry.size)]
    horizon, past = info.raw["horizon"], info.raw["history"] + 1  # The extra row gives a surprise.
    moments = [(episode, step) for episode in load_episodes(folder / HELDOUT_FILE) for step in range(len(episode))]
    requests = []
    for index in np.random.default_rng(0).permutation(len(moments))[:_PLAN_BODIES]:
        episode, step = moments[index]
        fields = {
            "observation": episode.observations[step],
            "warm_start": episode.actions[step : step + horizon - 1],
            "history": episode.observations[max(0, step - past) : step],
            "past_actions": episode.actions[max(0, step - past) : step],
        }
        if follow:
            fields["reference"] = np.where(followed, episode.observations[step + 1 :][:horizon], None)
        requests.append({name: values.tolist() for name, values in fields.items() if len(values)})
    scenarios = []
    for preset in (preset for preset in PRESETS if preset in info.raw["presets"]):
        settings = client.plan(model=info.name, preset=preset, **requests[0]).raw["settings"]
        bodies = [_encoded(model=info.name, preset=preset, **request) for request in requests]
        scenarios.append(Scenario(preset, "/plan", info.name, bodies, {"settings": settings}))
    return scenarios


def planner_label(facts: dict[str, Any]) -> str:
    return Planner(**{name: value for name, value in facts["settings"].items() if name in Planner.model_fields}).label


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
