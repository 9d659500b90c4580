"""A study's figures."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rhoplan_training.models.network import DEPTHS
from rhoplan_training.research.study import gates
from rhoplan_training.research.study.gates import Findings
from rhoplan_training.research.study.views import View


def view_figure(view: View, rows: Mapping[str, Sequence[Sequence[float]]]) -> Figure:
    """A panel for each task: a dot for each seed, and a line through the means."""
    figure, panels = _panels(len(rows), 2.8, 2.1)
    labels = [
        name.removeprefix("Depth ") if name.startswith("Depth") and view.reference else name for name in view.columns
    ]
    for axes, (task, row) in zip(panels, rows.items(), strict=True):
        if view.reference is not None:
            axes.axhline(view.reference, color="0.75", linewidth=1)
        places = [place for place, values in enumerate(row) if values]
        axes.plot(places, [fmean(row[place]) for place in places], color="C0")
        for place in places:
            axes.plot([place] * len(row[place]), row[place], "o", color="C0", markersize=4, alpha=0.6)
        axes.set_xticks(range(len(labels)), labels, fontsize=6 if max(map(len, labels)) > 9 else 8)
        axes.set_xlim(-0.5, len(labels) - 0.5)
        axes.set_title(task, fontsize=9, parse_math=False)
    figure.supylabel(view.figure or "")
    figure.suptitle(view.title)
    return figure


def curves_figure(
    titles: Sequence[str], curves: Mapping[str, Sequence[Sequence[float | None]]], marked: Sequence[str]
) -> Figure:
    """A panel for each title, with every reading's depth curve in it. The `marked` readings are named."""
    figure, panels = _panels(len(titles), 4.2, 2.8, across=2)
    for place, (axes, title) in enumerate(zip(panels, titles, strict=True)):
        axes.axhline(1, color="0.4", linewidth=1)
        for name, row in curves.items():
            ratios = [ratio or math.nan for ratio in row[place]]
            if name in marked:
                axes.plot(DEPTHS, ratios, "o-", markersize=4, label=name, zorder=3)
            else:
                axes.plot(DEPTHS, ratios, color="0.8", linewidth=0.7)
        axes.set_title(title, fontsize=9, parse_math=False)
    panels[0].legend(fontsize=7)
    figure.supxlabel("Depth")
    figure.supylabel("Error over the deepest's")
    return figure


def correlation_figure(found: Findings) -> Figure:
    figure, panels = _panels(len(gates.PREDICTORS), 3.6, 2.8, across=2)
    for axes, (name, measure) in zip(panels, gates.PREDICTORS.items(), strict=True):
        for task in found.tasks:
            if (value := found.mean(task, measure)) and (rho := found.mean(task)):
                axes.loglog(value, rho, "o", color="C0")
                axes.annotate(task, (value, rho), (3, 3), textcoords="offset points", fontsize=6, parse_math=False)
        axes.set_xlabel(name)
        axes.tick_params(which="minor", labelsize=6)
    figure.supylabel("ρ at K=4")
    return figure


def _panels(count: int, width: float, height: float, across: int = 3) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure((width * across + 0.4, height * down + 0.4), layout="constrained")
    return figure, [figure.add_subplot(down, across, index + 1) for index in range(count)]
