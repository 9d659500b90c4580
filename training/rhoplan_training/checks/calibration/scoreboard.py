"""The trials of one course on one range of seeds, as a race and as rows of a table."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from rhoplan.bundle.calibration import Planner, Row
from rhoplan_training.checks.calibration.choose import ErrorRace, Race, Returns
from rhoplan_training.checks.calibration.runner import Runner
from rhoplan_training.checks.calibration.tasks import KINDS
from rhoplan_training.checks.calibration.trials import Arm, Course, Outcome, label

BASELINES: tuple[Arm, ...] = ("random", "idle")


class Scoreboard:
    """`tried` is every arm that has been run, in order. `baseline` is the better of those that do not plan."""

    def __init__(self, run: Runner, course: Course, first_seed: int, full: Planner, most_trials: int) -> None:
        self._run, self.course, self._first_seed, self.most_trials = run, course, first_seed, most_trials
        self.tried: dict[Arm, None] = {full: None}
        self.baseline = max(BASELINES, key=lambda arm: self.returns(arm, max(2, most_trials // 2)).mean())
        self.race = (
            ErrorRace[Arm](self.returns, full, self.baseline, most_trials, len(KINDS))
            if course.stated
            else Race[Arm](self.returns, full, self.baseline, most_trials)
        )

    def outcomes(self, arm: Arm, trials: int) -> list[Outcome]:
        self.tried[arm] = None
        return self._run(arm, range(self._first_seed, self._first_seed + trials), self.course)

    def returns(self, arm: Arm, trials: int) -> Returns:
        return np.array([outcome.score for outcome in self.outcomes(arm, trials)])

    def row(self, arm: Arm, trials: int) -> Row:
        outcomes = self.outcomes(arm, trials)
        exits = sum((Counter(outcome.exits) for outcome in outcomes), Counter[int]())
        kept, kept_at_least = self.race.kept(arm, trials)
        ratios = self.race.ratio(arm, trials) if isinstance(self.race, ErrorRace) else (None, None)
        return Row(
            label=label(arm),
            planner=arm if isinstance(arm, Planner) else None,
            trials=trials,
            mean_return=float(self.returns(arm, trials).mean()),
            kept=kept,
            kept_at_least=kept_at_least,
            blocks=sum(depth * calls for depth, calls in exits.items()) / max(1, sum(each.plans for each in outcomes)),
            exit_shares={depth: calls / exits.total() for depth, calls in sorted(exits.items())},
            error_ratio=ratios[0],
            worst_ratio=ratios[1],
        )

    def rows(self, arms: Iterable[Arm], trials: int) -> list[Row]:
        """All on the same trials, or they could not be compared. An arm that was dropped sooner is run on."""
        return [self.row(arm, trials) for arm in dict.fromkeys(arms)]
