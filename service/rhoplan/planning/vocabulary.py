"""The names by which an expression reads a rollout."""

import math
import re
import unicodedata
from collections.abc import Sequence
from keyword import iskeyword

from rhoplan.bundle.interface import Interface
from rhoplan.errors import quote
from rhoplan.planning import interpreter as op
from rhoplan.planning.expressions import FUNCTIONS, BadExpression, Code, Name
from rhoplan.planning.signals import Signals
from rhoplan.runtime.frame_kernels import EULER

FINAL = 0  # The row of the parameters that holds `final`. The disturbances follow it, and then the caller's.

_INDEXED = re.compile(r"(\w+)\[(\d{1,6})\]")
_MOST_LISTED = 1500  # Characters of names in a message.


class Vocabulary:
    """A model's names, and those of a request's `parameters`. Raises BadExpression for one that cannot be a name."""

    def __init__(self, interface: Interface, parameters: Sequence[str]) -> None:
        self._own = _model_names(interface)
        first, start = FINAL + 1 + len(interface.disturbances), 2 * interface.action_size
        self._quaternion, self._degrees = (
            [start + at for at in each] for each in (interface.kinds.quaternion, interface.kinds.degrees)
        )
        self._parameters = {_spelled(name): row for row, name in enumerate(parameters, first)}
        taken = {*FUNCTIONS, *(name for name, _ in self._own)}
        for name in self._parameters:
            if not name.isidentifier() or iskeyword(name):
                raise BadExpression(f"{quote(name)} cannot be a name: use letters, digits and _, and no keyword")
            if name in taken:
                raise BadExpression(f"the name {quote(name)} is taken, by the model or the language")

    def load(self, code: Code, name: Name) -> int:
        if name in self._own:
            operation, which = self._own[name]
            if operation == op.ATAN2:
                return _euler(code, EULER[which], *(code.load(op.SIGNAL, at) for at in self._quaternion))
            if operation == op.NUMBER:
                return code.number(math.pi)
            return code.load(operation, which, degrees=operation == op.SIGNAL and which in self._degrees)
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
    forecasts = range(FINAL + 1, FINAL + 1 + len(interface.disturbances))
    for operation, places, labels in (
        (op.SIGNAL, signals.observations, interface.columns),
        (op.SIGNAL, signals.actions, interface.action_names),
        (op.PARAMETER, forecasts, interface.disturbance_names),
    ):
        for place, label in zip(places, map(_spelled, labels), strict=False):
            if indexed := _INDEXED.fullmatch(label):
                own.setdefault((indexed[1], int(indexed[2])), (operation, place))
            elif label.isidentifier() and not iskeyword(label):
                own.setdefault((label, None), (operation, place))
    vectors = {word for word, index in own if index is not None}
    for word, operation, places in (
        ("observation", op.SIGNAL, signals.observations),
        ("action", op.SIGNAL, signals.actions),
        ("change", op.SIGNAL, signals.changes),
        ("disturbance", op.PARAMETER, forecasts),
    ):
        if word not in vectors:
            own |= {(word, index): (operation, place) for index, place in enumerate(places)}
    for which, word in enumerate(EULER if interface.kinds.quaternion else ()):
        own.setdefault((word, None), (op.ATAN2, which))
    own.setdefault(("final", None), (op.PARAMETER, FINAL))
    own.setdefault(("pi", None), (op.NUMBER, 0))
    return own


def _euler(code: Code, name: str, x: int, y: int, z: int, w: int) -> int:
    """One of a quaternion's angles, as instructions, so that it is differentiated exactly."""

    def mixed(operation: int, a: int, b: int, c: int, d: int) -> int:
        return code.call(operation, code.call(op.MULTIPLY, a, b), code.call(op.MULTIPLY, c, d))

    def rest(a: int, b: int) -> int:
        return code.call(op.SUBTRACT, code.number(0.5), mixed(op.ADD, a, a, b, b))

    if name == "tilt":
        half = code.call(op.ATAN2, code.call(op.HYPOT, x, y), code.call(op.HYPOT, z, w))
        return code.call(op.MULTIPLY, half, code.number(2.0))
    if name == "yaw":
        return code.call(op.ATAN2, mixed(op.ADD, x, y, z, w), rest(y, z))
    across, upright = mixed(op.ADD, y, z, x, w), rest(x, y)
    if name == "roll":
        return code.call(op.ATAN2, across, upright)
    return code.call(op.ATAN2, mixed(op.SUBTRACT, y, w, x, z), code.call(op.HYPOT, across, upright))


def _spelled(name: str) -> str:
    """As Python's parser gives a name back: µ, for one, becomes the Greek letter."""
    return unicodedata.normalize("NFKC", name)
