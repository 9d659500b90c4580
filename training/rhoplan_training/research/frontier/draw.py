"""A frontier as a plot and a Markdown table."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from rhoplan.bundle.calibration import Planner
from rhoplan_training.research.frontier.measure import Frontier, Point
from rhoplan_training.support import markdown

_MARKS = {
    "deepest exit": "C0o-",
    "shallowest exit": "C1s--",
    "corrected": "C2D-.",
    "tapered": "C6h",
    "cascade": "C4X:",
    "router": "C5^:",
    "middle exits": "C7.",
    "random router": "C8v",
    "oracle": "C9P",
    "auto": "C3*",
    "fixed depth": "C0o-",  # This and the next are the families of format 1.
    "smaller search": "C1s--",
}


def savings(point: Point, full: Point) -> tuple[float, float]:
    """The shares of `full`'s blocks saved by a smaller search, and then by depth. They add up to the saving."""
    planner, whole = point.row.planner, full.row.planner
    assert planner and whole
    search = 1 - planner.candidates * planner.iterations / (whole.candidates * whole.iterations)
    return search, 1 - point.row.blocks / full.row.blocks - search


def table(frontier: Frontier) -> str:
    deepest = Planner(depth=max(depth for each in frontier.points for depth in each.row.exit_shares))
    full = next(each for each in frontier.points if each.row.planner == deepest)
    figures = ("Error", "Over full's") if frontier.error else ("Return", "Kept")
    header, rows = ["Kind", "Planner", *figures, "ms", "Blocks a plan", "Saved by search", "Saved by depth"], []
    for point in frontier.points:
        row = point.row
        saved = [f"{max(0.0, share):.0%}" for share in savings(point, full)] if row.planner else ["", ""]
        share = row.error_ratio if frontier.error else row.kept
        result = f"{row.mean_return:.1f} ± {point.margin:.1f}"
        if frontier.error:
            result = f"{-row.mean_return:.3g} ± {point.margin:.2g}"
        cells = [point.family, row.label, result, "" if share is None else f"{share:.3f}"]
        rows.append([*cells, f"{row.plan_ms:.1f}" if row.plan_ms else "", f"{row.blocks:,.0f}", *saved])
    return markdown.table(header, rows, words=2)


def plot(frontier: Frontier, path: Path) -> None:
    """Against time, where there are times, and against blocks."""
    costs = {"plan_ms": "milliseconds a plan", "blocks": "blocks a plan"}
    costs = {name: title for name, title in costs.items() if any(getattr(each.row, name) for each in frontier.points)}
    figure, sign = Figure(figsize=(3.5 + 3.5 * len(costs), 4), layout="constrained"), -1 if frontier.error else 1
    panels = figure.subplots(1, len(costs), sharey=True, squeeze=False)[0]
    for axes, (cost, title) in zip(panels, costs.items(), strict=True):
        for family, mark in _MARKS.items():
            own = [each for each in frontier.points if each.family == family and getattr(each.row, cost)]
            if points := sorted((getattr(each.row, cost), sign * each.row.mean_return, each.margin) for each in own):
                x, y, margins = zip(*points, strict=True)
                size = 13 if family == "auto" else 6
                axes.errorbar(x, y, margins, fmt=mark, label=family, markersize=size, elinewidth=0.6)
        for point in frontier.points:
            if point.family == "baseline" and (point.row.kept or 0) > 0.5:  # The others would squash the plot.
                axes.axhline(sign * point.row.mean_return, color="grey", linestyle=":", label=point.row.label)
        axes.set(xlabel=title, xscale="log")
        axes.xaxis.set(major_formatter=StrMethodFormatter("{x:,g}"), minor_formatter=NullFormatter())
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if cost == "plan_ms" else (1,)))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel(frontier.error or "mean return", parse_math=False)
    episodes = len(frontier.points[0].returns)
    cut = f", {frontier.decisions} decisions each" if frontier.decisions else ""
    figure.suptitle(f"{frontier.model}: means and 95% intervals of {episodes} evaluation seeds{cut}", parse_math=False)
    figure.legend(*panels[-1].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
