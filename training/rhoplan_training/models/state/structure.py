"""What a log shows before any network is trained: the state's layout, and how far ahead the log can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rhoplan.bundle.body import PUSHED, body_of
from rhoplan.bundle.interface import varies
from rhoplan.bundle.state import StateLayout
from rhoplan_training.episodes.analysis.excitation import surprises_of
from rhoplan_training.episodes.analysis.invariance import find_invariant
from rhoplan_training.episodes.analysis.memory import Memory, find_memory, past_of
from rhoplan_training.episodes.analysis.regression import FEWEST_ROWS, ROWS, residuals
from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values

_MARGIN = 1.2  # The clamp lies this far out, in half ranges of the data.
_REACHES = (2, 4, 8, 16, 32, 64)  # Decisions.
_ANSWERED = 3  # Decisions.
_BY_CHANCE = 16  # The square of four standard errors.
_MOST_BIAS = 0.15
_ANSWERS = 0.1  # Of the variance of a column's move: the least effect that a bias is measured against.


@dataclass(frozen=True)
class Structure:
    layout: StateLayout
    invariant: tuple[int, ...]  # Columns whose level does not affect how the robot moves.


def find_structure(
    tape: Tape, longest: int, history: int | None = None, declared: Sequence[int] = (), search: bool = True
) -> Structure:
    """`longest` limits the lags, and `history` fixes them, in decisions.

    The `declared` columns, and a body's position, are invariant untested. Without `search`, no others are.
    """
    memory, declared = find_memory(tape, longest, history), [*declared, *tape.interface.kinds.position]
    found = find_invariant(tape, memory, declared) if search else []
    return Structure(_layout(tape, memory), tuple(sorted({*declared, *found})))


def safe_reach(tape: Tape, layout: StateLayout) -> int:
    """The longest rollouts that the log can fairly judge.

    Under feedback, later actions answer what happened meanwhile. A model that is fitted to long rollouts learns to
    read the disturbance from them: that feathering a turbine's blades speeds it up, since both follow a gust. So
    rollouts stop before that would change what the actions seem to do by more than a small share.
    """
    memory, actions = Memory(layout.changes, layout.actions, (), layout.fading), tape.interface.action_size
    rows = tape.starts(memory.needed, 1)[-4 * ROWS :]
    typical = int(np.median(tape.remaining[tape.remaining > 0]))
    if len(rows) < FEWEST_ROWS or not tape.steps.size:
        return min(_REACHES[2], typical)
    past, surprises = np.hstack([tape.felt[rows], past_of(tape, rows, memory)]), surprises_of(tape, rows, memory)
    if not _under_feedback(tape, rows, past, surprises):
        return max(each for each in _REACHES if each <= max(typical, _REACHES[0]))
    safe = _REACHES[0]
    for reach in _REACHES[1:]:
        chosen = np.flatnonzero(tape.remaining[rows] >= reach)
        chosen = chosen[:: 1 + len(chosen) // (ROWS // 2)]
        if len(chosen) < FEWEST_ROWS or reach > typical:
            break
        later = rows[chosen] + np.arange(reach)[:, None]
        inputs, parts = tape.actions[later], np.array_split(np.arange(reach), min(reach, 6))
        known = np.hstack([past[chosen], *(inputs[part, :, actions:].mean(axis=0) for part in parts)])
        taken = np.hstack([inputs[part, :, :actions].mean(axis=0) for part in parts])
        shocks = np.hstack([surprises[later[part]].sum(axis=0) for part in parts])
        if _bias(known, taken, shocks, tape.steps[later].sum(axis=0)) > _MOST_BIAS:
            break
        safe = reach
    return safe


def _under_feedback(tape: Tape, rows: Rows, past: Values, surprises: Values) -> bool:
    """Whether the next few actions answer a surprise by more than chance would have it."""
    chosen = tape.remaining[rows] > _ANSWERED
    later = tape.actions[rows[chosen] + np.arange(_ANSWERED + 1)[:, None], : tape.interface.action_size]
    if chosen.sum() < FEWEST_ROWS / 2:
        return False
    taken = residuals(np.hstack([past[chosen], later[0]]), np.hstack(list(later[1:])))
    explained = taken.var(axis=0) - residuals(surprises[rows[chosen]], taken).var(axis=0)
    return bool((explained * len(taken) > (_BY_CHANCE + surprises.shape[1]) * taken.var(axis=0) + 1e-12).any())


def _bias(known: Values, taken: Values, shocks: Values, moves: Values) -> float:
    """By what share the effect of the actions `taken` changes, if the `shocks` meanwhile are not allowed for."""
    parts = np.cumsum([taken.shape[1], shocks.shape[1]])
    taken, shocks, moves = np.hsplit(residuals(known, np.hstack([taken, shocks, moves])), parts)
    seeming, true = (
        taken @ np.linalg.lstsq(each, moves)[0][: taken.shape[1]] for each in (taken, np.hstack([taken, shocks]))
    )
    scale = np.maximum(true.var(axis=0), _ANSWERS * moves.var(axis=0)) + 1e-30
    return float(np.sqrt((seeming - true).var(axis=0) / scale).max())


def _layout(tape: Tape, memory: Memory) -> StateLayout:
    low, high, moves = tape.frames.min(axis=0), tape.frames.max(axis=0), varies(tape.frames)
    # A constant's radius is arbitrary. A small one would turn a slightly different reading into a huge number.
    centre, radius = (low + high) / 2, np.where(moves, _MARGIN * (high - low) / 2, np.maximum(np.abs(high), 1))
    stride = _MARGIN * np.abs(tape.changes).max(axis=0)
    if body := body_of(tape.interface):  # It may face where it never did, and then moves along other columns.
        kinds = tape.interface.kinds
        facing = list(kinds.unfelt(tape.interface.observation_size)[len(kinds.position) :])
        centre[facing], radius[facing] = 0, 1
        radius[list(kinds.position)] = radius[list(kinds.position)].max(initial=0)
        moves[body.places[PUSHED][body.factors[PUSHED] != 0]] = True
    stride = np.where(moves & (stride > 0), stride, radius)
    return StateLayout(centre=centre.tolist(), radius=radius.tolist(), stride=stride.tolist(), **memory._asdict())
