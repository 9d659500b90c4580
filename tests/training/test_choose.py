"""Calibration's statistics, on simulated returns whose true means are known."""

from types import SimpleNamespace

import numpy as np
import pytest

from rhoplan.bundle.calibration import Planner
from rhoplan_training.checks.calibration.choose import ErrorRace, Race
from rhoplan_training.checks.calibration.ladder import ladder
from rhoplan_training.checks.calibration.presets import AUTO_TARGET, Chooser
from rhoplan_training.checks.calibration.scoreboard import Scoreboard
from rhoplan_training.checks.calibration.trials import OWN_TASK
from rhoplan_training.config import CalibrateConfig

TRIALS = 200
EPISODES = CalibrateConfig().episodes


def race(means, seed, full=1000.0, random=0.0):
    """Every episode has its own noise, 5% of `full`'s return, so pairing gives no help."""
    means = {**dict(enumerate(means)), "full": full, "random": random}
    noise = np.random.default_rng(seed).normal(0, 0.05 * abs(full), (len(means), EPISODES))
    returns = {name: mean + row for (name, mean), row in zip(means.items(), noise, strict=True)}
    return Race(lambda name, trials: returns[name][:trials], "full", "random", EPISODES)


def chosen_means(means):
    picks = (race(means, seed).cheapest(range(len(means)), 0.95) for seed in range(TRIALS))
    return np.array([1000.0 if pick is None else means[pick] for pick in picks])


@pytest.mark.parametrize(
    "means",
    [np.linspace(700, 1000, 53), np.linspace(900, 1000, 53), [940] * 20, [949] * 4],
    ids=["wide ladder", "dense ladder", "many just short", "a few on the edge"],
)
def test_the_choice_meets_its_target_nine_times_in_ten(means):
    assert np.mean(chosen_means(means) >= 950) >= 0.9


def test_a_cheaper_planner_as_good_as_full_is_found_eight_times_in_ten():
    found = [race([600, 800, 900, 1000], seed).cheapest(range(4), 0.95) == 3 for seed in range(TRIALS)]
    assert np.mean(found) >= 0.8


def test_a_clear_loser_is_dropped_at_the_first_look():
    asked = []

    def returns(name, trials):
        asked.append(trials)
        return {"full": 1000, "random": 0, "poor": 500}[name] + np.arange(trials, dtype=float)

    assert Race(returns, "full", "random", 32).keeps("poor", 0.95) is False
    assert max(asked) == 4


def test_negative_returns_are_measured_from_the_random_policy():
    pendulum = race([-170, -400], 0, full=-150, random=-1200)
    assert pendulum.kept(0, EPISODES)[0] == pytest.approx(1030 / 1050, abs=0.01)
    assert (pendulum.keeps(0, 0.95), pendulum.keeps(1, 0.95)) == (True, False)


def test_full_must_beat_random():
    assert race([], 0).full_beats_baseline()
    assert np.mean([race([], seed, random=1000).full_beats_baseline() for seed in range(TRIALS)]) < 0.05


@pytest.mark.parametrize(
    ("prior", "depth"),
    [(990, 8), (980, 2), (1010, 12)],
    ids=["a small but steady loss to the prior", "no loss", "full is under the prior too"],
)
def test_auto_is_no_worse_than_the_prior(prior, depth):
    full, planners = Planner(depth=12), [Planner(depth=each, candidates=8) for each in (2, 8, 12)]
    means = {"prior": prior, full: 1000, "random": 0, "idle": 0, **dict(zip(planners, (986, 995, 1001), strict=True))}
    draws = dict(zip(means, np.random.default_rng(0).normal(0, 0.5, (len(means), EPISODES)), strict=True))

    def run(arm, seeds, course):
        return [SimpleNamespace(score=means[arm] + draws[arm][seed]) for seed in seeds]

    chooser = Chooser([Scoreboard(run, OWN_TASK, 0, full, EPISODES)], None, None, prior=True)
    assert chooser.quickest(planners, AUTO_TARGET, full).planner == Planner(depth=depth, candidates=8)


def test_under_a_budget_the_best_return_wins():
    assert np.mean([race([800, 900, 1000, 920, 850], seed).best(range(5)) == 2 for seed in range(50)]) >= 0.95


def test_the_ladder_has_what_the_model_and_its_search_can_use():
    depths = (2, 4, 6, 8, 10, 12)
    guided, unguided = ladder(depths, 2, 20, True, 0.5), ladder(depths, 2, 20, False, 0.5)
    assert {planner.depth for planner in guided} == {2, 4, 6, 8, 12, "routed", "cascade", "corrected", "tapered"}
    assert {planner.depth for planner in unguided} == {2, 4, 6, 8, 12, "cascade", "corrected", "tapered"}
    assert [min(planner.candidates for planner in each) for each in (guided, unguided)] == [8, 20]
    assert {planner.depth for planner in ladder((1,), 1, 20, False)} == {1} and Planner(depth=12) not in guided


def errors(ratios, seed, noise=0.08):
    """`ratios` are a planner's true errors over `full`'s, on six kinds of task whose errors differ a hundredfold."""
    rng, usual = np.random.default_rng(seed), np.resize(np.geomspace(0.01, 1, 6), 24)
    true = {"full": 1.0, "idle": 50.0, "cheap": np.resize(ratios, 24)}
    found = {name: -usual * ratio * rng.lognormal(0, noise, 24) for name, ratio in true.items()}
    return lambda name, trials: found[name][:trials]


@pytest.mark.parametrize(
    ("ratios", "least", "most"),
    [([1.0], 0.9, 1), ([1.3], 0, 0.05), ([1, 1, 1, 1.6, 1, 1], 0, 0.02)],
    ids=["as good as full", "just over on all", "well over on one kind"],
)
def test_an_error_must_be_near_full_s_on_every_kind_of_task(ratios, least, most):
    passed = [ErrorRace(errors(ratios, seed), "full", "idle", 24, 6).keeps("cheap", 1.25) for seed in range(TRIALS)]
    assert least <= passed.count(True) / TRIALS <= most


def test_keeping_most_of_the_gain_does_not_excuse_twice_the_error():
    doubled = errors([2.0], 0, noise=0)
    race = ErrorRace(doubled, "full", "idle", 24, 6)
    assert Race(doubled, "full", "idle", 24).keeps("cheap", 0.95) and race.keeps("cheap", 1.25) is False
    assert race.ratio("cheap", 12) == pytest.approx((2, 2))


def test_a_planner_that_fails_the_other_test_is_passed_over():
    assert race([1000, 1000], 0).cheapest(range(2), 0.5, also=lambda planner: planner == 1) == 1


def test_returns_too_noisy_to_decide_end_the_search():
    tried = set()

    def returns(name, trials):
        tried.add(name)
        return {"full": np.resize([2000.0, 0.0], trials), "random": np.zeros(trials)}.get(name, np.full(trials, 1e3))

    assert Race(returns, "full", "random", 32).cheapest(range(50), 0.95) is None
    assert tried == {"full", "random", *range(8)}
