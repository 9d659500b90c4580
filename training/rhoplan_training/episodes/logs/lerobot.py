"""LeRobot data sets. Versions 2 and 3 both keep Parquet tables under `data/`, and differ in how many."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.formats.tables import read_table
from rhoplan_training.episodes.logs.log import Log, require
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.tables import filled, log_of

INFO = Path("meta/info.json")


def read_lerobot(folder: Path, options: LogOptions) -> list[Log]:
    info = json.loads((folder / INFO).read_bytes())
    require(folder / INFO, info, ["fps", "features"], "a LeRobot description")
    if not info["fps"] > 0:
        raise RhoplanError(f"{folder / INFO} has an fps of {info['fps']}")
    files = sorted((folder / "data").rglob("*.parquet"))
    if not files:
        raise RhoplanError(f"{folder} is a LeRobot data set with no Parquet files under data/")
    states = [name for name in ("observation.state", "observation.environment_state") if name in info["features"]]
    states = [name for name in states if name not in options.disturbance]
    named = {
        "observation": options.observation or tuple(states) or ("observation.state",),
        "action": options.action or ("action",),
    }
    columns = options.model_copy(update=named)
    logs = []
    for path in files:
        table = read_table(path, [*columns.observation, *columns.action, *columns.disturbance])
        episode = filled(table, "episode_index")
        # The `timestamp` column is the same quotient, but rounded to float32.
        times = filled(table, "frame_index") / info["fps"]
        log = log_of(table, columns, episode != np.roll(episode, 1), ("frame_index", times))
        motors = [name for feature in columns.action for name in _names(info["features"].get(feature))]
        logs.append(replace(log, action_names=tuple(motors)) if len(set(motors)) == len(log.action_names) else log)
    return logs


def _names(feature: dict[str, Any] | None) -> list[str]:
    """Of a feature's numbers. They are a list, a list under a key such as `motors`, or null."""
    names = (feature or {}).get("names")
    if isinstance(names, dict) and len(names) == 1:
        (names,) = names.values()
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else []
