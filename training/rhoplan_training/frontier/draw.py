"""A frontier as a plot and a Markdown table."""

from pathlib import Path

from matplotlib.figure import Figure

from rhoplan_training.frontier.measure import Frontier, Point

_MARKS = {
    "fixed depth": "o-",
    "smaller search": "s--",
    "cascade": "D",
    "router": "^",
    "random router": "v",
    "oracle": "P",
    "auto": "*",
}


def savings(point: Point, full: Point) -> tuple[float, float]:
    """The shares of `full`'s blocks saved by a smaller search, and then by depth. They add up to the saving."""
    planner, whole = point.row.planner, full.row.planner
    assert planner and whole
    search = 1 - planner.candidates * planner.iterations / (whole.candidates * whole.iterations)
    return search, 1 - point.row.blocks / full.row.blocks - search


def table(frontier: Frontier) -> str:
    full = max((each for each in frontier.points if each.family == "fixed depth"), key=lambda each: each.row.blocks)
    lines = [
        "| Kind | Planner | Return | Kept | Blocks a plan | Saved by search | Saved by depth |",
        "|---|---|---:|---:|---:|---:|---:|",
    ]
    for point in frontier.points:
        row = point.row
        saved = [f"{max(0.0, share):.0%}" for share in savings(point, full)] if row.planner else ["", ""]
        kept = "" if row.kept is None else f"{row.kept:.3f}"
        cells = [point.family, row.label, f"{row.mean_return:.1f} ± {point.margin:.1f}", kept, f"{row.blocks:,.0f}"]
        lines.append(f"| {' | '.join([*cells, *saved])} |")
    return "\n".join(lines)


def plot(frontier: Frontier, path: Path) -> None:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for family, mark in _MARKS.items():
        points = [each for each in frontier.points if each.family == family]
        x, y = [each.row.blocks for each in points], [each.row.mean_return for each in points]
        size = 11 if family == "auto" else 6
        axes.errorbar(x, y, [each.margin for each in points], fmt=mark, label=family, markersize=size, elinewidth=0.6)
    for point in frontier.points:
        if point.family == "baseline" and point.row.kept:
            axes.axhline(point.row.mean_return, color="grey", linestyle=":", label=point.row.label)
    episodes = len(frontier.points[0].returns)
    axes.set(xlabel="blocks a plan", ylabel="mean return, with its 95% interval")
    axes.set_title(f"{frontier.model}, {episodes} evaluation seeds", parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)
