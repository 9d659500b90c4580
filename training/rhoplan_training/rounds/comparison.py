"""The old model beside the new, and whether the new one is worth writing."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel
from rich import box
from rich.table import Table
from scipy import stats

from rhoplan.bundle.episodes import Episode
from rhoplan.diagnosis.audit import finite
from rhoplan.diagnosis.forecasts import column_errors
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.terminal import out
from rhoplan_training.episodes.table import listing

BETTER = 0.97  # The most that the ratio of errors may be. Training again on the same robot moves it by less.
_HORIZON = 10
_FORGOTTEN, _STILL_POOR = 1.5, 3
_WORSE_P, _BETTER_P = 0.1, 0.05
_MOST_ROWS = 12


class ForecastErrors(BaseModel):
    """Root mean square errors of forecasts of 1 to 10 decisions, by column, in the robot's units."""

    decisions: int
    old_model: dict[str, float | None]
    new_model: dict[str, float | None]
    ratio: float | None  # New over old: the geometric mean over the columns.

    @classmethod
    @np.errstate(all="ignore")  # A model that diverges is a result.
    def on(cls, episodes: Sequence[Episode], old: Dynamics, new: Dynamics) -> Self:
        horizon, columns = min(_HORIZON, max(map(len, episodes))), old.manifest.interface.columns
        before, after = (column_errors(model, episodes, horizon) for model in (old, new))
        rounding = 1e-6 * np.array(old.manifest.normalisation.scale[: len(columns)])
        by_column = (after + rounding) / (before + rounding)
        return cls(
            decisions=sum(map(len, episodes)),
            old_model=dict(zip(columns, map(finite, before), strict=True)),
            new_model=dict(zip(columns, map(finite, after), strict=True)),
            ratio=finite(np.exp(np.log(by_column).mean())),
        )


class Returns(BaseModel):
    """Of the same planner, in closed loop. The first and the last are from the same starts."""

    by_round: list[list[float]]  # Each episode's, before that round's training. The last is the new model's.
    decisions: int  # In all of those episodes.

    def gain_p(self) -> float:
        """The chance of so large a mean gain if there were none: near 0 for a clear gain, near 1 for a clear loss."""
        gains = np.subtract(self.by_round[-1], self.by_round[0])
        if not np.ptp(gains):
            return float(1 - np.sign(gains[0])) / 2
        return float(stats.t.sf(gains.mean() / stats.sem(gains), len(gains) - 1))


class Comparison(BaseModel):
    training_decisions: int
    changed: bool  # Whether the old model's errors on the new episodes showed a steady difference.
    unfamiliar: list[str] = []  # Columns in which the new episodes lie well outside the old data.
    new_heldout: ForecastErrors
    old_heldout: ForecastErrors
    returns: Returns | None = None

    def objection(self) -> str | None:
        """Why the new model is not to be written, if it is not."""
        ratio, p = self.new_heldout.ratio, self.returns.gain_p() if self.returns else 0.5
        if ratio is None:
            return "the new model's forecasts diverge on the new held-out episodes"
        if self.returns and p > 1 - _WORSE_P:
            before, after = np.mean(self.returns.by_round[0]), np.mean(self.returns.by_round[-1])
            return f"the new model is no better in closed loop: its mean return is {after:.4g}, against {before:.4g}"
        if ratio > BETTER and p > _BETTER_P:
            return (
                f"the new model is no better on the new held-out episodes: its error is {ratio:.2f} of the old "
                f"model's, and must be {BETTER} or less"
            )
        return None

    def warnings(self) -> list[str]:
        found, ratio = [], self.old_heldout.ratio
        if ratio is None or ratio > _FORGOTTEN:
            found.append(
                "The new model fits the new episodes, and no longer the old ones: the robot seems to have "
                "changed. Keep the old bundle if it may change back."
                if self.changed
                else "The new model has forgotten part of what the old one knew. Give the old logs as well."
            )
        usual, now = self.old_heldout.old_model, self.new_heldout.new_model
        if poor := [name for name, error in usual.items() if error and (now[name] or 0) > _STILL_POOR * error]:
            found.append(
                f"On the new episodes it still misses {listing(poor)} by over {_STILL_POOR} times what the old model "
                "did on its own, and `surprise` now counts that as usual. Record more, or give more --steps."
            )
        if self.unfamiliar:
            found.append(
                f"The new episodes go far beyond the old data in {listing(self.unfamiliar)}. Check the units. A model "
                "keeps the scales that it was built with, so one built from all the logs may do better."
            )
        return found

    def show(self) -> None:
        headings = [f"{data} data,\n{model} model" for data in ("new", "old") for model in ("old", "new")]
        table = Table("column", *headings, box=box.SIMPLE_HEAD)
        parts = [errors for each in (self.new_heldout, self.old_heldout) for errors in (each.old_model, each.new_model)]
        for column in list(parts[0])[:_MOST_ROWS]:
            table.add_row(column, *(_short(errors[column]) for errors in parts))
        if len(parts[0]) > _MOST_ROWS:
            table.add_row(f"{len(parts[0]) - _MOST_ROWS} more with --json")
        table.add_row("new over old", "", _short(self.new_heldout.ratio), "", _short(self.old_heldout.ratio))
        out.print(
            f"Trained on {self.training_decisions:,} decisions. RMS errors of forecasts of up to {_HORIZON} decisions, "
            f"on {self.new_heldout.decisions:,} new and {self.old_heldout.decisions:,} old held-out decisions:"
        )
        out.print(table)
        if self.returns:
            means = ", ".join(f"{np.mean(each):.4g}" for each in self.returns.by_round)
            out.print(
                f"Mean return, at first and after each round: {means}. In all, {self.returns.decisions:,} decisions."
            )


def _short(value: float | None) -> str:
    return "diverges" if value is None else f"{value:.3g}"
