"""The three figures of the replication page. Each has a column for each toy."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from rhoplan.runtime.flow_model import FlowModel
from rhoplan_training.research.flow.measure import TOLERANCES, Effort, Run, over_seeds, render, verdicts
from rhoplan_training.research.flow.published import ENDS, POST

_MAP_POINTS = 128  # Along each side.
_DPI = 90


def draw_steps(runs: Mapping[str, list[Run]], path: Path) -> None:
    figure, (row,) = _grid(1)
    for axes, (name, seeds) in zip(row, runs.items(), strict=True):
        for run in seeds:
            axes.loglog(TOLERANCES, over_seeds([run], "accepted_steps"), color="C0", alpha=0.25)
        steps = over_seeds(seeds, "accepted_steps")
        axes.loglog(TOLERANCES, steps, "o-", color="C0", label="rhoplan (faint: each seed)")
        axes.loglog(ENDS, POST[name].accepted_steps, "s", color="C1", label="the post")
        law = steps[-1] * (np.array(TOLERANCES) / TOLERANCES[-1]) ** (-1 / 3)
        axes.loglog(TOLERANCES, law, "k:", label="slope −1/3")
        axes.set(title=name, xlabel="tolerance", ylabel="accepted half steps", yticks=[15, 25, 50, 100])
        axes.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    row[0].legend()
    figure.savefig(path, dpi=_DPI)


def draw_maps(models: Mapping[str, FlowModel], path: Path) -> None:
    figure, (row,) = _grid(1)
    for axes, (name, model) in zip(row, models.items(), strict=True):
        sides = [np.linspace(feature.low, feature.high, _MAP_POINTS) for feature in model.manifest.features]
        x, y = np.meshgrid(*sides)
        end = render(model, np.column_stack([x.ravel(), y.ravel()]), tol=TOLERANCES[-1])
        mesh = axes.pcolormesh(x, y, end.leapfrog_calls.reshape(x.shape))
        axes.contour(x, y, verdicts(model, end).reshape(x.shape), [0.5], colors="white", linewidths=1)
        axes.set(title=name, xlabel="x", ylabel="y")
        figure.colorbar(mesh, label="leapfrog calls")
    figure.savefig(path, dpi=_DPI)


def draw_effort(efforts: Mapping[str, Effort], path: Path) -> None:
    figure, rows = _grid(2)
    for column, (name, effort) in zip(rows.T, efforts.items(), strict=True):
        causes = {"−log margin": effort.difficulty, "mean force on the path": effort.force}
        for axes, (cause, values) in zip(column, causes.items(), strict=True):
            axes.scatter(values, effort.calls, s=5, alpha=0.3, linewidths=0)
            axes.set(title=name, xlabel=cause, ylabel="leapfrog calls")
    figure.savefig(path, dpi=_DPI)


def _grid(rows: int) -> tuple[Figure, Any]:
    figure = Figure(figsize=(12, 3.3 * rows), layout="constrained")
    return figure, figure.subplots(rows, len(POST), squeeze=False)
