"""What the readers of bags, MCAP files and ULogs yield."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from rhoplan_training.episodes.table_text import name_key


@dataclass(frozen=True)
class Topic:
    """Times are in nanoseconds, one for each message, in the file's order."""

    name: str
    columns: list[str]  # Each starts with the topic's name.
    arrivals: NDArray[np.int64]  # When the recorder got each message.
    stamps: NDArray[np.int64] | None = None  # The messages' own, if they have any and a column was asked for.
    values: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # Of the columns that were asked for.


def is_asked(name: str, asked: Sequence[str]) -> bool:
    """Whether a column is among those asked for, by its own name or as one of `name[0]`, `name[1]` and so on."""
    return not {name_key(name), name_key(re.sub(r"\[\d+\]$", "", name))}.isdisjoint(map(name_key, asked))


def may_hold(topic: str, asked: Sequence[str]) -> bool:
    """Nothing being asked for, every topic is wanted, for its columns' names."""
    return not asked or any(name_key(name).startswith(name_key(topic) + ".") for name in asked)
