"""How far a model's forecasts miss, column by column: the yardstick for noticing that a robot has changed."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode, Floats
from rhoplan.diagnosis.rho import audit_windows
from rhoplan.runtime.dynamics import Dynamics, Reals


class Misses(NamedTuple):
    """Root mean squares of one step from recorded states."""

    columns: Reals  # The truth less the prediction, in the robot's units.
    states: Floats  # The same, in z.
    moves: Floats  # The true change in z.


def step_misses(model: Dynamics, episodes: Sequence[Episode], known: int) -> Misses:
    """On a fixed sample of transitions, each seen with `known` earlier observations, at the deepest exit."""
    return step_misses_by_depth(model, episodes, known, model.depths[-1:])[model.depths[-1]]


def step_misses_by_depth(
    model: Dynamics, episodes: Sequence[Episode], known: int, depths: Iterable[int]
) -> dict[int, Misses]:
    before, after, actions, truth = sample_windows(model, episodes, 1, known)

    def at(depth: int) -> Misses:
        predicted = model.step(before, actions[0], depth)
        columns = _rms(model.kinds.difference(truth[0], model.observe(predicted)))
        return Misses(columns, _rms(after - predicted).astype(np.float32), _rms(after - before).astype(np.float32))

    return {depth: at(depth) for depth in depths}


def column_errors(model: Dynamics, episodes: Sequence[Episode], horizon: int, depth: int | None = None) -> Reals:
    """Each column's root mean square miss, over forecasts of 1 to `horizon` decisions, by default at the deepest."""
    (errors,) = errors_by_step(model, episodes, horizon, [depth or model.depths[-1]]).values()
    return _rms(errors)


def errors_by_step(
    model: Dynamics, episodes: Sequence[Episode], horizon: int, depths: Iterable[int]
) -> dict[int, Reals]:
    """By depth: the root mean square miss, (horizon, columns)."""
    start, _, actions, truth = sample_windows(model, episodes, horizon, model.history)
    return {depth: misses_along(model, partial(model.step, depth=depth), start, actions, truth) for depth in depths}


def misses_along(
    model: Dynamics, step: Callable[[Floats, Floats], Floats], z: Floats, actions: Floats, truth: Reals
) -> Reals:
    """The same for any way to `step`, on what `sample_windows` gives."""
    errors = []
    for action, observed in zip(actions, truth, strict=True):
        z = step(z, action)
        errors.append(_rms(model.kinds.difference(observed, model.observe(z))))
    return np.array(errors)


def ratios(errors: Reals, usual: Reals, model: Dynamics) -> Reals:
    return np.abs(errors) / yardstick(usual, model)


def yardstick(usual: Reals, model: Dynamics) -> Reals:
    """An exact model of a simulator misses only by rounding, and that must not be blown up.

    A robot may also face where its data never did.
    """
    normalisation, size = model.manifest.normalisation, len(usual)
    level = np.abs(normalisation.mean[:size])
    level[list(model.manifest.invariant_columns)] = 0  # Those are counted from nearby, and rounded no more far away.
    return model.kinds.isotropic(np.maximum(usual, 1e-6 * (level + normalisation.scale[:size])))


def sample_windows(
    model: Dynamics, episodes: Sequence[Episode], horizon: int, known: int
) -> tuple[Floats, Floats, Floats, Reals]:
    """z at each window's start and one decision later; and its actions and observations, (horizon, windows, size)."""
    interface, longest = model.manifest.interface, max(len(each.observations) for each in episodes)
    # Running averages need only part of their reach, and a short episode must still give more than one window.
    skipped = max(0, min(known, max(*model.manifest.memory, longest // 2), longest - 1 - horizon))
    tails = [(each.observations[skipped:], each.actions[skipped:]) for each in episodes]
    pairs, actions, truth = [], [], []
    for index, start in audit_windows(tails, horizon):
        end = start + skipped + horizon
        observations = episodes[index].observations[start : end + 1].astype(np.float64)
        unit = interface.bounded_inputs(episodes[index].actions[start:end])
        pairs.append(model.encode(observations[: skipped + 2], unit[: skipped + 1], skipped))
        actions.append(unit[skipped:])
        truth.append(observations[skipped + 1 :])
    before, after = np.stack(pairs, axis=1)
    return before, after, np.stack(actions, axis=1), np.stack(truth, axis=1)


def _rms(values: Reals | Floats) -> Reals:
    return np.sqrt(np.square(values, dtype=np.float64).mean(axis=0))
