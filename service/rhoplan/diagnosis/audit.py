"""ρ of exported graphs: what `/diagnose`, the build's audit and the study all compute."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.diagnosis.rho import Rho, Trajectory, audit_windows, every_window, measure
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.exits import Exits
from rhoplan.runtime.graph import Graph, RuntimeOptions

Space = Literal["latent", "observation"]


class Audit(NamedTuple):
    result: Rho
    windows: int
    probe_r2: float | None  # In observation space: how much of the observation the linear probe explains.


def trajectories(episodes: Sequence[Episode], interface: Interface, normalisation: Normalisation) -> list[Trajectory]:
    """Episodes in the model's units, from the first observation that has a whole history."""
    first = interface.frames - 1
    return [
        (
            normalisation.apply(interface.features(episode.observations))[first:],
            np.clip(interface.unit_actions(episode.actions[first:]), -1e4, 1e4).astype(np.float32),
        )
        for episode in episodes
    ]


def audit(
    files: Mapping[str, bytes],
    depths: Sequence[int],
    episodes: Sequence[Trajectory],
    options: RuntimeOptions,
    *,
    horizon: int = 10,
    space: Space = "latent",
    sample: bool = True,
) -> Audit:
    """On the fixed sample of windows, or with `sample=False` on all."""
    exits = Exits(files, options)
    windows = (audit_windows if sample else every_window)(episodes, horizon)
    if space == "latent":
        result = measure(exits.encode, exits.step, depths, episodes, windows, horizon, exits.encode_target)
        return Audit(result, len(windows), None)
    probe = Graph(files, "probe", options)
    features = np.concatenate([observations for observations, _ in episodes])
    probed = probe(exits.encode(features))
    size = probed.shape[1]  # The newest frame's features come first.
    frames = features[:, :size].astype(np.float64)
    variance = frames.var(axis=0).mean()
    r2 = 1 - np.square(probed - frames).mean() / variance if variance else math.nan
    result = measure(exits.encode, exits.step, depths, episodes, windows, horizon, lambda rows: rows[:, :size], probe)
    return Audit(result, len(windows), finite(r2))


def audit_dynamics(model: Dynamics, episodes: Sequence[Episode], *, horizon: int = 10, sample: bool = True) -> Audit:
    """Of any kind of model, in the standardised observation. Windows start once the model has all its history."""
    interface, normalisation, size = model.manifest.interface, model.manifest.normalisation, model.manifest.latent_size

    def standardised(observations: NDArray[np.floating]) -> Floats:
        return normalisation.apply(interface.frame(observations))

    every_window([(each.observations, each.actions) for each in episodes], horizon)  # Refuses uneven episodes.
    tables: list[Trajectory] = []  # z, and beside it the truth.
    for episode in episodes:
        observations = episode.observations.astype(np.float64)
        actions = np.clip(interface.unit_actions(episode.actions), -1e4, 1e4).astype(np.float32)
        first = min(model.history, max(0, len(observations) - 1 - horizon))
        z = model.encode(observations, actions[: len(observations) - 1], first)
        tables.append((np.hstack([z, standardised(observations[first:])]), actions[first:]))
    windows = (audit_windows if sample else every_window)(tables, horizon)
    result = measure(
        lambda table: np.ascontiguousarray(table[:, :size]),
        model.step,
        model.depths,
        tables,
        windows,
        horizon,
        lambda table: table[:, size:],
        lambda z: standardised(model.observe(z)),
    )
    # Where z is the observation, a small spread only says that the robot stayed near one place.
    return Audit(replace(result, collapsed=False), len(windows), None)


def finite(value: float) -> float | None:
    """JSON has no NaN."""
    return float(value) if math.isfinite(value) else None
