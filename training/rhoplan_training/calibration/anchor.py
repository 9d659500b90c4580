"""Choosing the anchor: the least charge for leaving the prior's plan with which `full` is no worse than the prior."""

from collections.abc import Sequence

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Episode
from rhoplan_training.calibration.choose import Race, Returns
from rhoplan_training.calibration.runner import Runner
from rhoplan_training.calibration.trials import OWN_TASK, Arm, Course
from rhoplan_training.support import seeds

# Of the prior's gain over a random policy. All of it could never be shown of a planner that merely equals the prior.
PRIOR_SHARE = 0.98
_REWARDS = (0, 1, 8, 64)  # The anchors that are tried, in usual rewards of a decision.


def anchors(heldout: Sequence[Episode]) -> list[float]:
    rewards = np.concatenate([[0.0], *(each.rewards for each in heldout if each.rewards is not None)])
    usual = float(np.sqrt(np.square(rewards).mean()))
    return sorted({float(f"{usual * multiple:.2g}") for multiple in _REWARDS})


def choose_anchor(run: Runner, full: Planner, options: Sequence[float], most_trials: int) -> tuple[float, str]:
    """The anchor, and a sentence that says why. `options` rise: a weak anchor leaves the search more to gain."""

    def returns(entry: Arm | float, trials: int) -> Returns:
        arm, course = (full, Course(anchor=entry)) if isinstance(entry, int | float) else (entry, OWN_TASK)
        return np.array([each.score for each in run(arm, range(seeds.CHOOSING, seeds.CHOOSING + trials), course)])

    race = Race[Arm | float](returns, "prior", "random", most_trials)
    if not race.full_beats_baseline():
        return options[0], "The prior is no better than a random policy, so plans are not anchored to it."
    found, why = race.cheapest(options, PRIOR_SHARE), "the least with which `full` was shown to be"
    if found is None:
        found, why = race.best(options), "the best that was tried, though with none was `full` shown to be"
    assert isinstance(found, int | float)
    return found, f"The anchor is {found:g}, {why} as good as the prior alone."
