"""Which planner each preset gets."""

from collections.abc import Sequence

from rhoplan.bundle.calibration import Choice, Planner
from rhoplan.errors import RhoplanError
from rhoplan_training.checks.calibration.scoreboard import Scoreboard
from rhoplan_training.checks.calibration.timing import slow_plan_ms
from rhoplan_training.checks.calibration.trials import Arm, Trials

AUTO_TARGET, ROUTER_TARGET = 0.95, 0.9  # Shares of `full`'s gain, on a task with a reward.
ERROR_TARGET = 1.1  # Times `full`'s error, on goals and references.

_BELOW_PRIOR = 0.01  # The share of `full`'s gain by which a mean return may be under the prior's, as chance.
_BUDGET_FINALISTS = 8


class Chooser:
    """A planner must meet its target on each of `boards`. The first also ranks planners under a limit on time.

    `fault` is why no saving is worth having, if none is. With `prior`, `auto` must also be no worse than the prior.
    """

    def __init__(self, boards: Sequence[Scoreboard], trials: Trials, fault: str | None, prior: bool) -> None:
        self._boards, self._trials, self._fault, self._prior = boards, trials, fault, prior

    def keeps(self, arm: Arm, share: float) -> bool | None:
        """On the first board alone."""
        first = self._boards[0]
        return None if self._fault else first.race.keeps(arm, _target(first, share))

    def quickest(self, planners: Sequence[Planner], share: float, otherwise: Planner) -> Choice:
        first, *others = self._boards

        def also(arm: Arm) -> bool:
            if share == AUTO_TARGET and self._prior and self._under_prior(arm):
                return False
            return all(board.race.keeps(arm, _target(board, share)) for board in others)

        found = None if self._fault else first.race.cheapest(planners, _target(first, share), also)
        stated = [board.course.stated for board in self._boards]
        aim = " and ".join(
            f"stay within {ERROR_TARGET}× of full's error" if each else f"keep {share}× of full" for each in stated
        )
        if isinstance(found, Planner):
            _, trials = first.race.verdict(found, _target(first, share))
            reason = f"the quickest shown to {aim}, on {trials} paired trials"
        else:
            reason = self._fault or f"nothing quicker was shown to {aim}"
        return Choice(
            planner=found if isinstance(found, Planner) else otherwise,
            target=None if all(stated) else share,
            error_target=ERROR_TARGET if any(stated) else None,
            qualified=found is not None,
            reason=reason,
        )

    def of_one_size(self, planners: Sequence[Planner], full: Planner) -> list[Planner]:
        """Those with the smallest search that will do at the deepest exit. Less depth cannot mend one that will not."""
        deepest = [each for each in planners if each.depth == full.depth]
        size = self.quickest(deepest, AUTO_TARGET, full).planner
        return [each for each in planners if (each.candidates, each.iterations) == (size.candidates, size.iterations)]

    def within_budget(self, planners: Sequence[Planner], budget_ms: float) -> Choice:
        """Timed here, one plan at a time, so calibrate on the machine that will serve."""
        times = slow_plan_ms(self._trials, planners, budget_ms)
        if (best := self._best_within(times, budget_ms)) is None:
            raise RhoplanError(
                f"no planner fits {budget_ms:g} ms on this machine: the quickest takes {min(times.values()):.2f}"
            )
        reason = f"the best within {budget_ms:g} ms (nine plans in ten took up to {times[best]:.1f})"
        return Choice(planner=best, target=None, qualified=True, reason=reason)

    def within_period(self, choice: Choice, planners: Sequence[Planner], period_ms: float) -> tuple[Choice, str | None]:
        """`choice` if it fits, or else the best that does. If what it gives does not fit, also a warning."""
        (taken,) = slow_plan_ms(self._trials, [choice.planner], period_ms).values()
        if taken <= period_ms:
            return choice, None
        late = f"{choice.planner.label} takes {taken:.3g} ms on this machine, and a decision lasts {period_ms:.3g}"
        if self._fault:
            return choice, f"`auto` does not fit the period: {late}."
        times = slow_plan_ms(self._trials, planners, period_ms)
        if (best := self._best_within(times, period_ms)) is None:
            return choice, (
                f"No planner fits the period: {late}. The quickest takes {min(times.values()):.3g}. "
                "Use a shorter horizon, a longer period, or the controller's `delay`."
            )
        if best == choice.planner:
            return choice, None
        reason = f"the best that fits the period, though not shown to meet the target: {late}"
        return choice.model_copy(update={"planner": best, "qualified": False, "reason": reason}), None

    def _best_within(self, times: dict[Arm, float], limit_ms: float) -> Planner | None:
        """`times` are in order of predicted time. The slowest that fit are the likeliest to be best."""
        fitting = [arm for arm, ms in times.items() if ms <= limit_ms]
        best = self._boards[0].race.best(fitting[-_BUDGET_FINALISTS:]) if fitting else None
        return best if isinstance(best, Planner) else None

    def _under_prior(self, arm: Arm) -> bool:
        """Where `full` is itself under the prior, no planner is asked to do better than `full`."""
        race = self._boards[0].race
        trials = race.looks[-1]  # The few that show a share of 0.95 would hide a loss of a hundredth.
        own, prior = (race.kept(each, trials)[0] or 0.0 for each in (arm, "prior"))
        return own < min(prior, 1.0) - _BELOW_PRIOR or race.trails(arm, "prior" if prior <= 1 else race.full, trials)


def _target(board: Scoreboard, share: float) -> float:
    return ERROR_TARGET if board.course.stated else share
