"""The language of `costs` and `constraints`.

Python's parser gives a syntax tree, and only the nodes named here become instructions. Nothing is ever executed as
Python. The instructions are a flat list, which the compiled interpreter runs.
"""

import ast
import math
import re
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from rhoplan.errors import quote
from rhoplan.planning import interpreter as op

MAX_LENGTH = 500

Name = tuple[str, int | None]  # `vx` is ("vx", None), and `velocity[0]` is ("velocity", 0).


class BadExpression(ValueError):
    """Its message is the cause, for the user."""


# Each with the least and the most arguments that it takes.
FUNCTIONS: dict[str, tuple[int, int, float]] = {
    "abs": (op.ABS, 1, 1),
    "min": (op.MIN, 2, math.inf),
    "max": (op.MAX, 2, math.inf),
    "sqrt": (op.SQRT, 1, 1),
    "exp": (op.EXP, 1, 1),
    "log": (op.LOG, 1, 1),
    "sin": (op.SIN, 1, 1),
    "cos": (op.COS, 1, 1),
    "tanh": (op.TANH, 1, 1),
    "atan2": (op.ATAN2, 2, 2),
    "hypot": (op.HYPOT, 2, math.inf),
    "wrap": (op.WRAP, 1, 1),
}
_OPERATORS: dict[type[ast.AST], int] = {
    ast.Add: op.ADD,
    ast.Sub: op.SUBTRACT,
    ast.Mult: op.MULTIPLY,
    ast.Div: op.DIVIDE,
    ast.Pow: op.POWER,
}
# Keeps out text, comments and the like, and a keyword right after a number, of which Python's parser only warns.
_FOREIGN = re.compile(r"[^\w\s.,()\[\]<>=+*/-]|(?<=[\d.])(?:and|else|for|if|in|is|not|or)(?!\w*[(\[])\b")
_HINTS = {"^": "; a power is written **", "&": "; give each condition a constraint of its own"}
_LANGUAGE = f"an expression has numbers, names, + - * / **, brackets, and {', '.join(FUNCTIONS)}"


class Instruction(NamedTuple):
    """`a` and `b` are the places of earlier ones, and the same if it takes one. A load's `a` says what it loads."""

    operation: int
    a: int
    b: int
    varies: bool  # Whether it depends on the plan.


class Code:
    """Instructions, each written once. Those on numbers alone are worked out at once. Methods give a result's place."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self.numbers: list[float] = []
        self._places: dict[Instruction, int] = {}
        self._numbered: dict[str, int] = {}
        self._degrees: set[int] = set()  # Columns in degrees, and their sums and differences.

    def load(self, operation: int, which: int, *, degrees: bool = False) -> int:
        place = self._append(Instruction(operation, which, which, operation == op.SIGNAL))
        if degrees:
            self._degrees.add(place)
        return place

    def number(self, number: float) -> int:
        if not math.isfinite(number):
            raise BadExpression("its numbers come to a value that is not finite")
        if number.hex() not in self._numbered:  # As text, since -0.0 equals 0.0.
            self._numbered[number.hex()] = self.load(op.NUMBER, len(self.numbers))
            self.numbers.append(number)
        return self._numbered[number.hex()]

    def value(self, place: int) -> float | None:
        """None unless it is a number."""
        operation, which, _, _ = self.instructions[place]
        return self.numbers[which] if operation == op.NUMBER else None

    def call(self, operation: int, a: int, b: int | None = None) -> int:
        b = a if b is None else b
        if operation in (op.SIN, op.COS, op.WRAP) and a in self._degrees:
            result = self.call(operation, self.call(op.MULTIPLY, a, self.number(math.pi / 180)))
            if operation != op.WRAP:
                return result
            self._degrees.add(result := self.call(op.MULTIPLY, result, self.number(180 / math.pi)))
            return result
        left, right = self.value(a), self.value(b)
        if left is not None and right is not None:
            return self.number(op.apply(operation, left, right))
        if (operation == op.POWER and right == 2) or (operation == op.MULTIPLY and a == b):
            operation, b = op.SQUARE, a
        if operation == op.SQRT and self.instructions[a].operation == op.SQUARE:
            operation, a, b = op.ABS, self.instructions[a].a, self.instructions[a].a
        place = self._append(Instruction(operation, a, b, self.instructions[a].varies or self.instructions[b].varies))
        if operation in (op.ADD, op.SUBTRACT, op.NEGATE, op.ABS) and not self._degrees.isdisjoint((a, b)):
            self._degrees.add(place)
        return place

    def _append(self, instruction: Instruction) -> int:
        if instruction not in self._places:
            self._places[instruction] = len(self.instructions)
            self.instructions.append(instruction)
        return self._places[instruction]


LookUp = Callable[[Code, Name], int]  # Loads a name, or raises BadExpression.


def parse(text: str, look_up: LookUp, *, comparison: bool) -> tuple[Code, list[int]]:
    """With the place of a cost's value or, for a `comparison`, of each of its slacks. Raises BadExpression."""
    if len(text) > MAX_LENGTH:
        raise BadExpression(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH}")
    if foreign := _FOREIGN.search(text):
        raise BadExpression(f"{quote(foreign[0])} is not allowed{_HINTS.get(foreign[0], f': {_LANGUAGE}')}")
    parser = _Parser(look_up)
    try:
        tree = ast.parse(" ".join(text.split()), mode="eval").body
        return parser.code, parser.slacks(tree) if comparison else [parser.add(tree)]
    except SyntaxError as error:
        raise BadExpression(f"it does not parse: {error.msg}" if text.strip() else "it is empty") from None
    except (RecursionError, MemoryError):
        raise BadExpression("it is nested too deeply") from None


class _Parser:
    def __init__(self, look_up: LookUp) -> None:
        self.code, self._look_up = Code(), look_up

    def slacks(self, node: ast.expr) -> list[int]:
        if not isinstance(node, ast.Compare):
            self.add(node)  # A worse mistake is named first.
            raise BadExpression("it has no comparison; expected one such as abs(vx) <= 1, or 0 < z < 4")
        if not all(isinstance(each, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for each in node.ops):
            raise BadExpression("it can compare only with <=, >=, < and >")
        sides = [self.add(each) for each in (node.left, *node.comparators)]
        return [
            self.code.call(op.SUBTRACT, *((right, left) if isinstance(kind, ast.Lt | ast.LtE) else (left, right)))
            for kind, left, right in zip(node.ops, sides, sides[1:], strict=False)
        ]

    def add(self, node: ast.expr) -> int:
        """Adds the instructions that compute `node`, and gives the place of the last."""
        code = self.code
        match node:
            case ast.Name():
                return self._look_up(code, (node.id, None))
            case ast.BinOp() if type(node.op) in _OPERATORS:
                return code.call(_OPERATORS[type(node.op)], self.add(node.left), self.add(node.right))
            case ast.Call() if isinstance(node.func, ast.Name) and not node.keywords:
                operation, places = _function(node.func.id, len(node.args)), [*map(self.add, node.args)]
                if len(places) == 1:
                    return code.call(operation, places[0])
                return reduce(lambda a, b: code.call(operation, a, b), places)
            case ast.Constant(int() | float() as number) if not isinstance(number, bool):
                return code.number(float(number) if number < 1e308 else math.inf)
            case ast.Subscript(ast.Name(name), ast.Constant(int(index))) if not isinstance(index, bool):
                return self._look_up(code, (name, index))
            case ast.UnaryOp(ast.USub(), operand):
                return code.call(op.NEGATE, self.add(operand))
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.add(operand)
            case ast.Subscript():
                raise BadExpression(
                    f"{quote(ast.unparse(node))} must be a name with one index from 0, such as action[0]"
                )
            case ast.Compare():
                raise BadExpression("a comparison is allowed only as the whole of a constraint")
        raise BadExpression(f"{quote(ast.unparse(node))} is not allowed: {_LANGUAGE}")


def _function(name: str, arguments: int) -> int:
    if name not in FUNCTIONS:
        raise BadExpression(f"there is no function {quote(name)}; there are {', '.join(FUNCTIONS)}")
    operation, least, most = FUNCTIONS[name]
    if not least <= arguments <= most:
        wanted = f"{least} or more arguments" if most > least else f"{least} argument{'s' * (least > 1)}"
        raise BadExpression(f"{name} takes {wanted}, and was given {arguments}")
    return operation
