"""A quick stand-in for a network, to which questions about a log are put by cross-validation.

It is linear in the past, and has random nonlinear features of the present. Without those, the past would be credited
with whatever a linear model misses.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve

from rhoplan.bundle.interface import varies
from rhoplan_training.episodes.analysis.tape import Rows, Tape, Values

ROWS = 12_000
FEWEST_ROWS = 500  # To rule out an effect.
FLOOR = 1e-3  # Of the variance of a change. An error this small is not worth a longer memory.

_FOLDS, _RANDOM_FEATURES = 4, 160
_RIDGE = 1e-5  # Of a standardised input's variance.


class Regression:
    """Predicts each of the tape's `steps` over one decision and over `ahead`, from `present`, the actions until then,
    and any columns of `past`. Sums of products are kept by fold, so a choice of columns costs one small solve.
    """

    def __init__(
        self, tape: Tape, rows: Rows, ahead: int, present: Values, past: Values, withheld: int | None = None
    ) -> None:
        """The `withheld` action is not seen from the present on."""
        later_rows = rows + np.arange(ahead)[:, None]
        actions, steps = tape.actions[later_rows], tape.steps[later_rows]
        if withheld is not None:
            actions[..., withheld] = 0
        later = actions[1:].swapaxes(0, 1).reshape(len(rows), -1)
        parts = [with_features(np.hstack([present, actions[0]])), later, past, steps[0], steps.sum(axis=0)]
        bounds = np.cumsum([1, *(part.shape[1] for part in parts)])
        table = np.column_stack([np.ones(len(rows)), standard(np.hstack(parts))])
        self._known = np.arange(bounds[1]), np.arange(bounds[2])
        self._wanted = np.arange(bounds[3], bounds[4]), np.arange(bounds[4], bounds[5])
        self._past, self._rows, self.all = bounds[2], len(rows), np.arange(past.shape[1])
        # Short runs in turn: neighbouring rows are nearly copies, and whole quarters of a log may be unlike each other.
        fold = np.arange(len(rows)) * (8 * _FOLDS) // len(rows) % _FOLDS
        self._folds = [table[fold == each].T @ table[fold == each] for each in range(_FOLDS)]
        self._total = sum(self._folds) + _RIDGE * len(rows) * np.eye(table.shape[1])

    def errors(self, kept: Sequence[int] | Rows) -> Values:
        """(2, steps): the share of each one's variance that is left unexplained on rows that were not fitted."""
        errors = []
        for known, wanted in zip(self._known, self._wanted, strict=True):
            used = np.r_[known, self._past + np.array(kept, int), wanted]
            size, total, squares = len(used) - len(wanted), self._total[np.ix_(used, used)], np.zeros(len(wanted))
            for fold in self._folds:
                tested = fold[np.ix_(used, used)]
                fitted = total - tested
                weights = solve(fitted[:size, :size], fitted[:size, size:], assume_a="pos")
                residual = np.vstack([weights, -np.eye(len(wanted))])
                squares += (residual * (tested @ residual)).sum(axis=0)
            errors.append(squares / self._rows)
        return np.array(errors)


def residuals(known: Values, wanted: Values) -> Values:
    """What least squares leaves."""
    known, wanted = standard(known), wanted - wanted.mean(axis=0)
    gram = known.T @ known + _RIDGE * len(known) * np.eye(known.shape[1])
    return wanted - known @ solve(gram, known.T @ wanted, assume_a="pos")


def with_features(present: Values) -> Values:
    present = standard(present)
    return np.hstack([present, _random_features(present, min(_RANDOM_FEATURES, len(present) // 20))])


def standard(table: Values) -> Values:
    centred, spread = table - table.mean(axis=0), table.std(axis=0)
    return centred / np.where(varies(table), spread, np.inf)


def _random_features(inputs: Values, count: int) -> Values:
    """Products of two inputs, and ramps along one to three: the forms that physics mostly takes."""
    rng, size = np.random.default_rng(0), inputs.shape[1]
    first, second = rng.permutation(np.array(np.triu_indices(size)), axis=1)[:, : count // 2]
    ramps = count - len(first)
    directions = rng.normal(size=(size, ramps)) * (rng.random((size, ramps)).argsort(axis=0) <= np.arange(ramps) % 3)
    along = inputs @ (directions / np.linalg.norm(directions, axis=0)) + rng.uniform(-1.5, 1.5, ramps)
    return np.hstack([inputs[:, first] * inputs[:, second], np.maximum(along, 0)])
