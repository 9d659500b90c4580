"""Choosing the anchor: the least charge for leaving the prior's plan with which `full` is no worse than the prior."""

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan_training.checks.calibration.choose import Race, Returns
from rhoplan_training.checks.calibration.runner import Runner
from rhoplan_training.checks.calibration.trials import OWN_TASK, Arm, Course, Outcome
from rhoplan_training.support import seeds

# Of the prior's gain over a random policy. All of it could never be shown of a planner that merely equals the prior.
_PRIOR_SHARE = 0.98
_MULTIPLES = (0, 1, 8, 64)  # The anchors that are tried, in that gain for one decision.


def choose_anchor(run: Runner, full: Planner, most_trials: int) -> tuple[float, str]:
    """The anchor, and a sentence that says why. The least comes first, since it leaves the search most to gain."""

    def outcomes(entry: Arm | float, trials: int) -> list[Outcome]:
        arm, course = (full, Course(anchor=entry)) if isinstance(entry, int | float) else (entry, OWN_TASK)
        return run(arm, range(seeds.CHOOSING, seeds.CHOOSING + trials), course)

    def returns(entry: Arm | float, trials: int) -> Returns:
        return np.array([each.score for each in outcomes(entry, trials)])

    race = Race[Arm | float](returns, "prior", "random", most_trials)
    if not race.full_beats_baseline():
        return 0.0, "The prior is no better than a random policy, so plans are not anchored to it."
    trials = race.looks[-2:][0]
    decisions = sum(each.plans for each in outcomes("prior", trials))
    gain = abs(float((returns("prior", trials) - returns("random", trials)).sum())) / decisions
    options = [float(f"{gain * multiple:.2g}") for multiple in _MULTIPLES]
    # A search that gains nothing can only drift, and a small one then falls too rarely for these trials to see.
    found = race.cheapest(options, _PRIOR_SHARE, lambda anchor: anchor != 0 or race.trails("prior", anchor, trials))
    why = f"the least {'above 0 ' if found else ''}with which `full` was shown to be"
    if found is None:
        found, why = race.best(options), "the best that was tried, though with none was `full` shown to be"
    assert isinstance(found, int | float)
    return found, f"The anchor is {found:g}, {why} as good as the prior alone."
