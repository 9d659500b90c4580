"""What a graph does where random rows never go: at rest, at the actions' bounds, and far along an invariant column."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Floats
from rhoplan.bundle.interface import Interface
from rhoplan.errors import quote

Run = Callable[[Floats, Floats], Floats]  # A graph, on observations and inputs: the actions, and then any disturbances.

SHIFTS = (1.0, -1.0, 10.0, -10.0, 100.0, -100.0)  # For a column of which no log says where it goes.
_PLAINLY = 0.1  # Of an output's usual change. A network that was shown the column follows it a little.
_ROUNDING = 8 * float(np.finfo(np.float32).eps)
_STATES = 8


def usual_inputs(interface: Interface) -> tuple[NDArray[np.float64], ...]:
    """Inputs with the actions at their lower bounds, midway, and at their upper ones. The disturbances stay midway."""
    felt = [(each.low + each.high) / 2 for each in interface.disturbances]
    low, high = np.array([[*interface.action_low, *felt], [*interface.action_high, *felt]])
    return low, interface.on_levels((low + high) / 2), high


def usual_fields(interface: Interface) -> dict[str, Any]:
    """What a request needs to say of the disturbances."""
    felt = usual_inputs(interface)[1][interface.action_size :].tolist()
    return {"disturbances": dict(zip(interface.disturbance_names, felt, strict=True))} if felt else {}


def at_rest(interface: Interface, rows: int) -> Floats:
    """Observations that are all 0, but for a quaternion's w."""
    states = np.zeros((rows, interface.observation_size), np.float32)
    states[:, list(interface.kinds.quaternion[3:])] = 1
    return states


def not_finite_at(run: Run, interface: Interface, states: Floats, outputs: Sequence[str]) -> list[str]:
    """Which outputs are NaN or infinite at rest, and at a bound. `states` are some at which the graph works."""
    low, middle, high = np.array(usual_inputs(interface), np.float32)
    idle = interface.on_levels(np.zeros_like(low).clip(low, high)).astype(np.float32)
    faults = []

    def note(results: Floats, place: str) -> None:
        if names := [quote(outputs[at]) for at in np.flatnonzero(~np.isfinite(results).all(axis=0)).tolist()]:
            faults.append(f"for {', '.join(names[:8])} {place}")

    rest = at_rest(interface, 2)
    note(run(rest, np.stack([idle, middle])), "at rest, where every observation is 0")
    states = np.concatenate([rest[:1], states[:_STATES]])
    states = states[np.isfinite(run(states, np.tile(middle, (len(states), 1)))).all(axis=1)]
    for side, bound in (("lower", low), ("upper", high)) if len(states) else ():
        before = len(faults)
        for index, name in enumerate(interface.action_names):
            action = np.where(np.arange(len(bound)) == index, bound, middle)
            note(run(states, np.tile(action, (len(states), 1))), f"with {quote(name)} at its {side} bound")
        if len(faults) == before:
            note(run(states, np.tile(bound, (len(states), 1))), f"with every action at its {side} bound")
    return faults


@np.errstate(all="ignore")
def quickest_steps(run: Run, interface: Interface, horizon: int) -> Floats:
    """Of each column, from rest, with the actions held at their bounds. `run` gives the next observations."""
    actions, states = np.array(usual_inputs(interface)[::2], np.float32), [at_rest(interface, 2)]
    for _ in range(horizon):
        if not np.isfinite(states[-1]).all():
            break
        states.append(run(states[-1], actions))
    return np.fmax.reduce(np.abs(np.diff(states, axis=0)), axis=(0, 1))


@np.errstate(all="ignore")
def dependence(
    run: Run, states: Floats, actions: Floats, column: int, shifts: Sequence[float], *, carries: bool
) -> tuple[int, float] | None:
    """An output that plainly depends on `column`, which is 0 in `states`, and a value of it that shows this.

    A graph that `carries` the state gives the next one, so that column of its output moves along.
    """

    def change(shift: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        moved = states.copy()
        moved[:, column] = shift
        results = run(moved, actions).astype(np.float64)
        return results - moved if carries else results, _ROUNDING * np.abs(results)

    usual, rounding = change(0.0)
    scale = np.sqrt(np.square(np.nan_to_num(usual, posinf=0, neginf=0)).mean(axis=0))
    for shift in shifts:
        found, more_rounding = change(shift)
        gaps = np.nan_to_num(np.maximum(np.abs(found - usual) - rounding - more_rounding, 0))
        differs = np.sqrt(np.square(gaps).mean(axis=0)) > _PLAINLY * scale
        differs |= (np.isfinite(found) != np.isfinite(usual)).any(axis=0)
        if differs.any():
            return int(differs.argmax()), shift
    return None
