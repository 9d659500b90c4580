"""A request's observations and limits, checked against the model and turned into arrays."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import Interface, array_of
from rhoplan.engine.messages import as_matrix, as_vector, within_float32
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, quote
from rhoplan.planning.limits import ActionLimits, reach

Reals = NDArray[np.float64]
Shaped = Sequence[float | None] | Mapping[str, float | Sequence[float | None] | None]


def flatten(values: Shaped, interface: Interface, field: str, *, partial: bool = False) -> Reals:
    """The flat observation, in the manifest's order. With `partial`, what is null or missing is NaN."""

    def layout() -> str:
        return ", ".join(f"{entry.name} ({entry.size})" for entry in interface.observation)

    if not isinstance(values, Mapping):
        if len(values) != interface.observation_size:
            raise InvalidRequest(
                f"{field} has {len(values)} numbers; this model expects {interface.observation_size}: {layout()}",
                field=field,
            )
        return within_float32(np.array(values, dtype=np.float64), field)
    names = {entry.name for entry in interface.observation}
    if (unknown := next((key for key in values if key not in names), None)) is not None:
        raise InvalidRequest(f"{field} has the unknown key {quote(unknown)}; this model's are {layout()}", field=field)
    parts = []
    for entry in interface.observation:
        part = values.get(entry.name)
        if part is None and not partial:
            raise InvalidRequest(f"{field} lacks {entry.name!r}; this model expects {layout()}", field=field)
        numbers = np.full(entry.size, math.nan) if part is None else np.array(part, dtype=np.float64, ndmin=1)
        if len(numbers) != entry.size:
            place = f"{field}.{entry.name}"
            raise InvalidRequest(f"{place} has {len(numbers)} numbers; this model expects {entry.size}", field=place)
        parts.append(within_float32(numbers, f"{field}.{entry.name}"))
    return np.concatenate(parts)


def flatten_rows(
    rows: Sequence[Shaped], interface: Interface, field: str, first: int = 0, *, partial: bool = False
) -> Reals:
    """`flatten` for each row from `first` on. Rows that are all alike are converted at once, which is far quicker."""
    wanted = rows[first:]
    with suppress(ValueError, TypeError, KeyError, InvalidRequest):  # Row by row, the mistake is then found and named.
        return within_float32(_alike(wanted, interface, partial), field)
    return np.array(
        [flatten(row, interface, f"{field}[{index}]", partial=partial) for index, row in enumerate(wanted, first)]
    )


def _alike(rows: Sequence[Any], interface: Interface, partial: bool) -> Reals:
    if not isinstance(rows[0], Mapping):
        return np.array(rows, dtype=np.float64).reshape(len(rows), interface.observation_size)
    given = [entry for entry in interface.observation if not partial or entry.name in rows[0]]
    if any(len(row) != len(given) for row in rows):
        raise ValueError
    parts = [
        np.array([row[entry.name] for row in rows], dtype=np.float64).reshape(len(rows), entry.size)
        if entry in given
        else np.full((len(rows), entry.size), math.nan)
        for entry in interface.observation
    ]
    return np.concatenate(parts, axis=1)


class Past(NamedTuple):
    """Consecutive observations that end with the present one, and a row fewer of actions: see `Dynamics.encode`."""

    observations: Reals
    actions: Floats


def past_of(request: PlanRequest, interface: Interface, wanted: int) -> Past:
    """With up to `wanted` rows of the request's history."""
    history, size = request.history or [], interface.action_size
    first, present = max(0, len(history) - wanted), flatten(request.observation, interface, "observation")
    if not history and not request.past_actions:
        return Past(present[None], np.empty((0, size), np.float32))
    earlier = flatten_rows(history, interface, "history", first) if history else np.empty((0, len(present)))
    actions = np.full((len(earlier), size), math.nan)
    if request.past_actions is not None:
        if len(request.past_actions) != len(history):
            raise InvalidRequest(
                f"past_actions has {len(request.past_actions)} rows, and history has {len(history)}; "
                "expected the action that ran from each row of history",
                field="past_actions",
            )
        actions = as_matrix(request.past_actions, size, "past_actions")[first:]
    elif history and request.previous_action is not None and not request.pending_actions:
        actions[-1] = as_vector(request.previous_action, size, "previous_action")
    return Past(np.concatenate([earlier, present[None]]), unit_actions(actions, interface))


def limits_of(request: PlanRequest, interface: Interface, pending: Reals) -> ActionLimits[np.float64]:
    """In the robot's units. A request can only tighten the model's bounds."""

    def per_action(value: float | list[float], field: str) -> Reals:
        size = interface.action_size
        return as_vector(value if isinstance(value, list) else [value] * size, size, field)

    low, high = array_of(interface.action_low), array_of(interface.action_high)
    if request.action_low is not None:
        low = np.maximum(low, per_action(request.action_low, "action_low"))
    if request.action_high is not None:
        high = np.minimum(high, per_action(request.action_high, "action_high"))
    if np.count_nonzero(low > high):
        index = (low > high).argmax()
        raise InvalidRequest(
            f"action_low and action_high leave nothing for action {index}: at least {low[index]:g} and at most "
            f"{high[index]:g}, within the model's [{interface.action_low[index]:g}, {interface.action_high[index]:g}]",
            field=[name for name in ("action_low", "action_high") if getattr(request, name) is not None],
        )
    previous = None if request.previous_action is None else per_action(request.previous_action, "previous_action")
    if len(pending):
        previous = pending[-1]
    if request.max_action_change is None:
        return ActionLimits(low, high, None, previous)
    change = per_action(request.max_action_change, "max_action_change")
    if (change < 0).any():
        raise InvalidRequest(f"max_action_change is {change.min():g}; expected 0 or more", field="max_action_change")
    if previous is not None:
        lowest, highest = reach(previous, change)
        if (stranded := (lowest > high) | (highest < low)).any():
            index = stranded.argmax()
            raise InvalidRequest(
                f"max_action_change and the bounds cannot both hold: action {index} was {previous[index]:g} and may "
                f"change by {change[index]:g}, but must lie in [{low[index]:g}, {high[index]:g}]",
                field=["max_action_change", "pending_actions" if len(pending) else "previous_action"],
            )
    return ActionLimits(low, high, change, previous)


def unit_actions(actions: Reals, interface: Interface) -> Floats:
    """For the model, which has seen no action beyond its bounds."""
    if not len(actions):
        return actions.astype(np.float32)
    return np.minimum(np.maximum(interface.unit_actions(actions), -1), 1).astype(np.float32)


def unit_limits(limits: ActionLimits[np.float64], interface: Interface) -> ActionLimits[np.float32]:
    """The same limits for the search. They hold only to rounding, so the originals are enforced on the result."""
    low, high = unit_actions(np.array([limits.low, limits.high]), interface)
    if limits.max_change is None:
        return ActionLimits(low, high)
    change = interface.unit_actions(limits.low + limits.max_change) - interface.unit_actions(limits.low)
    previous = None if limits.previous is None else interface.unit_actions(limits.previous).astype(np.float32)
    return ActionLimits(low, high, change.astype(np.float32), previous)
