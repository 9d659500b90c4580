"""From a request's goal, reference, costs and constraints to a task. The server and calibration both build it here."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from rhoplan.bundle.extent import Extent
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.inputs import flatten, flatten_rows
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.errors import InvalidRequest, quote
from rhoplan.planning.expressions import BadExpression, parse
from rhoplan.planning.task import OBJECTIVE, Task
from rhoplan.planning.terms import Caution, Constraint, Cost, Return, Smoothing, Term, Tracking
from rhoplan.planning.vocabulary import Vocabulary
from rhoplan.runtime.dynamics import Reals

MAX_EXPRESSIONS = 32

_BUILT_IN = (OBJECTIVE, "_smoothing", "_caution", "_anchor")
_MAX_NAME = 100
_FAR = 2.0  # In goal units, the whole range of the data.

S = TypeVar("S", Cost, Constraint)


def tracks(request: PlanRequest, manifest: WorldModelManifest) -> bool:
    """Whether a goal or a reference takes the place of the learned reward."""
    return request.goal is not None or request.reference is not None or manifest.goal is not None


def task_of(request: PlanRequest, manifest: WorldModelManifest, horizon: int, observation: Reals) -> Task:
    """`observation` is the present one, flat."""
    interface, weight, paper = manifest.interface, request.task_weight, request.preset == "paper"
    terms: dict[str, Term] = {}
    if tracks(request, manifest):
        terms[OBJECTIVE] = _tracking(request, manifest, horizon, observation)
    elif request.goal_weights is not None:
        raise InvalidRequest("goal_weights needs a goal or a reference, and this model has no default goal")
    elif "reward" in manifest.heads:
        terms[OBJECTIVE] = Return(weight, manifest.search.discount, "value" in manifest.heads and not paper)
    elif not request.costs and request.preset != "policy":
        raise InvalidRequest(
            "this model learned no reward and has no default goal: send a `goal`, a `reference` or `costs`"
        )
    if smoothing := weight * _or(request.smoothing, 0 if paper else manifest.search.smoothing):
        half_range = np.subtract(interface.action_high, interface.action_low) / 2
        terms["_smoothing"] = Smoothing(math.sqrt(smoothing) / np.where(half_range > 0, half_range, np.inf))
    if caution := weight * _or(request.caution, 0 if paper else manifest.search.caution):
        terms["_caution"] = _caution(manifest.extent, interface, caution, manifest.goal_units)
    if not weight:
        if not request.costs and not request.constraints:
            raise InvalidRequest("a task_weight of 0 leaves nothing to plan for: add `costs` or `constraints`")
        terms.clear()
    if not (request.costs or request.constraints or request.parameters):
        return Task(terms)
    if (count := len(request.costs or ()) + len(request.constraints or ())) > MAX_EXPRESSIONS:
        raise InvalidRequest(f"costs and constraints have {count:,} expressions, and the limit is {MAX_EXPRESSIONS}")
    with _blaming("parameters"):
        vocabulary = Vocabulary(interface, request.parameters or {}, horizon)
    terms |= _stated(Cost, "costs", request.costs or {}, vocabulary)
    return Task(terms, _stated(Constraint, "constraints", request.constraints or {}, vocabulary))


def _tracking(request: PlanRequest, manifest: WorldModelManifest, horizon: int, observation: Reals) -> Tracking:
    interface = manifest.interface
    if request.reference is None:
        shaped = manifest.goal if request.goal is None else request.goal
        field, targets = "goal", flatten(shaped or (), interface, "goal", partial=True)[None]
    elif request.goal is not None:
        raise InvalidRequest("goal and reference cannot both be given: a reference's last row is held as a goal")
    else:
        field, targets = "reference", flatten_rows(request.reference[:horizon], interface, "reference", partial=True)
    weights = np.ones(interface.observation_size)
    if request.goal_weights is not None:
        weights = np.nan_to_num(flatten(request.goal_weights, interface, "goal_weights", partial=True))
    if (weights < 0).any():
        raise InvalidRequest(f"goal_weights is negative for {interface.columns[weights.argmin()]}; expected 0 or more")
    ignored = np.isnan(targets)
    weights = np.where(ignored, 0, weights)[:, interface.frame_columns]
    # A reference may be empty here and have waypoints beyond the horizon.
    if not weights.any() and len(request.reference or ()) <= horizon:
        raise InvalidRequest(f"the {field} cares about nothing: give at least one entry a number and a weight above 0")
    columns, steps = np.flatnonzero(weights.any(axis=0)), np.minimum(np.arange(horizon), len(targets) - 1)
    weights = request.task_weight * weights[steps][:, columns].T
    frames = interface.frame(np.where(ignored, 0, targets))[steps][:, columns].T
    gains = np.sqrt(weights) / np.array(manifest.goal_units)[columns, None]
    forfeit = np.zeros(horizon)
    if "termination" in manifest.heads:  # More than staying here, and more than any place in the data.
        forfeit = (np.square(gains * (interface.frame(observation)[columns, None] - frames)) + _FAR**2 * weights).sum(0)
    return Tracking(columns, frames, gains, forfeit)


def _caution(extent: Extent | None, interface: Interface, weight: float, units: tuple[float, ...]) -> Caution:
    if extent is None:
        raise InvalidRequest("caution needs the data that a model learned from, and this one was imported without any")
    columns = np.flatnonzero(extent.limited(interface))
    low, high, unit = np.array([extent.low, extent.high, units])[:, columns]
    return Caution(columns, low, high, math.sqrt(weight) / unit)


def _stated(kind: type[S], field: str, texts: Mapping[str, str], vocabulary: Vocabulary) -> dict[str, S]:
    stated = {}
    for name, text in texts.items():
        with _blaming(f"{field}[{quote(name)}], {quote(text, 80)}"):
            if name in _BUILT_IN or len(name) > _MAX_NAME:
                raise BadExpression(f"its name is a built-in charge's, or has over {_MAX_NAME} characters")
            expression = parse(text, comparison=kind is Constraint)
            stated[name] = kind(expression, {each: vocabulary.reader(each) for each in expression.names})
    return stated


@contextmanager
def _blaming(place: str) -> Iterator[None]:
    try:
        yield
    except BadExpression as error:
        raise InvalidRequest(f"{place}: {error}") from None


def _or(given: float | None, default: float) -> float:
    return default if given is None else given
