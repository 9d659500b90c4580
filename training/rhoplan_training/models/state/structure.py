"""What a log shows before any network is trained: how much past matters, and which columns do not.

Each question is put to a quick regression, by cross-validation within the training data. The regression is linear in
the past, and has random nonlinear features of the present. Without those, the past would be credited with whatever
a linear model misses.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve

from rhoplan.bundle.interface import varies
from rhoplan.bundle.state import StateLayout
from rhoplan_training.models.state.tape import Rows, Tape, Values

_LAGS = (0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48)
_MOST_CHANGES, _MOST_ACTIONS = 128, 96  # Numbers in a state. Every one costs time in every step of a plan.
_ROWS, _FOLDS, _RANDOM_FEATURES = 12_000, 4, 160
_RIDGE = 1e-5  # Of a standardised input's variance.
_FLOOR = 1e-3  # Of the variance of a change. An error this small is not worth a longer memory.
_PRESENT_SUFFICES = 0.01  # The same share: if the present leaves no more unexplained, no past is kept.
# The rise in error that is accepted for a shorter memory. Actions are few, and a dead time must not be cut short.
_ACTIONS_SLACK, _CHANGES_SLACK = 0.01, 0.05
_LEVEL_SLACK = 0.05  # The rise in any column's error, on hiding a column's level, under which it is invariant.
_PREDICTABLE = 0.3  # A column with more of its change unexplained gives that test too little to go on.
_DEAD_SLACK = 0.01  # The share of what an action explains that may be lost with its newest values.
_SHORTEST_DEAD_TIME = 2  # Decisions. A shorter one cannot be told from a lag.
_FEWEST_ROWS = 500  # To rule out an effect.
_LONGEST_REACH = 16
_MARGIN = 1.2  # The clamp lies this far out, in half ranges of the data.


@dataclass(frozen=True)
class Structure:
    layout: StateLayout
    invariant: tuple[int, ...]  # Columns whose level does not affect how the robot moves.


def find_structure(
    tape: Tape,
    longest: int,
    history: int | None = None,
    declared: Sequence[int] = (),
    search: bool = True,
) -> Structure:
    """`longest` limits the memory, and `history` fixes it, in decisions.

    The `declared` columns are invariant untested. Without `search`, no others are.
    """
    reach = _reach(tape)
    if history is None:
        changes, actions = _memory(tape, reach, longest)
    else:
        changes = actions = history
    found = _invariant(tape, reach, min(actions, longest), declared) if search else []
    low, high = tape.frames.min(axis=0), tape.frames.max(axis=0)
    varies = varying(tape)
    # A constant's radius is arbitrary. A small one would turn a slightly different reading into a huge number.
    radius = np.where(varies, _MARGIN * (high - low) / 2, np.maximum(np.abs(high), 1))
    rows = tape.starts(0, 1)
    stride = _MARGIN * np.abs(tape.frames[rows + 1] - tape.frames[rows]).max(axis=0)
    layout = StateLayout(
        changes=changes,
        actions=actions,
        centre=((low + high) / 2).tolist(),
        radius=radius.tolist(),
        stride=np.where(varies & (stride > 0), stride, radius).tolist(),
        dead=_dead_times(tape, changes, actions),
    )
    return Structure(layout, tuple(sorted({*declared, *found})))


def varying(tape: Tape) -> np.ndarray:
    """For each number of a frame, whether it changes by more than rounding."""
    return varies(tape.frames)


def _reach(tape: Tape) -> int:
    """The decisions that it takes for the robot's motion to stand clear of its sensors' noise.

    Noise alone gives the same mean square change over any time, and smooth motion one that grows as its square.
    """
    longest = int(min(_LONGEST_REACH, np.median(tape.remaining[tape.remaining > 0])))
    rows = tape.starts(0, longest, _ROWS)
    moved = np.square(tape.future(rows, longest)[1] - tape.frames[rows]).mean(axis=1)
    moved = moved[:, moved[0] > 0]
    growth = np.median(moved / moved[0], axis=1) if moved.size else np.ones(1)
    # Fast motion saturates, and never grows eightfold.
    return int(np.argmax(growth >= min(8, 0.9 * growth.max()))) + 1


def _memory(tape: Tape, reach: int, longest: int) -> tuple[int, int]:
    """The fewest past changes and past actions that predict about as well as any number does."""
    frame_size, action_size = tape.frames.shape[1], tape.actions.shape[1]
    rows = tape.starts(0, 1, _ROWS)
    alone = _Regression(tape, rows, 1, tape.frames[rows], np.empty((len(rows), 0)))
    if alone.errors([]).max(initial=0) < _PRESENT_SUFFICES:
        return 0, 0
    enough = len(tape.starts(0, reach)) / 2
    lags = [lag for lag in _LAGS if lag <= longest and len(tape.starts(lag, reach)) >= enough]
    most_changes = max(lag for lag in lags if lag <= 1 or lag * frame_size <= _MOST_CHANGES)
    most_actions = max(lag for lag in lags if lag <= 1 or lag * action_size <= _MOST_ACTIONS)
    rows = tape.starts(max(most_changes, most_actions), reach, _ROWS)
    frames, actions = tape.past(rows, max(most_changes, most_actions))
    changes = tape.moved(frames[:, 1:], frames[:, :-1])[:, ::-1][:, :most_changes].reshape(len(rows), -1)
    actions = actions[:, ::-1][:, :most_actions].reshape(len(rows), -1)
    regression = _Regression(tape, rows, reach, tape.frames[rows], np.hstack([changes, actions]))

    def score(kept_changes: int, kept_actions: int) -> float:
        kept = np.r_[
            : kept_changes * tape.interface.observation_size, changes.shape[1] + np.arange(kept_actions * action_size)
        ]
        return float(np.log(regression.errors(kept) + _FLOOR).mean())

    def fewest(scores: dict[int, float], slack: float) -> int:
        return min(lag for lag, value in scores.items() if value <= min(scores.values()) + slack)

    both = fewest({lag: score(min(lag, most_changes), min(lag, most_actions)) for lag in lags}, _ACTIONS_SLACK)
    kept_actions = min(both, most_actions)
    kept_changes = fewest({lag: score(lag, kept_actions) for lag in lags if lag <= most_changes}, _CHANGES_SLACK)
    by_actions = {lag: score(kept_changes, lag) for lag in lags if lag <= most_actions}
    # An actuator's lag may act only through a product, such as thrust along a heading, which this regression misses.
    return kept_changes, max(fewest(by_actions, _ACTIONS_SLACK), min(kept_changes, most_actions, 2))


def _dead_times(tape: Tape, changes: int, past_actions: int) -> tuple[int, ...]:
    """For each action, how many of its newest values can be left out at no cost, less one to be safe. Empty if none.

    A network would find a little effect there in the noise. To keep a constraint that nothing can any longer help,
    a planner would then pull on that with all its might, and the real effect would come a dead time later.
    """
    size, rows = tape.actions.shape[1], tape.starts(max(changes, past_actions), 1, _ROWS)
    if past_actions <= _SHORTEST_DEAD_TIME or len(rows) < _FEWEST_ROWS:
        return ()
    frames, actions = tape.past(rows, max(changes, past_actions))
    moved = tape.moved(frames[:, 1:], frames[:, :-1])[:, ::-1][:, :changes].reshape(len(rows), -1)
    past = np.hstack([actions[:, ::-1][:, :past_actions].reshape(len(rows), -1), moved])
    columns, found = np.arange(past.shape[1]), []
    informed = _Regression(tape, rows, 1, tape.frames[rows], past).errors(columns)[0] + _FLOOR
    for action in range(size):
        regression = _Regression(tape, rows, 1, tape.frames[rows], past, withheld=action)
        own = columns[action : past_actions * size : size]
        errors = np.array([regression.errors(np.setdiff1d(columns, own[:lags]))[0] for lags in range(past_actions + 1)])
        losses = np.log((errors + _FLOOR) / (errors[0] + _FLOOR)).max(axis=1, initial=0)
        # Its present value must add nothing, and its earlier ones much.
        late = (errors[0] + _FLOOR <= (1 + _LEVEL_SLACK) * informed).all() and losses[-1] > 2 * _LEVEL_SLACK
        dead = int(np.argmax(losses > _DEAD_SLACK * min(1, losses[-1]))) - 1 if late else 0
        found.append(dead if dead >= _SHORTEST_DEAD_TIME else 0)
    return tuple(found) if any(found) else ()


def _invariant(tape: Tape, reach: int, past_actions: int, declared: Sequence[int]) -> list[int]:
    """The columns that can be swapped for their values at other times, with no loss of accuracy on any column.

    A wrong yes would hide a dangerous state, so the test gives a column little to hide behind: of past changes, only
    its own latest, since the changes of a position would stand in for the level of its velocity.
    """
    ahead = int(min(max(12, reach), np.median(tape.remaining[tape.remaining > 0])))
    rows = tape.starts(max(1, past_actions), ahead, _ROWS // 2)
    if len(rows) < _FEWEST_ROWS:
        return []
    frames, actions = tape.past(rows, max(1, past_actions))
    present, found = frames[:, -1], []
    for place, column in enumerate(np.flatnonzero(varying(tape)[: tape.interface.observation_size]).tolist()):
        if column in (*tape.interface.kinds.angles, *declared) or not _wanders(frames, column):
            continue
        past = np.column_stack([present[:, column] - frames[:, -2, column], actions.reshape(len(rows), -1)])
        shifted = present.copy()
        shifted[:, column] = np.random.default_rng(0).permutation(present[:, column])
        seen, hidden = (
            _Regression(tape, rows, ahead, each, past).errors(np.arange(past.shape[1])) for each in (present, shifted)
        )
        if seen[:, place].min() < _PREDICTABLE and (hidden <= (1 + _LEVEL_SLACK) * seen + _FLOOR / 4).all():
            found.append(column)
    return found


def _wanders(frames: Values, column: int) -> bool:
    """Whether a column moves slowly across its range, and is no copy of the others, which could stand in for it."""
    level, others = frames[:, -1, column], np.delete(frames[:, -1], column, axis=1)
    if np.var(level - frames[:, -2, column]) > 0.1 * level.var():
        return False
    known = np.column_stack([np.ones(len(level)), _standard(others)])
    return bool(np.var(level - known @ np.linalg.lstsq(known, level)[0]) > 0.2 * level.var())


class _Regression:
    """Predicts each varying column's change over one decision and over `ahead`, from `present`, the actions until
    then, and any columns of `past`. Sums of products are kept by fold, so a choice of columns costs one small solve.
    """

    def __init__(
        self, tape: Tape, rows: Rows, ahead: int, present: Values, past: Values, withheld: int | None = None
    ) -> None:
        """The `withheld` action is not seen from the present on."""
        actions, frames, _ = tape.future(rows, ahead)
        if withheld is not None:
            actions[..., withheld] = 0
        now = _standard(np.hstack([present, actions[0]]))
        later = actions[1:].swapaxes(0, 1).reshape(len(rows), -1)
        changes = tape.moved(frames[[0, -1]], tape.frames[rows])[..., varying(tape)[: tape.interface.observation_size]]
        parts = [now, _random_features(now, min(_RANDOM_FEATURES, len(rows) // 20)), later, past, *changes]
        bounds = np.cumsum([1, *(part.shape[1] for part in parts)])
        table = np.column_stack([np.ones(len(rows)), _standard(np.hstack(parts))])
        self._known = np.arange(bounds[2]), np.arange(bounds[3])
        self._wanted = np.arange(bounds[4], bounds[5]), np.arange(bounds[5], bounds[6])
        self._past, self._rows = bounds[3], len(rows)
        # Short runs in turn: neighbouring rows are nearly copies, and whole quarters of a log may be unlike each other.
        fold = np.arange(len(rows)) * (8 * _FOLDS) // len(rows) % _FOLDS
        self._folds = [table[fold == each].T @ table[fold == each] for each in range(_FOLDS)]
        self._total = sum(self._folds) + _RIDGE * len(rows) * np.eye(table.shape[1])

    def errors(self, kept: Sequence[int] | Rows) -> Values:
        """(2, columns): the share of each change's variance that is left unexplained on rows that were not fitted."""
        errors = []
        for known, wanted in zip(self._known, self._wanted, strict=True):
            used = np.r_[known, self._past + np.array(kept, int), wanted]
            size, total, squares = len(used) - len(wanted), self._total[np.ix_(used, used)], np.zeros(len(wanted))
            for fold in self._folds:
                tested = fold[np.ix_(used, used)]
                fitted = total - tested
                weights = solve(fitted[:size, :size], fitted[:size, size:], assume_a="pos")
                residual = np.vstack([weights, -np.eye(len(wanted))])
                squares += (residual * (tested @ residual)).sum(axis=0)
            errors.append(squares / self._rows)
        return np.array(errors)


def _random_features(inputs: Values, count: int) -> Values:
    """Products of two inputs, and ramps along one to three: the forms that physics mostly takes."""
    rng, size = np.random.default_rng(0), inputs.shape[1]
    first, second = rng.permutation(np.array(np.triu_indices(size)), axis=1)[:, : count // 2]
    ramps = count - len(first)
    directions = rng.normal(size=(size, ramps)) * (rng.random((size, ramps)).argsort(axis=0) <= np.arange(ramps) % 3)
    along = inputs @ (directions / np.linalg.norm(directions, axis=0)) + rng.uniform(-1.5, 1.5, ramps)
    return np.hstack([inputs[:, first] * inputs[:, second], np.maximum(along, 0)])


def _standard(table: Values) -> Values:
    centred, spread = table - table.mean(axis=0), table.std(axis=0)
    return centred / np.where(varies(table), spread, np.inf)
