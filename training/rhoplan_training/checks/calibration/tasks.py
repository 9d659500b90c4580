"""Tasks such as users state at run time, drawn from a bundle's held-out episodes, and the error that judges each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.runtime.dynamics import Reals

# Seeds take turns among these. "Partial" means on the slowest columns alone, as when a user gives only a position.
KINDS = ("reference", "partial reference", "goal", "partial goal", "limit", "obstacle")

_CALM_SHARE = 0.1  # Of the states. Users ask a robot to go from rest to rest, and the slowest states are most like it.
_GOAL_DRAWS = 4  # The farthest is taken.
_LIMIT = 0.25  # A limited column is held within this many goal units of its median.
_OBSTACLE = 0.15  # Its radius, as a share of the way to the goal.
_BREACH = 5.0  # How much more a unit beyond a constraint counts than a unit from the target.
_DECISIONS_A_UNIT = 40  # Allowed for a journey. The data's quickest took half of that.
_LOST = 2.0  # The error of a decision after the episode has ended: the whole range of the data.
# Added to every error. Without it, two planners that are both as good as exact would have any ratio at all.
NEGLIGIBLE = 5e-4


class Moment(NamedTuple):
    episode: Episode
    now: int  # A row of its observations.

    @property
    def observation(self) -> Reals:
        return self.episode.observations[self.now].astype(np.float64)

    @property
    def inputs(self) -> Reals:
        return self.episode.actions[self.now].astype(np.float64)


@dataclass(frozen=True)
class StatedTask:
    """`targets` has a flat row for each decision, of which the last holds, with NaN for a column that is free."""

    start: Moment
    targets: Reals
    constraint: str | None = None
    # From observations to how far each is beyond the constraint, in goal units. Negative if it is kept.
    breach: Callable[[Reals], Reals] = field(default=lambda observations: np.zeros(len(observations)))
    settling: int = 0  # The first decisions, which are not judged.

    @property
    def rows(self) -> list[Any]:
        return np.where(np.isnan(self.targets), None, self.targets).tolist()  # type: ignore[call-overload]

    @property
    def fields(self) -> dict[str, Any]:
        """For /plan, but for a reference: a controller sends that a window at a time."""
        goal = {"goal": self.rows[0]} if len(self.targets) == 1 else {}
        return goal | ({"constraints": {"drawn": self.constraint}} if self.constraint else {})


def follows(seed: int) -> bool:
    """Whether this seed's task is a reference, which is judged once the robot has settled on it."""
    return KINDS[seed % len(KINDS)].endswith("reference")


class Tasks:
    def __init__(self, manifest: WorldModelManifest, episodes: Sequence[Episode]) -> None:
        self._manifest, self._episodes, interface = manifest, episodes, manifest.interface
        self._units = np.array(manifest.goal_units[: interface.observation_size])
        for cosine, (angle, turn) in enumerate(zip(interface.kinds.angles, interface.kinds.turns, strict=True)):
            most = max(self._units[angle], manifest.goal_units[interface.observation_size + cosine])
            self._units[angle] = most * turn / (2 * np.pi)
        self._moments = [Moment(episode, now) for episode in episodes for now in range(len(episode))]
        before = np.concatenate([each.observations[:-1] for each in episodes], dtype=np.float64)
        after = np.concatenate([each.observations[1:] for each in episodes], dtype=np.float64)
        self._states, moves = before, interface.kinds.difference(after, before)
        self._moves = moves / self._units
        paces = np.sqrt(np.square(self._moves).mean(axis=0))
        # No more columns than there are actions can be held where one likes. One that never moves is no goal.
        # Nor is a part of a quaternion, or a body's speed.
        ranks = np.where(paces > 0, paces, np.inf)
        ranks[[*interface.kinds.quaternion, *interface.kinds.velocity]] = np.inf
        count = len(interface.kinds.position) or min(interface.action_size, max(1, int(np.isfinite(ranks).sum())))
        ranks[list(interface.kinds.position)] = 0
        self._slow = np.argsort(ranks, kind="stable")[:count]
        # People also tend to list first what they want to control.
        self._first = self._slow if interface.kinds.position else np.argsort(ranks == np.inf, kind="stable")[:count]
        slowest_first = np.argsort(np.square(self._moves / (paces + 1e-12)).sum(axis=1), kind="stable")
        self._calm = slowest_first[: max(2, round(_CALM_SHARE * len(before)))]

    @property
    def goal_columns(self) -> NDArray[np.intp]:
        return np.union1d(self._slow, self._first)

    def moment(self, rng: np.random.Generator, ahead: int = 0) -> Moment:
        """Any held-out state, with `ahead` decisions after it where its episode is long enough."""
        episode, _ = self._moments[rng.integers(len(self._moments))]
        return Moment(episode, int(rng.integers(max(1, len(episode) - ahead))))

    def draw(self, seed: int, decisions: int) -> StatedTask:
        rng, kind = np.random.default_rng(seed), KINDS[seed % len(KINDS)]
        if follows(seed):
            ahead = decisions + self._manifest.search.horizon
            start = self.moment(rng, ahead)
            rows = self._smoothed(start.episode.observations[start.now + 1 :][:ahead].astype(np.float64))
            return StatedTask(start, rows if kind == "reference" else self._partial(rows), settling=decisions // 2)
        first, *others = rng.choice(self._calm, 1 + _GOAL_DRAWS)
        start, goals = self._moments[first], self._states[others]
        if kind != "goal":
            goals = self._partial(goals)
        elif self._manifest.goal is not None:
            goals = np.array([self._manifest.goal], dtype=np.float64)
        task = StatedTask(start, goals[[self.distances(start.observation, goals).argmax()]])
        plain = [column for column in self._slow if column not in self._manifest.interface.kinds.angles]
        if kind == "obstacle" and len(plain) >= 2:
            return self._with_obstacle(task, np.array(plain[:2]))
        return self._with_limit(task) if kind in ("limit", "obstacle") else task

    def journey(self, seed: int, decisions: int) -> StatedTask:
        """From rest to rest. Seeds take turns between a goal on the slow columns, and one on the first."""
        first, *others = np.random.default_rng(seed).choice(self._calm, 1 + _GOAL_DRAWS)
        start, goals = self._moments[first], self._partial(self._states[others], self._first if seed % 2 else None)
        drawn = self._manifest.goal is None or seed % 2
        if not drawn:
            goals = np.array([self._manifest.goal], dtype=np.float64)
        # A robot that roamed for a kilometre cannot cross its data in one trial.
        roaming = list(self._manifest.invariant_columns)
        here, most = start.observation[roaming], self._units[roaming] * decisions / _DECISIONS_A_UNIT
        goals[:, roaming] = goals[:, roaming].clip(here - most, here + most)
        if drawn:  # Nor can a battery that was drained over hours. But the user's own goal must be shown to be reached.
            plain = [at for at in range(goals.shape[1]) if at not in self._manifest.interface.kinds.declared]
            low, high = start.observation[plain] + self._travel(decisions // 2)[:, plain]
            goals[:, plain] = goals[:, plain].clip(low, high)
        return StatedTask(start, goals[[self.distances(start.observation, goals).argmax()]])

    def _travel(self, decisions: int) -> Reals:
        """The most that each column fell, and rose, in so many decisions. A shorter episode's is taken pro rata."""
        moves = [np.zeros((1, self._states.shape[1]))]
        for seen in (each.observations.astype(np.float64) for each in self._episodes if len(each)):
            spans = np.linspace(1, longest := min(decisions, len(seen) - 1), 8, dtype=int)
            moves += [(seen[span:] - seen[:-span]) * decisions / longest for span in spans]
        return np.quantile(np.concatenate(moves), [0, 1], axis=0)

    def error(self, task: StatedTask, observations: Reals, decisions: int) -> float:
        """The mean distance from the target over `decisions`, in goal units. `observations` followed each that ran."""
        targets = task.targets.take(range(len(observations)), axis=0, mode="clip")
        errors = self.distances(observations, targets) + _BREACH * np.maximum(task.breach(observations), 0)
        lost = (decisions - len(errors)) * max(_LOST, errors.max(initial=0))
        return float(errors[task.settling :].sum() + lost) / (decisions - task.settling) + NEGLIGIBLE

    def distances(self, observations: Reals, targets: Reals) -> Reals:
        """In goal units, over the columns that `targets` have."""
        gaps = self._manifest.interface.kinds.difference(observations, targets)
        return np.sqrt(np.nansum(np.square(gaps / self._units), axis=-1))

    def _smoothed(self, rows: Reals) -> Reals:
        """A path such as users draw, which can be followed to the sensors' noise. Only there does a model's own error
        show: in a log's jerks, and on the way to a goal, every planner is far off alike.
        """
        kinds = self._manifest.interface.kinds
        smooth = gaussian_filter1d(kinds.unwrapped(rows), self._manifest.search.horizon / 3, axis=0, mode="nearest")
        return kinds.moved(smooth, np.zeros(1))  # A quaternion regains its length.

    def _partial(self, rows: Reals, columns: NDArray[np.intp] | None = None) -> Reals:
        return np.where(np.isin(np.arange(rows.shape[1]), self._slow if columns is None else columns), rows, np.nan)

    def _with_obstacle(self, task: StatedTask, columns: NDArray[np.intp]) -> StatedTask:
        """A disc across the straight way, a little off centre."""
        units = self._units[columns]
        start, goal = task.start.observation[columns] / units, task.targets[0, columns] / units
        way = goal - start
        centre, radius = start + way / 2 + 0.01 * way[::-1] * [1, -1], _OBSTACLE * float(np.hypot(*way))
        gaps = (f"observation[{c}] / {unit} - {at}" for c, unit, at in zip(columns, units, centre, strict=True))
        return replace(
            task,
            constraint=f"hypot({', '.join(gaps)}) >= {radius}",
            breach=lambda observations: radius - np.hypot(*(observations[:, columns] / units - centre).T),
        )

    def _with_limit(self, task: StatedTask) -> StatedTask:
        """On the column most like the speed towards the goal or, with none, on how far that way the robot may go."""
        start, kinds = task.start.observation, self._manifest.interface.kinds
        angles = (*kinds.angles, *kinds.quaternion)
        way = task.targets[0] - start
        chief = int(np.nanargmax(np.abs(way) / self._units))
        others = [column for column in np.flatnonzero(np.isnan(way)) if column not in angles]
        if others:
            spread = self._states[:, others] - self._states[:, others].mean(axis=0)
            likeness = np.abs(self._moves[:, chief] @ spread) / (np.linalg.norm(spread, axis=0) + 1e-12)
            column = others[likeness.argmax()]
            middle = np.median(self._states[:, column])
            room = max(_LIMIT * self._units[column], 1.2 * abs(start[column] - middle))
        elif chief in angles:
            return task
        else:
            column, middle, room = chief, start[chief], 0.7 * abs(way[chief])
        return replace(
            task,
            constraint=f"abs(observation[{column}] - {middle}) <= {room}",
            breach=lambda observations: (np.abs(observations[:, column] - middle) - room) / self._units[column],
        )
