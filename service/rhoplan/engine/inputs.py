"""A request's observations, goal and limits, checked against the model and turned into arrays."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats, load_episodes
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.engine.messages import as_vector, within_float32
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, quote
from rhoplan.planning.constraints import Constraints, reach

Reals = NDArray[np.float64]
Shaped = Sequence[float | None] | Mapping[str, float | Sequence[float | None] | None]


def flatten(values: Shaped, interface: Interface, field: str, *, partial: bool = False) -> Reals:
    """The flat observation, in the manifest's order. With `partial`, what is null or missing is NaN."""

    def layout() -> str:
        return ", ".join(f"{entry.name} ({entry.size})" for entry in interface.observation)

    if not isinstance(values, Mapping):
        if len(values) != interface.observation_size:
            raise InvalidRequest(
                f"{field} has {len(values)} numbers; this model expects {interface.observation_size}: {layout()}"
            )
        return within_float32(np.array(values, dtype=np.float64), field)
    names = {entry.name for entry in interface.observation}
    if (unknown := next((key for key in values if key not in names), None)) is not None:
        raise InvalidRequest(f"{field} has the unknown key {quote(unknown)}; this model's are {layout()}")
    parts = []
    for entry in interface.observation:
        part = values.get(entry.name)
        if part is None and not partial:
            raise InvalidRequest(f"{field} lacks {entry.name!r}; this model expects {layout()}")
        numbers = np.full(entry.size, math.nan) if part is None else np.array(part, dtype=np.float64, ndmin=1)
        if len(numbers) != entry.size:
            raise InvalidRequest(f"{field}.{entry.name} has {len(numbers)} numbers; this model expects {entry.size}")
        parts.append(within_float32(numbers, f"{field}.{entry.name}"))
    return np.concatenate(parts)


def features_of(request: PlanRequest, manifest: WorldModelManifest) -> Floats:
    """The encoder's input, (1, features)."""
    interface, history = manifest.interface, request.history or []
    # The newest row is checked even if the model does not stack, so that a wrong layout is never accepted.
    first = max(0, len(history) - max(1, interface.frames - 1))
    rows = [flatten(history[index], interface, f"history[{index}]") for index in range(first, len(history))]
    rows.append(flatten(request.observation, interface, "observation"))
    return manifest.normalisation.apply(interface.features(np.array(rows))[-1:])


def goal_units(bundle: Bundle[WorldModelManifest]) -> Floats:
    """What counts as a distance of 1 from a goal, for each of the decoder's outputs: half its held-out range.

    Not its standard deviation. A good controller's log stays near its goal, so by that measure the way there
    looks dearer than staying put.
    """
    manifest, episodes = bundle.manifest, load_episodes(io.BytesIO(bundle.files[HELDOUT_FILE]))
    frames = manifest.interface.frame(np.concatenate([episode.observations for episode in episodes]))
    return np.maximum(np.ptp(manifest.normalisation.apply(frames), axis=0) / 2, 1)


def goal_of(request: PlanRequest, manifest: WorldModelManifest, units: Floats) -> tuple[Floats, Floats] | None:
    """The target and weights for the decoder's output, or None to plan by reward. `units` is `goal_units`."""
    interface = manifest.interface
    shaped = manifest.goal if request.goal is None else request.goal
    if shaped is None:
        if request.goal_weights is not None:
            raise InvalidRequest("goal_weights needs a goal, and this model has no default one")
        return None
    goal = flatten(shaped, interface, "goal", partial=True)
    weights = np.ones_like(goal)
    if request.goal_weights is not None:
        weights = np.nan_to_num(flatten(request.goal_weights, interface, "goal_weights", partial=True))
    if (weights < 0).any():
        raise InvalidRequest(f"goal_weights is negative for {interface.columns[weights.argmin()]}; expected 0 or more")
    weights[np.isnan(goal)] = 0
    if not weights.any():
        raise InvalidRequest("the goal cares about nothing: give at least one entry a number and a weight above 0")
    target = manifest.normalisation.apply(interface.frame(np.nan_to_num(goal)))
    return target, (np.append(weights, weights[list(interface.angles)]) / units**2).astype(np.float32)


def constraints_of(request: PlanRequest, interface: Interface, pending: Reals) -> Constraints[np.float64]:
    """In the robot's units. A request can only tighten the model's bounds."""

    def per_action(value: float | list[float], field: str) -> Reals:
        size = interface.action_size
        return as_vector(value if isinstance(value, list) else [value] * size, size, field)

    low, high = np.array(interface.action_low), np.array(interface.action_high)
    if request.action_low is not None:
        low = np.maximum(low, per_action(request.action_low, "action_low"))
    if request.action_high is not None:
        high = np.minimum(high, per_action(request.action_high, "action_high"))
    if (low > high).any():
        index = (low > high).argmax()
        raise InvalidRequest(
            f"action_low and action_high leave nothing for action {index}: at least {low[index]:g} and at most "
            f"{high[index]:g}, within the model's [{interface.action_low[index]:g}, {interface.action_high[index]:g}]"
        )
    previous = None if request.previous_action is None else per_action(request.previous_action, "previous_action")
    if request.max_action_change is None:
        return Constraints(low, high)
    change = per_action(request.max_action_change, "max_action_change")
    if (change < 0).any():
        raise InvalidRequest(f"max_action_change is {change.min():g}; expected 0 or more")
    if len(pending):
        previous = pending[-1]
    if previous is not None:
        lowest, highest = reach(previous, change)
        if (stranded := (lowest > high) | (highest < low)).any():
            index = stranded.argmax()
            raise InvalidRequest(
                f"max_action_change and the bounds cannot both hold: action {index} was {previous[index]:g} and may "
                f"change by {change[index]:g}, but must lie in [{low[index]:g}, {high[index]:g}]"
            )
    return Constraints(low, high, change, previous)


def unit_actions(actions: Reals, interface: Interface) -> Floats:
    """For the model, which has seen no action beyond its bounds."""
    return np.clip(interface.unit_actions(actions), -1, 1).astype(np.float32)


def unit_constraints(limits: Constraints[np.float64], interface: Interface) -> Constraints[np.float32]:
    """The same limits for the search. They hold only to rounding, so the originals are enforced on the result."""
    low, high = unit_actions(np.array([limits.low, limits.high]), interface)
    if limits.max_change is None:
        return Constraints(low, high)
    change = interface.unit_actions(limits.low + limits.max_change) - interface.unit_actions(limits.low)
    previous = None if limits.previous is None else interface.unit_actions(limits.previous).astype(np.float32)
    return Constraints(low, high, change.astype(np.float32), previous)
