"""The cross-entropy method: the search around a learned prior's plan, and the `paper` preset's."""

import math

import numpy as np

from rhoplan.bundle.episodes import Floats
from rhoplan.planning.fidelity import Level, rescored
from rhoplan.planning.planner import Planning
from rhoplan.planning.ranking import Elites, Ranked, Ranking, better, rank_weights
from rhoplan.planning.task import Work

# The share of the old spread that an iteration keeps. Few elites underestimate it, and the search would stall.
_SPREAD_MOMENTUM = 0.3
# Two elites' mean has this share of one sample's noise. Where a sample is returned in its place, it is drawn so.
_UNAVERAGED = 0.8


def cross_entropy(planning: Planning, centres: Floats) -> Work[bool]:
    """Candidates take turns among `centres`. The answer is the elites' mean, if that is safe, since the best of many
    samples owes more of its score to the model's errors.
    """
    problem, budget, level = planning.problem, planning.budget, planning.fidelity.level
    first_spread = problem.spread if budget.closes else _UNAVERAGED * problem.spread
    spread = np.full((len(centres), 1, centres.shape[2]), first_spread, np.float32)
    best: Ranked | None = None
    start: Ranked | None = None  # The best of the starting plans.
    for iteration in range(budget.planner.iterations):
        if not planning.may_iterate():
            return False
        if planning.fidelity.truth:
            leader = (best.plan.actions, best.plan.states) if best else (planning.allowed(centres)[:, 0], None)
            yield from planning.correct(*leader)
            best = None  # Its score was of another correction.
        elites, first = yield from _iterate(planning, centres, spread, 1 if iteration else centres.shape[1])
        if planning.cut_short:
            return False
        for index in range(0 if iteration else min(centres.shape[1], len(first.scores))):
            start = better(start, first.at(index))
        best = better(best, elites.leader)
        planning.iterations += 1
        planning.accept(best.plan)
        if len(elites.scores) and (budget.closes or iteration + 1 < budget.planner.iterations):
            centres = elites.mean()
            fitted = np.sqrt(rank_weights(len(elites.scores)) @ np.square(elites.actions - centres))[:, None]
            spread = _SPREAD_MOMENTUM * spread + (1 - _SPREAD_MOMENTUM) * fitted
    if best and budget.closes:
        (ranking,) = yield from _rankings(planning, level, planning.allowed(centres[:, :1]))
        mean = ranking.at(0)
        # The paper returns the mean even if it scores under a starting plan.
        fell_back = budget.method != "paper" and start is not None and start.beats(mean)
        planning.accept((best if fell_back or mean.violation > best.violation else mean).plan)
    return True


def correlated_noise(rng: np.random.Generator, shape: tuple[int, int, int], correlation: float) -> Floats:
    """Unit variance at every step, with the given correlation between neighbouring steps."""
    noise = rng.standard_normal(shape, dtype=np.float32)
    noise[1:] *= math.sqrt(1 - correlation**2)
    for index in range(1, shape[0]):
        noise[index] += correlation * noise[index - 1]
    return noise


def _iterate(planning: Planning, centres: Floats, spread: Floats, kept: int) -> Work[tuple[Elites, Ranking]]:
    """Draws and scores one population, a part at a time. Gives its elites, and the first part's ranking.

    A cascade always scores the first `kept` candidates in earnest, or its plan could be worse than its start.
    """
    budget, fidelity, candidates = planning.budget, planning.fidelity, planning.budget.planner.candidates
    correlation = 0 if budget.method == "paper" else planning.model.manifest.search.correlation
    horizon, turns, size = centres.shape
    elites: Elites | None = None
    opening: Ranking | None = None
    for first in range(0, candidates, budget.draw_rows):
        yield
        count = min(budget.draw_rows, candidates - first)
        drawn = spread * correlated_noise(planning.rng, (horizon, count, size), correlation)
        drawn[:, : max(0, turns - first)] = 0  # Each centre competes as it is.
        for turn in range(turns):
            drawn[:, (turn - first) % turns :: turns] += centres[:, turn : turn + 1]
        drawn = planning.allowed(drawn)
        if fidelity.sketch:
            share = rescored(candidates)
            again = share * (first + count) // candidates - share * first // candidates
            drawn = yield from _shortlist(planning, fidelity.sketch, drawn, again, 0 if first else kept)
        for ranking in (yield from _rankings(planning, fidelity.level, drawn)):
            found = Elites.of(ranking, budget.elites)
            elites, opening = found if elites is None else elites.joined(found, budget.elites), opening or ranking
    assert elites is not None and opening is not None
    return elites, opening


def _shortlist(planning: Planning, sketch: Level, candidates: Floats, count: int, kept: int) -> Work[Floats]:
    """The first `kept`, and then the best by the sketch, `count` in all. The sketch's scores go no further."""
    rankings = yield from _rankings(planning, sketch, candidates)
    scores = np.concatenate([each.scores for each in rankings])
    violations = np.concatenate([each.violations for each in rankings])
    scores[:kept], violations[:kept] = 0, -1
    return candidates.take(np.lexsort((-scores, violations))[:count], axis=1)


def _rankings(planning: Planning, level: Level, plans: Floats) -> Work[list[Ranking]]:
    task, judgements = planning.task, (yield from planning.judge(level, plans))
    if not len(task.room):
        yield from planning.leave_room(judgements[0].rollout)
    return [Ranking.of(each, len(task.program.comparisons), task.room) for each in judgements]
