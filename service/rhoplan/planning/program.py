"""A request's expressions, compiled one by one and then joined into the arrays that the interpreter takes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rhoplan.planning import interpreter as op
from rhoplan.planning.expressions import parse
from rhoplan.planning.inequalities import curved, inequalities
from rhoplan.planning.interpreter import Places
from rhoplan.planning.vocabulary import Vocabulary
from rhoplan.runtime.dynamics import Reals

MOST_COMPARISONS = 128  # In all of a request's constraints. Each is a row of the program at every decision.


class Reads(NamedTuple):
    """The signals, and the rows of the parameters, on which a result depends."""

    signals: frozenset[int]
    parameters: frozenset[int]


class Expression(NamedTuple):
    """`results` are the places of a cost's value, or of the slack of each of a constraint's comparisons."""

    code: Places
    numbers: list[float]
    results: list[int]
    reads: list[Reads]  # For each result.
    inequalities: list[tuple[int, bool]]  # A constraint's, each with whether it is curved.

    @classmethod
    def of(cls, text: str, vocabulary: Vocabulary, *, comparison: bool) -> "Expression":
        """Raises BadExpression."""
        code, results = parse(text, vocabulary.load, comparison=comparison)
        pieces = [piece for slack in results for piece in inequalities(code, slack)] if comparison else []
        loads: list[frozenset[tuple[int, int]]] = []
        for operation, a, b, _ in code.instructions:
            loads.append(frozenset([(operation, a)]) if operation <= op.PARAMETER else loads[a] | loads[b])
        reads = [
            Reads(*(frozenset(a for by, a in loads[place] if by == kind) for kind in (op.SIGNAL, op.PARAMETER)))
            for place in results
        ]
        bends = curved(code) if pieces else []
        table = np.array(code.instructions, np.int64)
        return cls(table, code.numbers, results, reads, [(piece, bends[piece]) for piece in pieces])


@dataclass(frozen=True)
class Program:
    """`watched` are the places of every comparison's slack, and then of every inequality's."""

    code: Places
    numbers: Reals
    costs: Places
    watched: Places
    inequalities: Places  # A row for each: its place, and whether it is curved.
    cost_names: tuple[str, ...]
    constraint_names: tuple[str, ...]
    comparisons: tuple[int, ...]  # For each, the number of its constraint.
    owners: tuple[int, ...]  # The same, for each of the `watched`.
    cost_reads: tuple[Reads, ...]
    comparison_reads: tuple[Reads, ...]
    signals: frozenset[int]  # All that are read.
    constrained: Places  # Those that constraints read.
    curved: int  # How many inequalities are.
    kinks: int  # The most rows that the costs add for one decision,
    bends: int  # and the most that they add to the Jacobian.

    @classmethod
    def of(cls, costs: Mapping[str, Expression], constraints: Mapping[str, Expression]) -> "Program":
        codes, numbers, results, pieces = [np.empty((0, 4), np.int64)], list[float](), [], []
        first, split = 0, sum(len(each.inequalities) for each in constraints.values()) <= MOST_COMPARISONS
        for number, each in enumerate([*costs.values(), *constraints.values()], -len(costs)):
            code = each.code.copy()
            code[code[:, 0] > op.PARAMETER, 1:3] += first
            code[code[:, 0] == op.NUMBER, 1] += len(numbers)
            results += [(first + place, number) for place in each.results]
            whole = [(place, True) for place in each.results if each.inequalities]  # Cuts then find their sides.
            pieces += [(first + place, bent, number) for place, bent in (each.inequalities if split else whole)]
            codes.append(code)
            numbers += each.numbers
            first += len(code)
        table, slacks = np.array(pieces, np.int64).reshape(-1, 3), results[len(costs) :]
        of_costs = np.concatenate(codes[: len(costs) + 1])
        varying = of_costs[of_costs[:, 3] > 0, 0]
        reads = [read for each in (*costs.values(), *constraints.values()) for read in each.reads]
        return cls(
            code=np.concatenate(codes),
            numbers=np.array(numbers, np.float64),
            costs=np.array([place for place, _ in results[: len(costs)]], np.int64),
            watched=np.array([*(place for place, _ in slacks), *table[:, 0]], np.int64),
            inequalities=table[:, :2].copy(),
            cost_names=tuple(costs),
            constraint_names=tuple(constraints),
            comparisons=tuple(number for _, number in slacks),
            owners=(*(number for _, number in slacks), *table[:, 2].tolist()),
            cost_reads=tuple(reads[: len(costs)]),
            comparison_reads=tuple(reads[len(costs) :]),
            signals=frozenset().union(*(each.signals for each in reads)),
            curved=int(table[:, 1].sum()),
            kinks=int(np.isin(varying, (op.ABS, op.MIN, op.MAX)).sum()),
            bends=2 * int((varying > op.SUBTRACT).sum()),
            constrained=np.array(sorted(set().union(*(each.signals for each in reads[len(costs) :]))), np.int64),
        )
