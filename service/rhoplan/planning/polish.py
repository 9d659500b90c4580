"""Puts a relaxed plan on levels, and then moves its switches, in the quadratic program's model of the merit.

Rounding keeps a duty cycle but not a constraint, since its ripple lies on both sides of the relaxed plan. Here a trial
costs one pass over the program's rows, where a rollout would cost a pass over the network.
"""

import math
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.interpreter import Places
from rhoplan.planning.switches import ROUNDING, SWITCHES, Switches
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.jit import kernel

_FARTHEST = 6  # Decisions, beyond a hold, by which an action is moved in one trial.
_WIDEST = 24
_GAIN = 1e-9  # Of the merit, which the program has scaled to about 1.


class MeritModel(NamedTuple):
    """Of a step from `centre`, with a direction for each decision and action."""

    centre: Floats
    gradient: Reals
    hessian: Reals
    slopes: Reals  # (directions, rows)
    terms: Reals  # (4, rows): each one's lower and upper edge, and its linear and quadratic charge beyond them.
    multipliers: Reals  # Each row's, at the relaxed solution.

    def beam(self, relaxed: Floats, switches: Switches, numbers: float) -> Floats:
        """Decides one decision after another, and keeps the best few beginnings: as many as `numbers` of work allow.

        A beginning is judged by what it has cost, and by the multipliers for what it leaves to the later decisions.
        """
        plan, (directions, rows) = relaxed.copy(), self.slopes.shape
        step = (plan - self.centre).ravel().astype(np.float64)
        reduced, values = self.gradient + self.hessian @ step + self.slopes @ self.multipliers, step @ self.slopes
        decided = np.isin(np.arange(directions) % plan.shape[1], switches.actions)
        last = ((self.slopes != 0) * (decided * np.arange(1, directions + 1))[:, None]).max(axis=0) - 1
        width = int(np.clip(numbers / (directions * (3 * rows + directions) * switches.levels.shape[1]), 1, _WIDEST))
        _beam(plan, reduced, values, self.hessian, self.slopes, self.terms, self.multipliers, last, width, *switches)
        return plan

    def sweep(self, plan: Floats, switches: Switches, first: int, last: int) -> bool:
        """Changes `plan` in place, by trials that start at these decisions. Gives whether any helped."""
        step = (plan - self.centre).ravel().astype(np.float64)
        pull, values = self.gradient + self.hessian @ step, step @ self.slopes
        return _sweep(plan, pull, values, self.hessian, self.slopes, self.terms, *switches, first, last)

    @property
    def numbers(self) -> int:
        """About how many are worked out for the trials at one decision."""
        return 20 * _FARTHEST * self.slopes.shape[1]


@kernel(f"f4[:, ::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], f8[::1], i8[::1], i8, {SWITCHES}")
def _beam(
    plan: Floats,
    reduced: Reals,
    values: Reals,
    hessian: Reals,
    slopes: Reals,
    terms: Reals,
    multipliers: Reals,
    last: Places,
    width: int,
    actions: Places,
    levels: Reals,
    holds: Places,
    locked: Places,
    before: Reals,
    max_change: Reals,
) -> None:
    """`last` has each row's last direction on levels. From there on it is charged in earnest."""
    (steps, size), rows, count = plan.shape, len(values), len(actions)
    # A beginning: what it has added to each row, its step, each action's level, how long that stays, and its merit.
    level_at, kept_at, merit_at = rows + steps * size, rows + steps * size + count, rows + steps * size + 2 * count
    old, new, alive = np.empty((width, merit_at + 1)), np.empty((width, merit_at + 1)), 1
    merits, complete = np.empty(width * levels.shape[1]), np.empty(rows, np.int64)
    for at in range(merit_at + 1):
        old[0, at] = 0.0
    for index in range(count):
        old[0, level_at + index], old[0, kept_at + index] = before[index], locked[index]
    for turn in range(steps * count):
        step, index, finished = turn // count, turn % count, 0
        at, relaxed = step * size + actions[index], plan[step, actions[index]]
        for row in range(rows):
            complete[finished] = row
            finished += last[row] == at
        for choice in range(alive * levels.shape[1]):
            node, place = choice // levels.shape[1], choice % levels.shape[1]
            change, jump = levels[index, place] - relaxed, abs(levels[index, place] - old[node, level_at + index])
            merit = old[node, merit_at] + change * (reduced[at] + change * hessian[at, at] / 2)
            for earlier in range(at):
                merit += change * hessian[at, earlier] * old[node, rows + earlier]
            for row in complete[:finished]:
                added = old[node, row] + change * slopes[at, row]
                beyond = max(terms[0, row] - values[row] - added, values[row] + added - terms[1, row], 0.0)
                merit += beyond * (terms[2, row] + terms[3, row] * beyond / 2) - multipliers[row] * added
            held = old[node, kept_at + index] > 0 and not jump < ROUNDING
            repeated = place > 0 and levels[index, place] == levels[index, place - 1]
            barred = held or repeated or jump > max_change[index] + ROUNDING
            merits[choice] = math.inf if barred else merit if merit < 1e300 else 1e300
        choices, alive = alive * levels.shape[1], 0
        while alive < width:
            best = 0
            for choice in range(choices):
                best = choice if merits[choice] < merits[best] else best
            if merits[best] == math.inf:
                break
            node, level = best // levels.shape[1], levels[index, best % levels.shape[1]]
            for place in range(merit_at):
                new[alive, place] = old[node, place]
            for row in range(rows):
                new[alive, row] += (level - relaxed) * slopes[at, row]
            same = abs(level - old[node, level_at + index]) < ROUNDING
            new[alive, rows + at], new[alive, level_at + index] = level - relaxed, level
            new[alive, kept_at + index] = old[node, kept_at + index] - 1 if same else holds[index] - 1
            new[alive, merit_at], merits[best], alive = merits[best], math.inf, alive + 1
        old, new = new, old
    for at in range(steps * size if alive else 0):
        plan[at // size, at % size] += old[0, rows + at]


@kernel(f"f4[:, ::1], f8[::1], f8[::1], f8[:, ::1], f8[:, ::1], f8[:, ::1], {SWITCHES}, i8, i8")
def _sweep(
    plan: Floats,
    pull: Reals,
    values: Reals,
    hessian: Reals,
    slopes: Reals,
    terms: Reals,
    actions: Places,
    levels: Reals,
    holds: Places,
    locked: Places,
    before: Reals,
    max_change: Reals,
    first: int,
    last: int,
) -> bool:
    """A trial sets one decision or one hold to a level, or swaps two stretches. The first leaves the plan as it is."""
    (steps, size), helped, penalty = plan.shape, False, math.inf
    trial, tried = np.empty(steps), np.empty(len(values))
    for index in range(len(actions)):
        which, hold, count = actions[index], holds[index], levels.shape[1]
        for start in range(max(first, locked[index]), last):
            for move in range(-1, 2 * (count + hold + _FARTHEST)):
                length, kind = hold if move % 2 else 1, move // 2
                if move >= 0 and move % 2 and hold == 1:
                    continue
                for step in range(steps):
                    trial[step] = plan[step, which]
                for step in range(start, min(steps, start + length) if move >= 0 else 0):
                    other = step + kind - count + length
                    if kind < count:
                        trial[step] = levels[index, kind]
                    elif other < steps:
                        trial[step], trial[other] = trial[other], trial[step]
                allowed, changed, level, kept = True, False, before[index], locked[index]
                for step in range(steps):
                    same = abs(trial[step] - level) < ROUNDING
                    allowed &= same or not (kept > 0 or abs(trial[step] - level) > max_change[index] + ROUNDING)
                    changed |= abs(trial[step] - plan[step, which]) > ROUNDING
                    level, kept = trial[step], kept - 1 if same else hold - 1
                if penalty < math.inf and not (allowed and changed):
                    continue
                cost, charge, end = 0.0, 0.0, min(steps, start + 3 * hold + _FARTHEST)
                for row in range(len(values)):
                    tried[row] = values[row]
                for step in range(start, end):
                    change, at = trial[step] - plan[step, which], step * size + which
                    for other in range(start, end if change else 0):
                        cost += change * hessian[at, other * size + which] * (trial[other] - plan[other, which]) / 2
                    for row in range(len(values) if change else 0):
                        tried[row] += change * slopes[at, row]
                    cost += change * pull[at]
                for row in range(len(values)):
                    beyond = max(terms[0, row] - tried[row], tried[row] - terms[1, row], 0.0)
                    charge += beyond * (terms[2, row] + terms[3, row] * beyond / 2)
                if cost + charge < penalty - _GAIN:
                    for step in range(start, end):
                        change, at = trial[step] - plan[step, which], step * size + which
                        for direction in range(len(pull) if change else 0):
                            pull[direction] += change * hessian[at, direction]
                        plan[step, which] = trial[step]
                    for row in range(len(values)):
                        values[row] = tried[row]
                    helped, penalty = helped or changed, charge
    return helped
