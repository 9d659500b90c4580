"""The report's plots, as SVG whose text stays text."""

import io
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from rhoplan.bundle.check import Response
from rhoplan_training.checks.report.forecast import Values

_MOST_PANELS = 6  # Each way. The table has the rest.
_COLOURS = {
    "model": "#2563eb",
    "persistence": "#8b949e",
    "linear": "#e08a00",
    "mlp": "#15803d",
    "shuffled_actions": "#a855f7",
}

_style = matplotlib.rc_context(
    {
        "svg.fonttype": "none",
        "svg.hashsalt": "rhoplan",
        "text.parse_math": False,  # A column's name may hold dollar signs.
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }
)


@dataclass(frozen=True)
class Piece:
    """Windows end to end. Arrays are (windows, horizon + 1, size), each starting from a true observation."""

    truth: Values
    predicted: Mapping[str, Values]


@_style
def trajectories(pieces: Sequence[Piece], columns: Mapping[int, str], period_s: float | None) -> str:
    height = 1.45 * len(columns) + 0.75
    figure = Figure((9, height))
    grid = figure.subplots(len(columns), len(pieces), squeeze=False, sharex="col")
    figure.subplots_adjust(0.09, 0.45 / height, 0.99, 1 - 0.35 / height, wspace=0.28, hspace=0.18)
    for piece, stack in zip(pieces, grid.T, strict=True):
        count, points, _ = piece.truth.shape
        times = (np.arange(count)[:, None] * (points - 1) + np.arange(points)) * (period_s or 1.0)
        for axes, column in zip(stack, columns, strict=True):
            axes.plot(times.ravel(), piece.truth[..., column].ravel(), color="#111", lw=1.8, label="true")
            for name, values in piece.predicted.items():
                axes.plot(_broken(times), _broken(values[..., column]), color=_COLOURS[name], lw=1.2, label=name)
            axes.plot(times[:, 0], piece.truth[:, 0, column], "o", color="#111", markersize=3)
            axes.locator_params(nbins=4)
        stack[-1].set_xlabel("seconds" if period_s else "decisions")
    for axes, name in zip(grid[:, 0], columns.values(), strict=True):
        axes.set_ylabel(_short(name))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="upper center", ncols=3)
    return _svg(figure)


@_style
def curves(by_step: Mapping[str, Values], by_depth: Mapping[int, float | None]) -> str:
    figure = Figure((9, 3.1))
    ahead, depth = figure.subplots(1, 2)
    figure.subplots_adjust(0.09, 0.15, 0.99, 0.88, wspace=0.25)
    for name, errors in by_step.items():
        ahead.plot(np.arange(len(errors)) + 1, errors, ".-", color=_COLOURS[name], label=name.replace("_", " "))
    if any((errors > 0).any() for errors in by_step.values()):
        ahead.set_yscale("log")
        ahead.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ahead.yaxis.set_major_formatter("{x:g}")
        ahead.yaxis.set_minor_formatter(NullFormatter())
    ahead.set(xlabel="decisions ahead", ylabel="mean square error / variance")
    figure.legend(loc="upper left", ncols=5)
    depth.plot(list(by_depth), np.array(list(by_depth.values()), float), ".-", color=_COLOURS["model"])
    depth.axhline(1, color=_COLOURS["persistence"], lw=0.8)
    depth.set(xlabel="exit depth (blocks)", ylabel="rollout error / the deepest exit's", xticks=list(by_depth))
    return _svg(figure)


@_style
def responses(found: Sequence[Response]) -> str:
    actions, columns = (
        list(dict.fromkeys(getattr(each, part) for each in found))[:_MOST_PANELS] for part in ("action", "column")
    )
    height = 1.2 * len(columns) + 0.8
    figure = Figure((9, height))
    grid = figure.subplots(len(columns), len(actions), squeeze=False, sharex=True)
    figure.subplots_adjust(0.1, 0.45 / height, 0.99, 1 - 0.35 / height, wspace=0.4, hspace=0.2)
    for each in (each for each in found if each.action in actions and each.column in columns):
        axes = grid[columns.index(each.column), actions.index(each.action)]
        steps, spread = np.array([(0, *each.steps), (0, *each.spread)])
        axes.plot(steps, "-" if each.told else "--", color=_COLOURS["model"], lw=1.4)
        axes.autoscale(False)  # A band that the log cannot narrow would hide the line.
        axes.fill_between(
            range(len(steps)), steps - 2 * spread, steps + 2 * spread, color=_COLOURS["model"], alpha=0.15, lw=0
        )
        axes.locator_params(nbins=3)
    for top, bottom, name in zip(grid[0], grid[-1], actions, strict=True):
        top.set_title(_short(name), fontsize=9)
        bottom.set_xlabel("decisions")
    for axes, name in zip(grid[:, 0], columns, strict=True):
        axes.set_ylabel(_short(name))
    return _svg(figure)


def _short(name: str) -> str:
    return name if len(name) <= 20 else "…" + name[-19:]


def _broken(rows: Values) -> Values:
    """One line that lifts its pen between rows."""
    return np.pad(rows, ((0, 0), (0, 1)), constant_values=np.nan).ravel()


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The browser's fonts draw the text.
        figure.savefig(text, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    return "<svg" + text.getvalue().partition("<svg")[2]
