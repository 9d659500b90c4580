"""Keeps a model from forgetting what the new episodes do not show.

A bundle has no training data, but it can imagine some: its own forecasts under random actions, as far as its data
reached. If the robot has changed, those would teach the old robot, so a linear correction is fitted first.

Everything here is in a model's own units: a path is an episode of z, with the actions' bounds at ±1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.episodes.analysis.tape import evenly

_MOST_ROWS = 20_000
# A row. The first leaves only a constant. The last still ignores what varied by under a tenth of its range: a slope
# that is found while a robot hovers is no guide to a manoeuvre.
_PENALTIES = (1e6, 1.0, 0.1, 1e-2)
_FOLDS, _FOLD_RUN = 5, 40  # Neighbouring rows are alike, so a fold takes runs of them.
_WORTH_LOOSENING = 0.98
_CHANGED = 0.6  # Usual errors. Chance alone gives a correction of about a tenth of one.
_NEIGHBOURS, _HARMED = 50, 1.3

_WAVES, _PATHS, _DECISIONS = 3, 256, 20
_NEW_ACTION = 0.25  # The chance, at each decision, that the random part of an action is drawn again.
_COMPARED_ROWS = 1000


class Transitions(NamedTuple):
    z: Floats
    actions: Floats
    next_z: Floats

    @classmethod
    def of(cls, paths: Sequence[Episode]) -> "Transitions":
        parts = [(path.observations[:-1], path.actions, path.observations[1:]) for path in paths]
        return cls(*(np.concatenate(each, dtype=np.float32) for each in zip(*parts, strict=True)))

    def thinned(self, most: int) -> "Transitions":
        return Transitions(*(each[evenly(np.arange(len(each)), most)] for each in self))

    @property
    def inputs(self) -> Floats:
        return np.hstack([self.z, self.actions])


class Correction(NamedTuple):
    """What to add to the model's next z: `weights` times z joined to the action, and `bias`."""

    weights: Floats
    bias: Floats

    def of(self, z: Floats, actions: Floats) -> Floats:
        return np.hstack([z, actions]) @ self.weights + self.bias


def dynamics_of(bundle: Bundle[WorldModelManifest]) -> Dynamics:
    return open_dynamics(Sessions(bundle, RuntimeOptions()))


def encode(model: Dynamics, episodes: Sequence[Episode]) -> list[Episode]:
    """Each starts once the model has its recent past, if the episode is that long."""
    paths = []
    for episode in episodes:
        first = min(max(model.manifest.memory), len(episode) - 1)
        actions = model.manifest.interface.unit_actions(episode.actions).astype(np.float32)
        z = model.encode(episode.observations.astype(np.float64), actions, first)
        rewards = None if episode.rewards is None else episode.rewards[first:]
        paths.append(Episode(z, actions[first:], rewards, episode.terminated))
    return paths


def find_change(model: Dynamics, real: Transitions, heldout: Sequence[Episode]) -> Correction | None:
    """The linear part of the model's errors, if that is large and the old `heldout` episodes do not share it."""

    def errors_on(rows: Transitions) -> Floats:
        return rows.next_z - model.step(rows.z, rows.actions, model.depths[-1])

    def rms(values: Floats) -> Floats:
        return np.sqrt(np.square(values).mean(axis=0))

    real, seen = real.thinned(_MOST_ROWS), _seen(model)
    correction = _ridge((real.inputs * seen).astype(np.float64), errors_on(real).astype(np.float64))
    old = Transitions.of(encode(model, heldout)).thinned(_MOST_ROWS // 4)
    large = rms(correction.of(real.z, real.actions)) > _CHANGED * rms(errors_on(old)) + 1e-5
    # A model is always a little off in some places. If it was as far off there before, the robot is the same.
    gaps = cdist(old.inputs * seen, real.thinned(_COMPARED_ROWS).inputs * seen).min(axis=1)
    near = Transitions(*(each[np.argsort(gaps)[:_NEIGHBOURS]] for each in old))
    before = errors_on(near)
    harmed = rms(before - correction.of(near.z, near.actions)) > _HARMED * np.maximum(rms(before), rms(errors_on(old)))
    return correction if (large & harmed).any() else None


def imagine(model: Dynamics, real: Transitions, correction: Correction | None, seed: int) -> list[Episode]:
    """Paths that spread out from the `real` states. Only the half that end up furthest from those are kept."""
    rng, real = np.random.default_rng(seed), real.thinned(_COMPARED_ROWS)
    starts, paths = real, list[Episode]()
    for _ in range(_WAVES):
        rows = rng.integers(len(starts.z), size=_PATHS)
        paths += _roll_out(model, starts.z[rows], real.actions[rows % len(real.z)], correction, rng)
        starts = Transitions.of(paths) if paths else real
    seen = _seen(model)
    gaps = [cdist(Transitions.of([path]).inputs[::4] * seen, real.inputs * seen).min(axis=1).mean() for path in paths]
    return [paths[index] for index in np.sort(np.argsort(gaps)[len(paths) // 2 :])]


@np.errstate(all="ignore")  # A path that overflows has left the data, and is cut there.
def _roll_out(
    model: Dynamics, z: Floats, usual: Floats, correction: Correction | None, rng: np.random.Generator
) -> list[Episode]:
    """Each path mixes its own share of random actions with the prior's, or else with one of the `usual` ones."""
    share, random, interface = rng.random((len(z), 1)), rng.uniform(-1, 1, usual.shape), model.manifest.interface
    lags = max(model.manifest.memory)
    states, actions, inside = [z], [], [np.ones(len(z), bool)]
    for _ in range(lags + _DECISIONS):
        random = np.where(rng.random(usual.shape) < _NEW_ACTION, rng.uniform(-1, 1, usual.shape), random)
        planned = model.prior(z) if "prior" in model.heads else usual
        mixed = interface.robot_actions(share * random + (1 - share) * planned)
        actions.append(interface.unit_actions(interface.on_levels(mixed)).astype(np.float32))
        z = model.step(z, actions[-1], model.depths[-1]) + (correction.of(z, actions[-1]) if correction else 0)
        states.append(z)
        inside.append(inside[-1] & _familiar(model, z))
    paths = zip(np.stack(states, axis=1), np.stack(actions, axis=1), np.sum(inside[1:], axis=0), strict=True)
    return [Episode(z[: length + 1], taken[:length]) for z, taken, length in paths if length > lags + 1]


def _familiar(model: Dynamics, z: Floats) -> NDArray[np.bool_]:
    manifest, extent = model.manifest, model.manifest.extent
    assert extent is not None
    frames = manifest.interface.frame(model.observe(z))
    room = 0.2 * np.array(manifest.normalisation.scale[: frames.shape[1]])  # For a decoder's error.
    within = (frames >= extent.low - room) & (frames <= extent.high + room) | ~extent.limited(manifest.interface)
    going_on = model.termination(z) < 0.5 if "termination" in model.heads else True
    return np.asarray(within.all(axis=1) & np.isfinite(z).all(axis=1) & going_on)


def _seen(model: Dynamics) -> Floats:
    """For each number of z and the action: 1, or 0 for a column that does not affect how the robot moves."""
    manifest = model.manifest
    seen = np.ones(manifest.latent_size + manifest.interface.input_size, np.float32)
    if manifest.state:
        seen[manifest.interface.blind(manifest.invariant_columns)] = 0
    return seen


def _ridge(inputs: NDArray[np.float64], wanted: NDArray[np.float64]) -> Correction:
    """Each output gets the heaviest penalty that cross-validation does not clearly reject."""

    def fitted(rows: NDArray[np.bool_], penalty: float) -> NDArray[np.float64]:
        mean_in, mean_out = inputs[rows].mean(axis=0), wanted[rows].mean(axis=0)
        centred = inputs[rows] - mean_in
        gram = centred.T @ centred + penalty * len(centred) * np.eye(len(mean_in))
        weights = np.linalg.solve(gram, centred.T @ (wanted[rows] - mean_out))
        return np.vstack([weights, mean_out - mean_in @ weights])

    count = len(inputs)
    folds = np.arange(count) // np.clip(count // _FOLDS, 1, _FOLD_RUN) % _FOLDS
    best, least = np.zeros((inputs.shape[1] + 1, wanted.shape[1])), np.square(wanted).sum(axis=0)
    for penalty in _PENALTIES:
        missed = np.zeros_like(least)
        for fold in range(_FOLDS):
            tried, left = fitted(folds != fold, penalty), folds == fold
            missed += np.square(wanted[left] - inputs[left] @ tried[:-1] - tried[-1]).sum(axis=0)
        better = missed < _WORTH_LOOSENING * least
        best, least = np.where(better, fitted(folds >= 0, penalty), best), np.where(better, missed, least)
    return Correction(best[:-1].astype(np.float32), best[-1].astype(np.float32))
