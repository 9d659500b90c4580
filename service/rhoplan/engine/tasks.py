"""From a request's goal, reference, costs and constraints to a task. The server and calibration both build it here."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.goals import Goals
from rhoplan.engine.inputs import Reader
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.spare import Spare, spare_columns
from rhoplan.errors import InvalidRequest, quote
from rhoplan.planning.budget import MOST_CUTS, TaskSize
from rhoplan.planning.expressions import BadExpression
from rhoplan.planning.interpreter import Places
from rhoplan.planning.program import MOST_COMPARISONS, Expression, Program
from rhoplan.planning.signals import Signals
from rhoplan.planning.task import ANCHOR, BUILT_IN, CAUTION, OBJECTIVE, REST, SMOOTHING, Task
from rhoplan.planning.terms import Forfeit, Return
from rhoplan.planning.tracking import LAST_PART, Tracking
from rhoplan.planning.vocabulary import FINAL, Vocabulary
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.frame_kernels import EULER

MAX_EXPRESSIONS = 32

_MAX_NAME = 100
_RECENT = 16  # Observations that show whether the robot drifts.
_FAR = 2.0  # In goal units, the whole range of the data.
# A model with a value plans only a few decisions, and leaves the rest to that. A goal has no value to lean on.
_GOAL_HORIZON = 20
# How many times over smoothing grows at one goal unit from the target. Only a learned model has errors for a plan to
# work on, and most of all where a constraint denies it the plain way.
_CALMING, _CALMING_IF_CONSTRAINED = 3.0, 30.0

Texts = tuple[tuple[str, str], ...]


class Statement(NamedTuple):
    """What a task is made of, but for the numbers that change from one decision to the next."""

    tracks: bool  # Whether a goal or a reference takes the place of the learned reward.
    weight: float
    smoothing: float | None
    caution: float | None
    costs: Texts
    constraints: Texts
    parameters: tuple[str, ...]

    @classmethod
    def of(cls, request: PlanRequest, manifest: WorldModelManifest) -> "Statement":
        costs, constraints = request.costs or {}, request.constraints or {}
        if (count := len(costs) + len(constraints)) > MAX_EXPRESSIONS:
            raise InvalidRequest(
                f"costs and constraints have {count:,} expressions, and the limit is {MAX_EXPRESSIONS}",
                field=["costs", "constraints"],
            )
        tracks = request.goal is not None or request.reference is not None or manifest.goal is not None
        if request.goal_weights is not None and not tracks:
            raise InvalidRequest(
                "goal_weights needs a goal or a reference, and this model has no default goal", field="goal_weights"
            )
        texts = tuple(costs.items()), tuple(constraints.items()), tuple(request.parameters or ())
        return cls(tracks, request.task_weight, request.smoothing, request.caution, *texts)


class Template(NamedTuple):
    """A statement, compiled for one horizon. Requests share it, so its arrays are never written."""

    program: Program
    places: Places
    bands: Reals
    parameters: Reals
    charges: tuple[int, ...]
    observes: bool
    reward: Return | None
    smoothing: float
    smoothing_gains: Reals
    tracks: bool
    bare: bool
    horizon: int  # The decisions that the reply has. The bands may look further.
    size: TaskSize
    spare: tuple[tuple[Spare, int, float], ...]  # Each with its band, and that band's gain while it is idle.


class Tasks:
    """One model's. `usual_horizon` is how far a plan must see to reach a goal."""

    def __init__(self, manifest: WorldModelManifest, reader: Reader, heldout: Sequence[Episode]) -> None:
        self._manifest, self._goals, interface = manifest, Goals(manifest.interface, reader), manifest.interface
        leans_on_value = "value" in manifest.heads and manifest.goal is None
        self.usual_horizon = max(manifest.search.horizon, _GOAL_HORIZON * leans_on_value)
        self.signals = Signals.of(interface)
        self._units, self._reach = _scales(manifest, heldout, self.usual_horizon)
        self._spare = spare_columns(manifest, heldout)
        self._ones = np.ones(len(self._reach))
        self._vocabulary = lru_cache(64)(lambda parameters: Vocabulary(interface, parameters))
        self._expression = lru_cache(256)(self._compile)

    def template(self, statement: Statement, horizon: int, lookahead: int, *, bare: bool, anchored: bool) -> Template:
        """See `Preset.bare`. `anchored` is whether the search starts from a prior's plan."""
        manifest, signals, weight = self._manifest, self.signals, statement.weight
        search, reward = manifest.search, None
        if weight and not statement.tracks and "reward" in manifest.heads:
            reward = Return(weight, search.discount, "value" in manifest.heads and not bare)
        smoothing = weight * _or(statement.smoothing, 0 if bare else search.smoothing)
        caution = weight * _or(statement.caution, 0 if bare else search.caution)
        anchor, tracks = weight * search.anchor * anchored, statement.tracks and weight > 0

        bands: list[tuple[int, int, int, float, float, float]] = []  # Signal, term, lag; low, high, gain.
        if tracks:
            bands += [(signal, OBJECTIVE, 0, 0, 0, 0) for signal in signals.aimed]
            columns = range(signals.size)[signals.columns]
            bands += [(signal, REST, max(1, lookahead // LAST_PART), 0, 0, 0) for signal in columns]
        per_action = [1 / half if half else 0 for half in manifest.interface.action_scaling[1].tolist()]
        if smoothing:
            changes = zip(signals.changes, per_action, strict=True)
            bands += [(signal, SMOOTHING, 0, 0, 0, math.sqrt(smoothing) * unit) for signal, unit in changes]
        program, spare = self._program(statement), []
        if caution:
            bands += self._caution(caution)
            for each in (each for each in self._spare if tracks and not each.is_named(program, signals)):
                spare.append((each, len(bands), math.sqrt(caution) / manifest.goal_units[each.column]))
                bands.append((signals.observations[each.column], CAUTION, 0, each.low, each.high, 0))
        if anchor:
            gain, actions = math.sqrt(anchor / len(per_action)), zip(signals.actions, per_action, strict=True)
            bands += [(signal, ANCHOR, 0, 0, 0, gain * unit) for signal, unit in actions]
        table = np.array(bands, np.float64).reshape(-1, 6)
        parameters = np.zeros((1 + len(manifest.interface.disturbances) + len(statement.parameters), lookahead))
        parameters[FINAL, horizon - 1] = 1
        one_sided = len(signals.frame) * bool(caution) + program.kinks + MOST_CUTS * program.curved
        return Template(
            program=program,
            places=table[:, :3].astype(np.int64),
            bands=table[:, 3:].T[..., None].repeat(lookahead, axis=2),
            parameters=parameters,
            charges=tuple(term for term, by in ((SMOOTHING, smoothing), (CAUTION, caution), (ANCHOR, anchor)) if by),
            observes=tracks or caution > 0 or not program.signals.isdisjoint(signals.observations),
            reward=reward,
            smoothing=smoothing,
            smoothing_gains=table[table[:, 1] == SMOOTHING, 5],
            tracks=tracks,
            bare=bare,
            horizon=horizon,
            spare=tuple(spare),
            size=TaskSize(
                signals.size, signals.size + len(table) + len(program.code), one_sided + len(program.inequalities)
            ),
        )

    def task(self, template: Template, request: PlanRequest, recent: Reals, forecast: Reals) -> Task:
        """`recent` are consecutive observations, ending with the present one. `forecast` is of the plan's decisions."""
        program, places, bands, parameters, charges, observes, reward = template[:7]
        if request.parameters or len(forecast):
            parameters, first = parameters.copy(), FINAL + 1 + forecast.shape[1]
            if len(forecast):
                parameters[FINAL + 1 : first] = forecast.T
            for row, (name, value) in zip(parameters[first:], (request.parameters or {}).items(), strict=True):
                if not isinstance(value, list):
                    row[:] = value
                elif value:
                    row[:], row[: len(value)] = value[-1], value[: len(row)]
                else:
                    raise InvalidRequest(
                        f"parameters: {quote(name)} is empty; expected a number, or one for each decision",
                        field="parameters",
                    )
        task = Task(self.signals, program, places, bands, parameters, charges, observes, reward)
        if template.tracks:
            self._track(task, template, request, recent)
        return task

    def _track(self, task: Task, template: Template, request: PlanRequest, recent: Reals) -> None:
        manifest, goals, signals, lookahead = self._manifest, self._goals, self.signals, task.bands.shape[2]
        if request.reference is None:
            shaped = manifest.goal if request.goal is None else request.goal
            field, targets = "goal", goals.targets([shaped or ()], "goal", recent[-1])
        elif request.goal is not None:
            raise InvalidRequest(
                "goal and reference cannot both be given: a reference's last row is held as a goal",
                field=["goal", "reference"],
            )
        else:
            field, targets = "reference", goals.targets(request.reference[:lookahead], "reference", recent[-1])
        weights = self._ones if request.goal_weights is None else goals.weights(request.goal_weights)
        weights = weights if request.task_weight == 1 else request.task_weight * weights
        calming = 0 if manifest.imported else _CALMING_IF_CONSTRAINED if task.program.comparisons else _CALMING
        recent = signals.columns_of(recent[-_RECENT:])
        if euler := range(len(signals.observations), len(weights)):
            task.euler = sum(1 << bit for bit, at in enumerate(euler) if not np.isnan(targets[:, at]).all())
        scales = self._units, signals.arrays.angles, signals.arrays.turns, self._reach, self.usual_horizon
        smoothing = template.smoothing, template.smoothing_gains, calming / request.task_weight
        drift = self._reach if manifest.extent else None
        task.tracking, task.bands = Tracking(targets, weights, recent, *scales, *smoothing, drift), task.bands.copy()
        cared, task.guided, task.resting = task.tracking.write(task.bands, guided=not template.bare)
        if template.spare:
            last, present = enumerate(zip(targets[-1].tolist(), weights.tolist(), strict=True)), recent[-1]
            aimed = {at for at, (target, weight) in last if weight and target == target}
            for each, band, gain in template.spare:
                if each.is_idle(aimed, present):
                    task.bands[2, band] = gain
        # A reference may be empty here and have waypoints beyond the horizon.
        if not cared and len(request.reference or ()) <= lookahead:
            raise InvalidRequest(
                f"the {field} cares about nothing: give at least one entry a number and a weight above 0", field=field
            )
        if "termination" in manifest.heads:  # More than staying here, and more than any place in the data.
            target, _, gains = task.bands[:, : len(self._units)]
            gaps = np.square(signals.kinds.frame(recent[-1])[:, None] - target) + (_FAR * self._units[:, None]) ** 2
            task.by_heads = Forfeit((np.square(gains) * gaps).sum(axis=0))

    def _caution(self, weight: float) -> list[tuple[int, int, int, float, float, float]]:
        extent, gains = self._manifest.extent, math.sqrt(weight) / np.array(self._manifest.goal_units)
        if extent is None:
            raise InvalidRequest(
                "caution needs the data that a model learned from, and this one was imported without any",
                field="caution",
            )
        limited = np.flatnonzero(extent.limited(self._manifest.interface))
        return [(self.signals.frame[at], CAUTION, 0, extent.low[at], extent.high[at], gains[at]) for at in limited]

    def _program(self, statement: Statement) -> Program:
        with _blaming("parameters", "parameters"):
            self._vocabulary(statement.parameters)
        compiled: dict[str, dict[str, Expression]] = {"costs": {}, "constraints": {}}
        for field, texts in (("costs", statement.costs), ("constraints", statement.constraints)):
            for name, text in texts:
                with _blaming(f"{field}[{quote(name)}], {quote(text, 80)}", field):
                    if name in BUILT_IN or len(name) > _MAX_NAME:
                        raise BadExpression(f"its name is a built-in charge's, or has over {_MAX_NAME} characters")
                    compiled[field][name] = self._expression(text, statement.parameters, field == "constraints")
        if (count := sum(len(each.results) for each in compiled["constraints"].values())) > MOST_COMPARISONS:
            raise InvalidRequest(
                f"constraints have {count:,} comparisons, and the limit is {MOST_COMPARISONS}", field="constraints"
            )
        return Program.of(**compiled)

    def _compile(self, text: str, parameters: tuple[str, ...], comparison: bool) -> Expression:
        return Expression.of(text, self._vocabulary(parameters), comparison=comparison)


def _scales(manifest: WorldModelManifest, heldout: Sequence[Episode], horizon: int) -> tuple[Reals, Reals]:
    """The unit of each aimed signal, and the most that each column has moved over `horizon` decisions."""
    kinds, size, units = manifest.interface.kinds, manifest.interface.observation_size, np.array(manifest.goal_units)
    reach, cosines = units[:size].copy(), units[size : size + len(kinds.angles)]
    for episode in heldout:
        values, lag = kinds.unwrapped(episode.observations), min(horizon, len(episode))
        reach = np.maximum(reach, np.abs(values[lag:] - values[: len(values) - lag]).max(axis=0))
    reach = kinds.isotropic(reach)
    if not kinds.quaternion:
        return units, reach
    turn = np.full(len(EULER), units[kinds.quaternion[0]])
    units[list(kinds.quaternion)] /= 2  # It moves by half of the angle.
    return np.r_[units[:size], turn, cosines, turn], np.r_[reach, np.inf * turn]


@contextmanager
def _blaming(place: str, field: str) -> Iterator[None]:
    try:
        yield
    except BadExpression as error:
        raise InvalidRequest(f"{place}: {error}", field=field) from None


def _or(given: float | None, default: float) -> float:
    return default if given is None else given
