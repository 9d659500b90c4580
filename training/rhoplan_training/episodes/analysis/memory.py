"""How much of its past a plant needs: lags, dead times and running averages."""

from typing import NamedTuple

import numpy as np

from rhoplan.bundle.state import FADING_HISTORY, faded
from rhoplan_training.episodes.analysis.regression import FEWEST_ROWS, FLOOR, ROWS, Regression
from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values

_LAGS = (0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48)
_MOST_CHANGES, _MOST_ACTIONS = 128, 96  # Numbers in a state. Every one costs time in every step of a plan.
_PRESENT_SUFFICES = 0.01  # Of the variance of a change: if the present leaves no more unexplained, no past is kept.
# The rise in error that is accepted for a shorter memory. Actions are few, and a dead time must not be cut short.
_ACTIONS_SLACK, _CHANGES_SLACK = 0.01, 0.05
_DEAD_SLACK = 0.01  # The share of what an action explains that may be lost with its newest values.
_SHORTEST_DEAD_TIME = 2  # Decisions. A shorter one cannot be told from a lag.
_LONGEST_REACH = 16
_RATES = (1 / 3, 1 / 9, 1 / 27)
_FAR = 24  # Decisions, over which a slow mode shows.
_FEW_LAGS = 2


class Memory(NamedTuple):
    """See `StateLayout`."""

    changes: int
    actions: int
    dead: tuple[int, ...] = ()
    fading: tuple[float, ...] = ()

    @property
    def needed(self) -> int:
        """The earlier decisions from which all of it is known."""
        return max(self.changes, self.actions) + (round(1 / min(self.fading)) if self.fading else 0)


def find_memory(tape: Tape, longest: int, history: int | None = None) -> Memory:
    """`longest` limits the lags, and `history` fixes them, in decisions."""
    changes, actions = _lags(tape, longest) if history is None else (history, history)
    plain = Memory(changes, actions, _dead_times(tape, changes, actions))
    return _with_fading(tape, plain) if history is None and (changes or actions) else plain


def past_of(tape: Tape, rows: Rows, memory: Memory) -> Values:
    """For a regression: the steps, newest first; the actions likewise; and then the running averages."""
    parts = [tape.before(tape.steps, rows, memory.changes), tape.before(tape.actions, rows, memory.actions)]
    for values, lags, are_changes in ((tape.steps, memory.changes, True), (tape.actions, memory.actions, False)):
        if memory.fading:
            parts.append(faded(memory.fading, tape.before(values, rows, FADING_HISTORY)[:, lags:], are_changes))
    return np.hstack([part.reshape(len(rows), -1) for part in parts])


def _reach(tape: Tape) -> int:
    """The decisions that it takes for the robot's motion to stand clear of its sensors' noise.

    Noise alone gives the same mean square change over any time, and smooth motion one that grows as its square.
    """
    longest = int(min(_LONGEST_REACH, np.median(tape.remaining[tape.remaining > 0])))
    rows = tape.starts(0, longest, ROWS)
    moved = np.square(tape.future(rows, longest)[1] - tape.frames[rows]).mean(axis=1)
    moved = moved[:, moved[0] > 0]
    growth = np.median(moved / moved[0], axis=1) if moved.size else np.ones(1)
    # Fast motion saturates, and never grows eightfold.
    return int(np.argmax(growth >= min(8, 0.9 * growth.max()))) + 1


def _lags(tape: Tape, longest: int) -> tuple[int, int]:
    """The fewest past changes and past actions that predict about as well as any number does."""
    frame_size, step_size, action_size = tape.frames.shape[1], tape.steps.shape[1], tape.actions.shape[1]
    rows, reach = tape.starts(0, 1, ROWS), _reach(tape)
    alone = Regression(tape, rows, 1, tape.felt[rows], np.empty((len(rows), 0)))
    if alone.errors([]).max(initial=0) < _PRESENT_SUFFICES:
        return 0, 0
    enough = len(tape.starts(0, reach)) / 2
    lags = [lag for lag in _LAGS if lag <= longest and len(tape.starts(lag, reach)) >= enough]
    most_changes = max(lag for lag in lags if lag <= 1 or lag * frame_size <= _MOST_CHANGES)
    most_actions = max(lag for lag in lags if lag <= 1 or lag * action_size <= _MOST_ACTIONS)
    rows = tape.starts(max(most_changes, most_actions), reach, ROWS)
    regression = Regression(tape, rows, reach, tape.felt[rows], past_of(tape, rows, Memory(most_changes, most_actions)))

    def score(kept_changes: int, kept_actions: int) -> float:
        kept = np.r_[: kept_changes * step_size, most_changes * step_size + np.arange(kept_actions * action_size)]
        return _score(regression, kept)

    def fewest(scores: dict[int, float], slack: float) -> int:
        return min(lag for lag, value in scores.items() if value <= min(scores.values()) + slack)

    both = fewest({lag: score(min(lag, most_changes), min(lag, most_actions)) for lag in lags}, _ACTIONS_SLACK)
    kept_actions = min(both, most_actions)
    kept_changes = fewest({lag: score(lag, kept_actions) for lag in lags if lag <= most_changes}, _CHANGES_SLACK)
    by_actions = {lag: score(kept_changes, lag) for lag in lags if lag <= most_actions}
    # An actuator's lag may act only through a product, such as thrust along a heading, which this regression misses.
    return kept_changes, max(fewest(by_actions, _ACTIONS_SLACK), min(kept_changes, most_actions, 2))


def _with_fading(tape: Tape, plain: Memory) -> Memory:
    """With running averages, if they clearly help; and then with the fewest lags that will do."""
    shorter = min(plain.changes, _FEW_LAGS), min(plain.actions, _FEW_LAGS + max(plain.dead, default=0))
    options = [plain, plain._replace(fading=_RATES), Memory(*shorter, plain.dead, _RATES)]
    options = [each for each in options if each.needed <= FADING_HISTORY]
    rows = tape.starts(max(each.needed for each in options), _FAR, ROWS // 2)
    if len(rows) < max(FEWEST_ROWS, min(len(tape.frames), ROWS) / 3):
        return plain
    scores = []
    for memory in options:
        regression = Regression(tape, rows, _FAR, tape.felt[rows], past_of(tape, rows, memory))
        scores.append(_score(regression, regression.all))
    if min(scores) > scores[0] - _CHANGES_SLACK:
        return plain
    return options[-1 if scores[-1] <= min(scores) + _CHANGES_SLACK else 1]


def _score(regression: Regression, kept: Rows) -> float:
    return float(np.log(regression.errors(kept) + FLOOR).mean())


def _dead_times(tape: Tape, changes: int, past_actions: int) -> tuple[int, ...]:
    """For each input, how many of its newest values can be left out at no cost, less one to be safe. Empty if none.

    A network would find a little effect there in the noise. To keep a constraint that nothing can any longer help,
    a planner would then pull on that with all its might, and the real effect would come a dead time later.
    """
    size, rows = tape.actions.shape[1], tape.starts(max(changes, past_actions), 1, ROWS)
    if past_actions <= _SHORTEST_DEAD_TIME or len(rows) < FEWEST_ROWS:
        return ()
    past, found = past_of(tape, rows, Memory(changes, past_actions)), []
    columns = np.arange(past.shape[1])
    informed = Regression(tape, rows, 1, tape.felt[rows], past).errors(columns)[0] + FLOOR
    for action in range(tape.interface.action_size):
        regression = Regression(tape, rows, 1, tape.felt[rows], past, withheld=action)
        own = columns[changes * tape.steps.shape[1] + action :: size]
        errors = np.array([regression.errors(np.setdiff1d(columns, own[:lags]))[0] for lags in range(past_actions + 1)])
        losses = np.log((errors + FLOOR) / (errors[0] + FLOOR)).max(axis=1, initial=0)
        # Its present value must add nothing, and its earlier ones much.
        late = (errors[0] + FLOOR <= (1 + _CHANGES_SLACK) * informed).all() and losses[-1] > 2 * _CHANGES_SLACK
        dead = int(np.argmax(losses > _DEAD_SLACK * min(1, losses[-1]))) - 1 if late else 0
        found.append(dead if dead >= _SHORTEST_DEAD_TIME else 0)
    return tuple(found) if any(found) else ()
