"""The language of `costs` and `constraints`.

Python's parser gives a syntax tree, and only the nodes named here become instructions. Nothing is ever executed as
Python. The instructions are a flat list of numpy calls, each on every decision of every candidate at once.
"""

import ast
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, NamedTuple

import numpy as np

from rhoplan.errors import quote

MAX_LENGTH = 500

Value = Any  # A number, or an array that broadcasts to (horizon, candidates).
Name = tuple[str, int | None]  # `vx` is ("vx", None), and `velocity[0]` is ("velocity", 0).


class BadExpression(ValueError):
    """Its message is the cause, for the user."""


def wrap(angle: Value) -> Value:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def _fold(pair: np.ufunc) -> Callable[..., Value]:
    return lambda *values: reduce(pair, values)


# Each with the least and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[Callable[..., Value], int, float]] = {
    "abs": (np.abs, 1, 1),
    "min": (_fold(np.minimum), 2, math.inf),
    "max": (_fold(np.maximum), 2, math.inf),
    "sqrt": (np.sqrt, 1, 1),
    "exp": (np.exp, 1, 1),
    "log": (np.log, 1, 1),
    "sin": (np.sin, 1, 1),
    "cos": (np.cos, 1, 1),
    "tanh": (np.tanh, 1, 1),
    "atan2": (np.arctan2, 2, 2),
    "hypot": (_fold(np.hypot), 2, math.inf),
    "wrap": (wrap, 1, 1),
}
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
# Keeps out text, comments and the like, and a keyword right after a number, of which Python's parser only warns.
_FOREIGN = re.compile(r"[^\w\s.,()\[\]<>=+*/-]|(?<=[\d.])(?:and|else|for|if|in|is|not|or)(?!\w*[(\[])\b")
_HINTS = {"^": "; a power is written **", "&": "; give each condition a constraint of its own"}
_LANGUAGE = f"an expression has numbers, names, + - * / **, brackets, and {', '.join(FUNCTIONS)}"


class _Call(NamedTuple):
    function: Callable[..., Value]
    arguments: tuple[int, ...]  # The places of earlier instructions.


_Instruction = float | Name | _Call


class _Square(NamedTuple):
    """A part of a sum that is `base`² times the `factors`, over the `divisors`. Each is an instruction's place."""

    base: int
    factors: tuple[int, ...]
    divisors: tuple[int, ...]


@dataclass(frozen=True)
class Expression:
    """`results` are the places of a cost's value, or of the slack of each of a constraint's comparisons."""

    instructions: tuple[_Instruction, ...]
    results: tuple[int, ...]
    names: tuple[Name, ...]
    squares: tuple[_Square, ...] = ()

    def run(self, look_up: Callable[[Name], Value]) -> list[Value]:
        """The value of every instruction."""
        values: list[Value] = []
        for each in self.instructions:
            if isinstance(each, _Call):
                values.append(each.function(*[values[place] for place in each.arguments]))
            else:
                values.append(each if isinstance(each, float) else look_up(each))
        return values

    def roots(self, values: Sequence[Value]) -> Iterator[Value]:
        """Numbers whose squares are parts of the value. A search that knows them needs far fewer samples."""
        for base, factors, divisors in self.squares:
            weight = math.prod(values[each] for each in factors) / np.float64(
                math.prod(values[each] for each in divisors)
            )
            yield np.sqrt(np.maximum(weight, 0)) * values[base] if factors or divisors else values[base]


@lru_cache(maxsize=256)
@np.errstate(all="ignore")  # Parts without a name are worked out here, and may overflow.
def parse(text: str, *, comparison: bool) -> Expression:
    """A cost, or with `comparison`, a constraint. Raises BadExpression."""
    if len(text) > MAX_LENGTH:
        raise BadExpression(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH}")
    if foreign := _FOREIGN.search(text):
        raise BadExpression(f"{quote(foreign[0])} is not allowed{_HINTS.get(foreign[0], f': {_LANGUAGE}')}")
    builder = _Builder()
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
        results = builder.slacks(tree) if comparison else (builder.add(tree),)
        squares = () if comparison else tuple(builder.squares(results[0]))
    except SyntaxError as error:
        raise BadExpression(f"it does not parse: {error.msg}" if text.strip() else "it is empty") from None
    except (RecursionError, MemoryError):
        raise BadExpression("it is nested too deeply") from None
    return Expression(tuple(builder.instructions), results, tuple(builder.names), squares)


class _Builder:
    def __init__(self) -> None:
        self.instructions: list[_Instruction] = []
        self.names: dict[Name, int] = {}

    def slacks(self, node: ast.expr) -> tuple[int, ...]:
        if not isinstance(node, ast.Compare):
            self.add(node)  # A worse mistake is named first.
            raise BadExpression("it has no comparison; expected one such as abs(vx) <= 1, or 0 < z < 4")
        if not all(isinstance(each, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for each in node.ops):
            raise BadExpression("it can compare only with <=, >=, < and >")
        sides = [self.add(each) for each in (node.left, *node.comparators)]
        return tuple(
            self._call(np.subtract, *((right, left) if isinstance(kind, ast.Lt | ast.LtE) else (left, right)))
            for kind, left, right in zip(node.ops, sides, sides[1:], strict=False)
        )

    def add(self, node: ast.expr) -> int:
        """Adds the instructions that compute `node`, and gives the place of the last."""
        match node:
            case ast.Name():
                return self._name((node.id, None))
            case ast.BinOp() if function := _OPERATORS.get(type(node.op)):
                if function is np.power and isinstance(node.right, ast.Constant) and node.right.value == 2:
                    return self._call(np.square, self.add(node.left))
                return self._call(function, self.add(node.left), self.add(node.right))
            case ast.Call() if isinstance(node.func, ast.Name) and not node.keywords:
                return self._call(_function(node.func.id, len(node.args)), *map(self.add, node.args))
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return self._number(float(number) if number < 1e308 else math.inf)
            case ast.Subscript(ast.Name(name), ast.Constant(int(index))) if not isinstance(index, bool):
                return self._name((name, index))
            case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
                return self._call(_OPERATORS[type(kind)], self.add(operand))
            case ast.Subscript():
                raise BadExpression(
                    f"{quote(ast.unparse(node))} must be a name with one index from 0, such as action[0]"
                )
            case ast.Compare():
                raise BadExpression("a comparison is allowed only as the whole of a constraint")
        raise BadExpression(f"{quote(ast.unparse(node))} is not allowed: {_LANGUAGE}")

    def squares(self, place: int) -> list[_Square]:
        call = self.instructions[place]
        if not isinstance(call, _Call):
            return []
        left, right = call.arguments[0], call.arguments[-1]
        match call.function:
            case np.square:
                return [_Square(left, (), ())]
            case np.add:
                return self.squares(left) + self.squares(right)
            case np.subtract:
                return self.squares(left)
            case np.divide:
                return [each._replace(divisors=(*each.divisors, right)) for each in self.squares(left)]
            case np.multiply:
                found = self.squares(right)
                found, factor = (found, left) if found else (self.squares(left), right)
                return [each._replace(factors=(*each.factors, factor)) for each in found]
        return []

    def _call(self, function: Callable[..., Value], *arguments: int) -> int:
        for place in arguments:
            if type(self.instructions[place]) is not float:
                return self._append(_Call(function, arguments))
        return self._number(float(function(*[self.instructions[place] for place in arguments])))

    def _number(self, number: float) -> int:
        if not math.isfinite(number):
            raise BadExpression("its numbers come to a value that is not finite")
        return self._append(number)

    def _name(self, name: Name) -> int:
        if name not in self.names:
            self.names[name] = self._append(name)
        return self.names[name]

    def _append(self, instruction: _Instruction) -> int:
        self.instructions.append(instruction)
        return len(self.instructions) - 1


def _function(name: str, arguments: int) -> Callable[..., Value]:
    if name not in FUNCTIONS:
        raise BadExpression(f"there is no function {quote(name)}; there are {', '.join(FUNCTIONS)}")
    function, least, most = FUNCTIONS[name]
    if not least <= arguments <= most:
        wanted = f"{least} or more arguments" if most > least else f"{least} argument{'s' * (least > 1)}"
        raise BadExpression(f"{name} takes {wanted}, and was given {arguments}")
    return function
