"""Whether float32 can hold an imported model's steps at the present observation."""

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.errors import InvalidRequest
from rhoplan.planning.samples import extremes
from rhoplan.planning.task import Task, Work
from rhoplan.runtime.dynamics import Dynamics

_COARSE = 2e-4  # In goal units: a column that is rounded by less is not looked at.
_FEWEST = 20  # Roundings in the quickest step of a column. With fewer, slow motion is lost whole.
_PROBE, _LONGEST_PROBE = 100, 0.3  # A probe should move a column by this many roundings of its quickest step.


def rounded_columns(model: Dynamics, task: Task, z: Floats) -> list[int]:
    """Those that the task reads, and that are so large that their rounding may matter."""
    if not model.manifest.imported:
        return []
    coarse = np.flatnonzero(np.spacing(np.abs(z[0])) > _COARSE * np.array(model.manifest.goal_units[: z.shape[1]]))
    aimed = task.tracking.columns if task.tracking else ()
    return [at for at in coarse.tolist() if at in aimed or task.signals.observations[at] in task.program.signals]


def probe_length(model: Dynamics, z: Floats, columns: list[int], horizon: int, forecast: Floats) -> Work[float]:
    """The shortest whose effect on these columns is not lost. Raises InvalidRequest if whole steps are."""
    interface, nearer = model.manifest.interface, z.copy()
    nearer[:, columns] /= 4096  # Only there can a column whose steps are lost be told from one that is constant.
    plans = extremes(horizon, interface.action_size)
    if len(forecast):
        plans = np.concatenate([plans, forecast[:horizon, None].repeat(plans.shape[1], axis=1)], axis=2)
    starts = np.r_[z, nearer].repeat(plans.shape[1], axis=0)
    states = yield from model.roll_out(starts, np.concatenate([plans, plans], axis=1), model.depths[-1])
    quickest = np.fmax.reduce(np.abs(np.diff(states[..., columns], axis=0)).reshape(-1, len(columns)))
    roundings = np.where(quickest > 0, quickest, np.inf) / np.spacing(np.abs(z[0, columns]))
    lost = [column for column, count in zip(columns, roundings, strict=True) if count < _FEWEST]
    if lost and not model.manifest.tol:  # A derivative is summed in float64, and held to its tolerance.
        names, value = ",".join(interface.columns[column] for column in lost), z[0, lost[0]]
        raise InvalidRequest(
            f"float32 holds {interface.columns[lost[0]]} = {value:.7g} only to {abs(np.spacing(value)):.2g}, so this "
            f"model's graph loses its steps. Import it with --invariant {names} if the motion is the same at any "
            "level, or else count from a nearer origin",
            field="observation",
        )
    return float(np.fmin(_LONGEST_PROBE, _PROBE / roundings.min()))
