"""The default weight of the charge for changing the action, for dynamics in units that we know nothing of."""

from typing import Any

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import Interface
from rhoplan.engine.local import Local
from rhoplan.errors import RhoplanError
from rhoplan.runtime.dynamics import Reals
from rhoplan_training.models.imported.plausibility import column_units
from rhoplan_training.models.imported.probes import usual_fields, usual_inputs

_SHARE = 0.25
_STARTS = 7
_UNMOVED = 1e-5  # Of a column's own size: float32's rounding.


def default_smoothing(model: Local, interface: Interface, observations: Floats, units: tuple[float, ...]) -> float:
    """In proportion to the square of how far the actions move the column that they move least, in goal `units`.

    A fixed weight that calms a drone, in metres, would outweigh every goal of a stage that moves by millimetres.
    `observations` are states to try from.
    """
    _, middle, high = (each[: interface.action_size] for each in usual_inputs(interface))
    pushes = np.where(np.eye(len(high), dtype=bool), high, middle)

    def path(start: Floats, action: Reals) -> Floats:
        held: dict[str, Any] = {"action_low": action, "action_high": action, "candidates": 1, "iterations": 1}
        plan = model.plan(start, costs={"none": "0"}, preset="full", predict=True, **held, **usual_fields(interface))
        return np.array(plan.raw["predicted_observations"], dtype=float)

    reaches = []
    for start in observations[np.linspace(0, len(observations) - 1, _STARTS).astype(int)]:
        try:
            idle = path(start, middle)
            pushed = np.array([path(start, action) for action in pushes])
        except RhoplanError:  # The dynamics may not hold at a made-up state.
            continue
        reach = np.sqrt(np.square(interface.kinds.difference(pushed, idle)).mean(axis=1)).max(axis=0)
        if np.isfinite(reach).all():
            reaches.append(np.where(reach > _UNMOVED * np.abs(idle).max(axis=0), reach, 0))
    moved = np.median(reaches, axis=0) / column_units(interface, units) if reaches else np.zeros(1)
    return float(f"{_SHARE * moved[moved > 0].min() ** 2:.2g}") if moved.any() else 0.0
