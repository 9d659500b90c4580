"""The names that an expression may use, and how each is read from a rollout."""

import math
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from keyword import iskeyword

import numpy as np

from rhoplan.bundle.interface import Interface
from rhoplan.errors import quote
from rhoplan.planning.expressions import FUNCTIONS, BadExpression, Name, Value
from rhoplan.planning.rollout import Rollout

Reader = Callable[[Rollout], Value]

_INDEXED = re.compile(r"(\w+)\[(\d{1,6})\]")
_MOST_LISTED = 1500  # Characters of names in a message.


class Vocabulary:
    """A model's names, and one request's `parameters`. Raises BadExpression for a parameter that cannot be one."""

    def __init__(self, interface: Interface, parameters: Mapping[str, float | Sequence[float]], horizon: int) -> None:
        self._own, self._horizon = _model_names(interface), horizon
        self._parameters = {_spelled(name): value for name, value in parameters.items()}
        taken = {*FUNCTIONS, *(name for name, _ in self._own)} if parameters else set()
        for name, value in self._parameters.items():
            if not name.isidentifier() or iskeyword(name):
                raise BadExpression(f"{quote(name)} cannot be a name: use letters, digits and _, and no keyword")
            if name in taken:
                raise BadExpression(f"the name {quote(name)} is taken, by the model or the language")
            if value == []:
                raise BadExpression(f"{quote(name)} is empty; expected a number, or one for each decision")

    def reader(self, name: Name) -> Reader:
        if name in self._own:
            return self._own[name]
        word, index = name
        if word in self._parameters:
            if index is not None:
                raise BadExpression(f"the parameter {quote(word)} takes no index: each decision sees its own number")
            given = self._parameters[word]
            value = np.take(given, range(self._horizon), mode="clip")[:, None] if isinstance(given, list) else given
            return lambda _: value
        spelled = quote(word if index is None else f"{word}[{index}]")
        cause = "an index is needed after" if index is None else "the index is out of range in"
        if all(word != each for each, _ in self._own):
            cause = "there is no name"
        raise BadExpression(f"{cause} {spelled}; the names are {self._listing()}")

    def _listing(self) -> str:
        indices: dict[str, list[str]] = {}
        for word, index in self._own:
            indices.setdefault(word, []).append(word if index is None else f"{word}[{index}]")
        words = [" to ".join(dict.fromkeys([found[0], found[-1]])) for found in indices.values()]
        text = ", ".join([*words, *self._parameters])
        return text if len(text) <= _MOST_LISTED else f"{text[:_MOST_LISTED]}…"


@lru_cache(maxsize=64)
def _model_names(interface: Interface) -> dict[Name, Reader]:
    own: dict[Name, Reader] = {}
    for source, labels in (("observations", interface.columns), ("robot_actions", interface.action_names)):
        for place, label in enumerate(map(_spelled, labels)):
            if indexed := _INDEXED.fullmatch(label):
                own.setdefault((indexed[1], int(indexed[2])), partial(_row, source, place))
            elif label.isidentifier() and not iskeyword(label):
                own.setdefault((label, None), partial(_row, source, place))
    vectors = {word for word, index in own if index is not None}
    for word, source, size in (
        ("observation", "observations", interface.observation_size),
        ("action", "robot_actions", interface.action_size),
        ("change", "changes", interface.action_size),
    ):
        if word not in vectors:
            own |= {(word, place): partial(_row, source, place) for place in range(size)}
    own.setdefault(("final", None), _final)
    own.setdefault(("pi", None), lambda _: math.pi)
    return own


def _row(source: str, place: int, rollout: Rollout) -> Value:
    return getattr(rollout, source)[place]


def _final(rollout: Rollout) -> Value:
    return np.eye(rollout.horizon, 1, 1 - rollout.horizon)


def _spelled(name: str) -> str:
    """As Python's parser gives a name back: µ, for one, becomes the Greek letter."""
    return unicodedata.normalize("NFKC", name)
