"""A request's observations, actions and limits, checked against the model and turned into arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle import rotations
from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import Interface
from rhoplan.engine.forecast import past_disturbances
from rhoplan.engine.messages import as_matrix, as_vector, within_float32
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, quote
from rhoplan.planning.limits import NONE, ActionLimits, reachable
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

Shaped = Sequence[float | None] | Mapping[str, float | Sequence[float | None] | None]

_NO_FORECAST = np.empty((0, 0), np.float32)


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


def unit_quaternions(rows: Reals, interface: Interface, place: Callable[[int], str]) -> Reals:
    """With the one length and sign that a model knows. `place` names a row in a message."""
    columns = list(interface.kinds.quaternion)
    lengths = np.sqrt(np.square(rows[:, columns]).sum(axis=1))
    for row in np.flatnonzero(np.abs(lengths - 1) > rotations.UNIT_TOLERANCE)[::-1].tolist():
        raise InvalidRequest(
            f"{place(row)}: the quaternion {', '.join(interface.columns[at] for at in columns)} has a length of "
            f"{lengths[row]:.3g}; expected 1. Check the columns' order, and that the attitude is known",
            field=place(row),
        )
    rows[:, columns] = rotations.canonical(rows[:, columns])
    return rows


class Past(NamedTuple):
    """Consecutive observations that end with the present one, and a row fewer of inputs: see `Dynamics.encode`."""

    observations: Reals
    actions: Floats


class Reader:
    """Reads requests to one model."""

    def __init__(self, interface: Interface) -> None:
        self._interface, self._size, self._action_size = interface, interface.observation_size, interface.action_size
        ends = np.cumsum([entry.size for entry in interface.observation]).tolist()
        entries = zip(interface.observation, ends, strict=True)
        self._columns = {entry.name: slice(end - entry.size, end) for entry, end in entries}
        self._scalars = all(entry.size == 1 for entry in interface.observation)
        self._keyed = lru_cache(32)(self._keyed_by)
        self._middle, self._half = interface.action_scaling
        self._no_actions = np.empty((0, self._action_size))
        self._bounds = ActionLimits(np.array(interface.action_low), np.array(interface.action_high))
        self._unit_bounds = self._in_units(self._bounds)

    def rows(self, rows: Sequence[Shaped], field: str, *, partial: bool = False, indexed: bool = True) -> Reals:
        """`flatten` for each row."""
        if (table := self._alike(rows, partial)) is not None:
            return table
        places = [f"{field}[{index}]" for index in range(len(rows))] if indexed else [field]
        return np.array(
            [flatten(row, self._interface, at, partial=partial) for row, at in zip(rows, places, strict=True)]
        )

    def weights(self, given: Shaped) -> Reals:
        """A column that is left out has 1, and one that is null has 0."""
        weights = np.nan_to_num(self.rows([given], "goal_weights", partial=True, indexed=False)[0])
        for name in self._columns.keys() - given.keys() if isinstance(given, Mapping) else ():
            weights[self._columns[name]] = 1
        if (weights < 0).any():
            column = self._interface.columns[weights.argmin()]
            raise InvalidRequest(f"goal_weights is negative for {column}; expected 0 or more", field="goal_weights")
        return weights

    def past(self, request: PlanRequest, wanted: int) -> Past:
        """With up to `wanted` rows of the request's history."""
        history, interface = request.history or [], self._interface
        first = max(0, len(history) - wanted)
        observations = self._alike([*history[first:], request.observation], partial=False)
        if observations is None:
            present = flatten(request.observation, interface, "observation")
            earlier = (flatten(row, interface, f"history[{at}]") for at, row in enumerate(history[first:], first))
            observations = np.array([*earlier, present])
        if interface.kinds.quaternion:
            last = len(observations) - 1
            unit_quaternions(
                observations, interface, lambda at: f"history[{first + at}]" if at < last else "observation"
            )
        if request.past_actions is None:
            actions = np.full((len(observations) - 1, self._action_size), math.nan)
            if history and request.previous_action is not None and not request.pending_actions:
                actions[-1] = as_vector(request.previous_action, self._action_size, "previous_action")
        elif (spare := len(request.past_actions) - len(history)) == 0 or (spare > 0 and request.min_hold):
            # A switch's run is also counted through decisions whose readings were lost.
            actions = self.actions(request.past_actions, "past_actions")[spare + first :]
        else:
            raise InvalidRequest(
                f"past_actions has {len(request.past_actions)} rows, and history has {len(history)}; "
                "expected the action that ran from each row of history",
                field="past_actions",
            )
        if interface.disturbances:
            inputs = np.hstack([actions, past_disturbances(request, interface, len(actions))])
            return Past(observations, interface.bounded_inputs(inputs))
        return Past(observations, self.unit_actions(actions, len(actions)))

    def actions(self, rows: list[list[float]] | None, field: str) -> Reals:
        return as_matrix(rows, self._action_size, field) if rows else self._no_actions

    def unit_forecast(self, forecast: Reals) -> Floats:
        if not len(forecast):
            return _NO_FORECAST
        inputs = np.hstack([np.zeros((len(forecast), self._action_size)), forecast])
        return self._interface.bounded_inputs(inputs)[:, self._action_size :]

    def unit_actions(self, actions: Reals, count: int) -> Floats:
        """For the model, which has seen no action beyond its bounds. Cut to `count` rows, or with the last repeated."""
        unit = np.empty((count, self._action_size), np.float32)
        if count:
            _to_units(actions, self._middle, self._half, unit)
        return unit

    def limits(self, request: PlanRequest, pending: Reals) -> tuple[ActionLimits, ActionLimits]:
        """In the robot's units, and in the model's. Those hold only to rounding, so the first have the last word."""
        previous = NONE
        if request.previous_action is not None:
            previous = as_vector(request.previous_action, self._action_size, "previous_action")
        previous = pending[-1] if len(pending) else previous
        low, high, change, _ = self._bounds
        if request.action_low is None and request.action_high is None and request.max_action_change is None:
            return ActionLimits(low, high, change, previous), self._unit_bounds
        low, high = self._tightened(request)
        if request.max_action_change is not None:
            change = self._per_action(request.max_action_change, "max_action_change")
        limits = ActionLimits(low, high, change, previous)
        _check_reach(limits, "pending_actions" if len(pending) else "previous_action")
        return limits, self._in_units(limits)

    def _alike(self, rows: Sequence[Any], partial: bool) -> Reals | None:
        """Rows that are all of one shape are converted at once, which is far quicker. None for any others."""
        first, count = rows[0], len(rows)
        if set(map(type, rows)) != {type(first)} or set(map(len, rows)) != {len(first)}:
            return None
        try:
            if type(first) is not dict:
                return within_float32(_table(rows, self._size), "")
            if self._scalars and len(first) > 1:
                getter, columns = self._keyed(tuple(first))
                given = within_float32(_table(list(map(getter, rows)), len(first)), "")
                if len(first) == self._size:
                    return given
                table = np.full((count, self._size), math.nan)
                table[:, columns] = given
                return table if partial else None
            table = np.full((count, self._size), math.nan)
            for name in first:
                part = table[:, self._columns[name]]
                part[...] = np.array(list(map(itemgetter(name), rows)), np.float64).reshape(part.shape)
            return within_float32(table, "") if partial or len(first) == len(self._columns) else None
        except (ValueError, TypeError, KeyError, InvalidRequest):
            return None

    def _keyed_by(self, names: tuple[str, ...]) -> tuple[Callable[[Any], Any], NDArray[np.intp]]:
        """What takes these scalars from a row in the model's order, and their columns. Raises KeyError."""
        ordered = sorted(names, key=lambda name: self._columns[name].start)
        return itemgetter(*ordered), np.array([self._columns[name].start for name in ordered])

    def _per_action(self, value: float | list[float], field: str) -> Reals:
        return as_vector(value if isinstance(value, list) else [value] * self._action_size, self._action_size, field)

    def _tightened(self, request: PlanRequest) -> tuple[Reals, Reals]:
        """A request can only tighten the model's bounds."""
        low, high, _, _ = own = self._bounds
        if request.action_low is not None:
            low = np.maximum(low, self._per_action(request.action_low, "action_low"))
        if request.action_high is not None:
            high = np.minimum(high, self._per_action(request.action_high, "action_high"))
        if np.count_nonzero(low > high):
            index = (low > high).argmax()
            raise InvalidRequest(
                f"action_low and action_high leave nothing for action {index}: at least {low[index]:g} and at most "
                f"{high[index]:g}, within the model's [{own.low[index]:g}, {own.high[index]:g}]",
                field=[name for name in ("action_low", "action_high") if getattr(request, name) is not None],
            )
        return low, high

    def _in_units(self, limits: ActionLimits) -> ActionLimits:
        unit = self._interface.unit_actions
        low, high = self.unit_actions(np.array([limits.low, limits.high]), 2).astype(np.float64)
        if not len(limits.max_change):
            return ActionLimits(low, high)
        change = unit(limits.low + limits.max_change) - unit(limits.low)
        return ActionLimits(low, high, change, unit(limits.previous) if len(limits.previous) else NONE)


def _table(rows: Sequence[Sequence[float | None]], width: int) -> Reals:
    if len(rows[0]) != width:
        raise ValueError
    return np.fromiter(chain.from_iterable(rows), np.float64, len(rows) * width).reshape(-1, width)


def _check_reach(limits: ActionLimits, source: str) -> None:
    """`source` is the field that gave the action before."""
    low, high, changes, previous = (each.tolist() for each in limits)
    if min(changes, default=0) < 0:
        raise InvalidRequest(f"max_action_change is {min(changes):g}; expected 0 or more", field="max_action_change")
    for index, (before, change) in enumerate(zip(previous, changes, strict=False)):
        nearest = min(max(before, low[index]), high[index])
        if reachable(nearest, before, change) != nearest:
            raise InvalidRequest(
                f"max_action_change and the bounds cannot both hold: action {index} was {before:g} and may "
                f"change by {change:g}, but must lie in [{low[index]:g}, {high[index]:g}]",
                field=["max_action_change", source],
            )


@kernel("f8[:, ::1], f8[::1], f8[::1], f4[:, ::1]")
def _to_units(actions: Reals, middle: Reals, half: Reals, out: Floats) -> None:
    for row in range(len(out)):
        for which in range(len(middle)):
            unit = (actions[min(row, len(actions) - 1), which] - middle[which]) / (half[which] or math.inf)
            out[row, which] = 1 if unit > 1 else -1 if unit < -1 else unit
