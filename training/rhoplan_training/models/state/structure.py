"""What a log shows before any network is trained: the state's layout, and its invariant columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rhoplan.bundle.body import PUSHED, body_of
from rhoplan.bundle.interface import varies
from rhoplan.bundle.state import StateLayout
from rhoplan_training.episodes.analysis.invariance import find_invariant
from rhoplan_training.episodes.analysis.memory import Memory, find_memory
from rhoplan_training.episodes.analysis.tape import Tape

_MARGIN = 1.2  # The clamp lies this far out, in half ranges of the data.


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
