"""The signals of a rollout, and the names by which an expression reads them."""

import math
import re
import unicodedata
from collections.abc import Sequence
from keyword import iskeyword
from typing import NamedTuple

from rhoplan.bundle.interface import Interface
from rhoplan.errors import quote
from rhoplan.planning import interpreter as op
from rhoplan.planning.expressions import FUNCTIONS, BadExpression, Code, Name

FINAL = 0  # The row of the parameters that holds `final`. The caller's follow it.

_INDEXED = re.compile(r"(\w+)\[(\d{1,6})\]")
_MOST_LISTED = 1500  # Characters of names in a message.


class Signals(NamedTuple):
    """The places of each kind, in the interpreter's order."""

    actions: range
    changes: range
    observations: range
    observed: slice  # The same.
    frame: tuple[int, ...]  # The observations with each angle as its sine, and then the cosines.
    size: int

    @classmethod
    def of(cls, interface: Interface) -> "Signals":
        actions, angles = interface.action_size, interface.kinds.angles
        observations = range(2 * actions, 2 * actions + interface.observation_size)
        sines = {column: observations.stop + index for index, column in enumerate(angles)}
        cosines = range(observations.stop + len(angles), observations.stop + 2 * len(angles))
        frame = (*(sines.get(column, place) for column, place in enumerate(observations)), *cosines)
        observed = slice(observations.start, observations.stop)
        return cls(range(actions), range(actions, 2 * actions), observations, observed, frame, cosines.stop)


class Vocabulary:
    """A model's names, and those of a request's `parameters`. Raises BadExpression for one that cannot be a name."""

    def __init__(self, interface: Interface, parameters: Sequence[str]) -> None:
        self._own = _model_names(interface)
        self._parameters = {_spelled(name): row for row, name in enumerate(parameters, FINAL + 1)}
        taken = {*FUNCTIONS, *(name for name, _ in self._own)}
        for name in self._parameters:
            if not name.isidentifier() or iskeyword(name):
                raise BadExpression(f"{quote(name)} cannot be a name: use letters, digits and _, and no keyword")
            if name in taken:
                raise BadExpression(f"the name {quote(name)} is taken, by the model or the language")

    def load(self, code: Code, name: Name) -> int:
        if name in self._own:
            operation, which = self._own[name]
            return code.number(math.pi) if operation == op.NUMBER else code.load(operation, which)
        word, index = name
        if word in self._parameters:
            if index is not None:
                raise BadExpression(f"the parameter {quote(word)} takes no index: each decision sees its own number")
            return code.load(op.PARAMETER, self._parameters[word])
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


def _model_names(interface: Interface) -> dict[Name, tuple[int, int]]:
    """The operation that loads each, and its argument."""
    signals = Signals.of(interface)
    own: dict[Name, tuple[int, int]] = {}
    for places, labels in ((signals.observations, interface.columns), (signals.actions, interface.action_names)):
        for place, label in zip(places, map(_spelled, labels), strict=False):
            if indexed := _INDEXED.fullmatch(label):
                own.setdefault((indexed[1], int(indexed[2])), (op.SIGNAL, place))
            elif label.isidentifier() and not iskeyword(label):
                own.setdefault((label, None), (op.SIGNAL, place))
    vectors = {word for word, index in own if index is not None}
    for word, places in (
        ("observation", signals.observations),
        ("action", signals.actions),
        ("change", signals.changes),
    ):
        if word not in vectors:
            own |= {(word, index): (op.SIGNAL, place) for index, place in enumerate(places)}
    own.setdefault(("final", None), (op.PARAMETER, FINAL))
    own.setdefault(("pi", None), (op.NUMBER, 0))
    return own


def _spelled(name: str) -> str:
    """As Python's parser gives a name back: µ, for one, becomes the Greek letter."""
    return unicodedata.normalize("NFKC", name)
