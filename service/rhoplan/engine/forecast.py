"""A request's disturbances: their forecast, and their past."""

from collections.abc import Collection

import numpy as np

from rhoplan.bundle.interface import Interface
from rhoplan.engine.messages import as_matrix, within_float32
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, quote
from rhoplan.runtime.dynamics import Reals

NO_FORECAST = np.empty((0, 0))


def forecast_of(request: PlanRequest, interface: Interface, decisions: int) -> Reals:
    """(decisions, disturbances), from the present on."""
    if not (interface.disturbances or request.disturbances or request.past_disturbances):
        return NO_FORECAST
    if not interface.disturbances:
        field = "disturbances" if request.disturbances else "past_disturbances"
        raise InvalidRequest(f"this model has no disturbances, so it cannot use {field}", field=field)
    given, names = request.disturbances or {}, interface.disturbance_names
    _check_names(given.keys(), names, "disturbances")
    table = np.empty((len(names), decisions))
    for row, name in zip(table, names, strict=True):
        if (value := given[name]) == []:
            raise InvalidRequest(
                f"disturbances: {quote(name)} is empty; expected its present value, and then any forecast",
                field=f"disturbances.{name}",
            )
        values = value if isinstance(value, list) else [value]
        row[:], row[: len(values)] = values[-1], values[:decisions]
        within_float32(row, f"disturbances.{name}")
    return table.T


def past_disturbances(request: PlanRequest, interface: Interface, count: int) -> Reals:
    """For the last `count` rows of the history. Where they are not sent, they are taken to have been as now."""
    rows, names = request.past_disturbances, interface.disturbance_names
    if rows is None:
        return forecast_of(request, interface, 1).repeat(count, axis=0)
    if len(rows) != len(request.history or ()):
        raise InvalidRequest(
            f"past_disturbances has {len(rows)} rows, and history has {len(request.history or ())}; "
            "expected the disturbances at each row of history",
            field="past_disturbances",
        )
    flat = []
    for index, row in enumerate(rows):
        if isinstance(row, dict):
            _check_names(row.keys(), names, f"past_disturbances[{index}]")
        flat.append([row[name] for name in names] if isinstance(row, dict) else row)
    return as_matrix(flat, len(names), "past_disturbances")[len(rows) - count :]


def _check_names(given: Collection[str], names: list[str], field: str) -> None:
    unknown, missing = [name for name in given if name not in names], [name for name in names if name not in given]
    if unknown or missing:
        fault = f"has the unknown name {quote(unknown[0])}" if unknown else f"lacks {quote(missing[0])}"
        raise InvalidRequest(
            f"{field} {fault}; this model's disturbances are {', '.join(names)}",
            field=f"{field}.{(unknown or missing)[0][:100]}",
        )
