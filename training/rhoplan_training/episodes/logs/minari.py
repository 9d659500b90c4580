"""Minari's HDF5 files: a group for each episode, and the spaces in `metadata.json` beside the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.log import Log, Values, flat, pick, require
from rhoplan_training.episodes.logs.options import Declarations, Discrete, LogOptions
from rhoplan_training.episodes.table import listing


def episode_groups(file: h5py.File) -> list[str]:
    names = [name for name in file if re.fullmatch(r"episode_\d+", name)]
    return sorted(names, key=lambda name: int(name.removeprefix("episode_")))


def read_minari(path: Path, file: h5py.File, options: LogOptions) -> Log:
    space, warnings, groups = _action_space(path, file), [], episode_groups(file)
    require(path, file[groups[0]], ["observations", "actions", "rewards", "terminations"], "a Minari file")
    leaves = dict(_leaves(file[groups[0]]["observations"]))
    # Pictures are stored as bytes, whether raw or as JPEG.
    names = [name for name, leaf in leaves.items() if leaf.dtype.kind in "fiub" and leaf.dtype != np.uint8]
    if not names:
        raise RhoplanError(f"{path} observes only pictures or text; rhoplan needs a state as numbers")
    if options.observation:
        names = [
            names[at] for at in pick(names, [*options.observation, *options.disturbance], f"the observation in {path}")
        ]
    elif left_out := [name for name in leaves if name not in names]:
        warnings.append(f"Pictures and text are left out of the observation: {listing(left_out)}.")

    episodes, unfinished = [], 0
    for group in map(file.get, groups):
        parts = dict(_leaves(group["observations"]))
        observations = np.hstack([flat(parts[name]) for name in names])
        actions = np.hstack([flat(leaf) for _, leaf in _leaves(group["actions"])])
        rewards, terminated = flat(group["rewards"])[:, 0], bool(np.any(group["terminations"][-1:]))
        if not len(observations):
            continue
        if len(observations) == len(actions):
            actions, rewards, unfinished = actions[:-1], rewards[:-1], unfinished + 1
        episodes.append(Episode(observations, actions, rewards, terminated))
    if unfinished:
        warnings.append(f"{unfinished} episodes lack a last observation, so their last action is left out.")
    entries = tuple(Entry(name=name, shape=leaves[name].shape[1:]) for name in names)
    return Log(path, entries, episodes, bounds=_bounds(space), warnings=warnings, declared=_declared(space))


def _leaves(node: h5py.Group | h5py.Dataset, name: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """The arrays of a Box, Dict or Tuple space, in the file's order. A lone Box is `observation`."""
    if isinstance(node, h5py.Dataset):
        yield name or "observation", node
        return
    for key in [f"_index_{at}" for at in range(len(node))] if "_index_0" in node else node:
        yield from _leaves(node[key], f"{name}.{key.removeprefix('_index_')}".removeprefix("."))


def _action_space(path: Path, file: h5py.File) -> dict[str, Any]:
    beside = path.with_name("metadata.json")
    metadata = json.loads(beside.read_bytes()) if beside.exists() else file.attrs  # As before Minari 0.5.
    space = json.loads(metadata.get("action_space", "{}"))
    if space.get("type") == "Text":
        raise RhoplanError(f"{path} has Text actions; rhoplan needs numbers")
    return space


def _declared(space: dict[str, Any]) -> Declarations:
    """A discrete space's levels are those that the episodes took, since a model knows nothing of any others."""
    is_discrete = space.get("type") in ("Discrete", "MultiDiscrete", "MultiBinary")
    return Declarations(discrete=(Discrete(name="action"),) if is_discrete else ())


def _bounds(space: dict[str, Any]) -> tuple[Values, Values] | None:
    if space.get("type") != "Box":
        return None
    low, high = flat([space["low"], space["high"]])
    return (low, high) if np.isfinite([low, high]).all() else None
