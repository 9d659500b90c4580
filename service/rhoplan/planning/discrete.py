"""The search with discrete actions: solve the relaxed problem, round it in several ways, and score those.

The answer is always a plan on levels that has been rolled out, so a deadline can stop this anywhere.
"""

import copy

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.budget import MUTANTS, ROUNDINGS, SLICE_S
from rhoplan.planning.gauss_newton import Search, better
from rhoplan.planning.planner import Planning
from rhoplan.planning.polish import MeritModel
from rhoplan.planning.switches import Switches
from rhoplan.planning.task import Work

# See `Switches.carried`. Longer spans switch less, which a charge for smoothing may prefer.
_STYLES = np.array(
    [(0, 0), (1, 0), (1, 0.45), (1, -0.45), (3, 0), (3, 0.45), (3, -0.45), (8, 0), (8, 0.45)], np.float64
)
_POLISHED = ROUNDINGS - len(_STYLES) - 1
_SWEEPS = 6
_NUMBER_S, _LONGEST_S = 0.5e-9, 2 * SLICE_S


def relax_and_round(planning: Planning, starts: Floats) -> Work[bool]:
    switches = planning.problem.switches
    assert switches is not None
    if not planning.may_iterate():
        return False
    starts = planning.allowed(starts)
    relaxed = copy.copy(planning)
    relaxed.pins = switches.pins(len(starts), starts.shape[2])
    search = Search(relaxed)
    planning.accept((yield from search.best_of(starts[:, :1])).plan)
    planning.unconverged = True
    complete = yield from search.run(starts)
    if relaxed.scored is None:
        return False

    rounded = switches.carried(relaxed.actions[:, None].repeat(len(_STYLES), axis=1), _STYLES)
    plans = np.concatenate([starts[:, :1], rounded], axis=1)
    polished = plans[:, :_POLISHED].swapaxes(0, 1).copy()
    if model := search.program and search.program.merit_model():
        yield
        polished[1] = model.beam(relaxed.actions, switches, _LONGEST_S / _NUMBER_S)
        polished = planning.allowed(polished.swapaxes(0, 1)).swapaxes(0, 1).copy()
        for plan in polished:
            yield from _polish(model, plan, switches)
    polished = polished.swapaxes(0, 1)
    best = yield from search.best_of(planning.allowed(np.concatenate([plans, polished], axis=1)))
    planning.accept(best.plan)
    best = better(best, (yield from search.best_of(planning.allowed(_mutants(planning, switches)))))
    planning.accept(best.plan)
    planning.iterations, planning.unconverged = relaxed.iterations, relaxed.unconverged
    if len(switches.actions) < starts.shape[2] and (complete := complete and planning.may_iterate()):
        # The continuous actions were chosen beside levels that do not exist.
        relaxed.pins[..., switches.actions] = best.plan.actions[:, None, switches.actions]
        relaxed.accept(best.plan)
        yield from search.iterate(best.plan.actions, planning.budget.shape)
        planning.accept(relaxed.scored)
    planning.stuck &= relaxed.stuck or not len(switches.levels[0]) > 1  # A ripple about the goal is no fault.
    planning.extra_calls = relaxed.extra_calls
    return complete and not planning.cut_short


def _polish(model: MeritModel, plan: Floats, switches: Switches) -> Work[None]:
    at_once = max(1, int(SLICE_S / _NUMBER_S / (1 + model.numbers * len(switches.actions))))
    for _ in range(_SWEEPS):
        helped = False
        for first in range(0, len(plan), at_once):
            yield
            helped |= model.sweep(plan, switches, first, min(len(plan), first + at_once))
        if not helped:
            return


def _mutants(planning: Planning, switches: Switches) -> Floats:
    """The answer, with one stretch of one action at another level. They cope with levels that are in no order."""
    rng, horizon = planning.rng, len(planning.actions)
    plans = planning.actions[:, None].repeat(MUTANTS, axis=1)
    starts, lengths = (horizon * rng.random((2, MUTANTS)) ** 3).astype(int)  # Mostly soon, and short.
    indices, choices = rng.integers(len(switches.actions), size=MUTANTS), rng.random(MUTANTS)
    levels = switches.levels[indices, (choices * (switches.levels.argmax(axis=1) + 1)[indices]).astype(int)]
    ages = np.arange(horizon)[:, None] - starts
    steps, mutants = np.nonzero((ages >= 0) & (ages < switches.holds[indices] + lengths))
    plans[steps, mutants, switches.actions[indices][mutants]] = levels[mutants]
    return plans
