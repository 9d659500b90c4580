"""What step doubling does to one trained model, in the terms of "Depth on Demand"."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from rhoplan.flow import Render, Status, step_doubling, uniform_grid
from rhoplan.flow.render import Reals
from rhoplan.runtime.flow_model import FlowModel
from rhoplan_training.models.flow.examples import Classes, Examples, Values

TOLERANCES = (0.3, 0.1, 0.03, 0.01, 0.003)
REFERENCE_STEPS = 256


class AtTolerance(BaseModel):
    """Shares of the held-out inputs, and means over them."""

    tol: float
    agreement: float  # With the reference's verdicts.
    accuracy: float
    accepted_steps: float
    leapfrog_calls: float
    field_evaluations: float
    least_calls: int
    most_calls: int


class Run(BaseModel):
    data: str
    seed: int
    trained_accuracy: float
    reference_accuracy: float
    tolerances: list[AtTolerance]
    margin_correlation: float  # Pearson's, with leapfrog calls at the tightest tolerance; so is the next.
    force_correlation: float


@dataclass(frozen=True)
class Effort:
    """For each input, at the tightest tolerance."""

    calls: Values
    difficulty: Values  # −log of the gap between the reference's two largest logits.
    force: Values  # The mean length of the force along the accepted path.


def render(model: FlowModel, inputs: Values, *, tol: float = 0, steps: int = 0, trace: bool = False) -> Render:
    def force(q: Reals, _: object) -> Reals:
        return model.force(q)

    q, p = model.encode(inputs)
    if steps:
        return uniform_grid(force, q, p, model.manifest.span, steps)
    return step_doubling(force, q, p, model.manifest.span, tol, trace=trace)


def verdicts(model: FlowModel, end: Render) -> Classes:
    """−1, which is never right, for an input that did not finish."""
    return np.where(end.status == Status.OK, model.probabilities(end.q, end.p).argmax(axis=1), -1)


def measure(model: FlowModel, heldout: Examples) -> tuple[Run, Effort]:
    reference = render(model, heldout.inputs, steps=REFERENCE_STEPS)
    expected = verdicts(model, reference)
    tolerances = []
    for tol in TOLERANCES:
        end = render(model, heldout.inputs, tol=tol, trace=tol == TOLERANCES[-1])
        found = verdicts(model, end)
        tolerances.append(
            AtTolerance(
                tol=tol,
                agreement=np.mean(found == expected),
                accuracy=np.mean(found == heldout.classes),
                accepted_steps=end.accepted_steps.mean(),
                leapfrog_calls=end.leapfrog_calls.mean(),
                field_evaluations=end.field_evaluations.mean(),
                least_calls=end.leapfrog_calls.min(),
                most_calls=end.leapfrog_calls.max(),
            )
        )

    second, best = np.log(np.sort(model.probabilities(reference.q, reference.p))[:, -2:]).T
    effort = Effort(
        calls=end.leapfrog_calls.astype(np.float64),
        difficulty=-np.log(best - second + 1e-9),
        force=np.array([np.linalg.norm(path.force, axis=1).mean() for path in end.trajectories or ()]),
    )
    trained = verdicts(model, render(model, heldout.inputs, steps=model.manifest.steps))
    run = Run(
        data=model.manifest.provenance.source,
        seed=model.manifest.provenance.seed,
        trained_accuracy=np.mean(trained == heldout.classes),
        reference_accuracy=np.mean(expected == heldout.classes),
        tolerances=tolerances,
        margin_correlation=np.corrcoef(effort.calls, effort.difficulty)[0, 1],
        force_correlation=np.corrcoef(effort.calls, effort.force)[0, 1],
    )
    return run, effort


def over_seeds(runs: list[Run], field: str) -> NDArray[np.float64]:
    """The mean of one field of `AtTolerance`, for each tolerance."""
    return np.mean([[getattr(entry, field) for entry in run.tolerances] for run in runs], axis=0)


def slope(steps: NDArray[np.float64], tolerances: tuple[float, ...] = TOLERANCES) -> float:
    """Of log steps against log tolerance, by least squares."""
    return float(np.polyfit(np.log(tolerances), np.log(steps), 1)[0])
