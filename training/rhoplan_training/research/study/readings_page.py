"""The parts of the page that compare readings of the paper: a factorial's effects, and agreement on the seven tasks."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

from matplotlib.figure import Figure

from rhoplan_training.models.network import DEPTHS
from rhoplan_training.research.study import factorial, published
from rhoplan_training.research.study.config import reading_name
from rhoplan_training.research.study.figures import curves_figure
from rhoplan_training.research.study.gates import Findings
from rhoplan_training.research.study.published import REGIMES, RHO, SEVEN, Cell
from rhoplan_training.research.study.records import Results
from rhoplan_training.research.study.views import relative_error
from rhoplan_training.support.markdown import escaped, table

_INTERACTIONS = 4  # The largest are shown.


def agreement(findings: Sequence[Findings]) -> Iterator[str]:
    """Of the studies that ran all seven tasks."""
    findings = [found for found in findings if set(found.tasks) >= set(SEVEN)]
    if not findings:
        return
    yield "## Agreement on the seven tasks"
    yield (
        "These are the tasks that play no part in choosing a reading. Each has its regime, in bold where it is the "
        "paper's, then mean ρ at K=1 and K=4. Distance is the root mean square of log(our ρ / the paper's)."
    )
    rows = [
        [
            task,
            f"{REGIMES[task]}: {_published(Cell(task, 1))}, {_published(Cell(task, 4))}",
            *(_label(found, task) for found in findings),
        ]
        for task in SEVEN
    ]
    rows += [
        ["Regimes that agree", "", *(f"{len(published.agreeing(found, SEVEN))} of 7" for found in findings)],
        ["Distance", "", *(_number(published.distance(found, SEVEN)) for found in findings)],
        ["Scale", "", *(_scale(found) for found in findings)],
    ]
    yield table(["Task", "Paper", *(escaped(found.results.name) for found in findings)], rows)


def factorial_parts(results: Results, shown: Callable[[str, Figure], str]) -> Iterator[str]:
    """`shown` keeps a figure, and gives its Markdown."""
    cells, name, readings = factorial.cells(results), escaped(results.name), factorial.by_reading(results)
    if not cells:
        return
    titles = [f"{cell.task} K={cell.k}" + ("" if cell.arm == "standard" else f" {cell.arm}") for cell in cells]

    def effects(*factors: str) -> list[float | None]:
        return [factorial.effect(results, cell, *factors) for cell in cells]

    def size(pair: tuple[str, str]) -> float:
        return max((max(each, 1 / each) for each in effects(*pair) if each), default=1)

    pairs = sorted(combinations(results.factors, 2), key=size, reverse=True)[:_INTERACTIONS]
    yield f"### Effects, {name}"
    yield (
        "What turning a factor on multiplies ρ by, over all the readings. Then the pairs that interact most: ρ where "
        "both or neither are on, over ρ where just one is."
    )
    rows = [[escaped(" × ".join(each)), *map(_number, effects(*each))] for each in (*zip(results.factors), *pairs)]
    yield table(["Factor", *map(escaped, titles)], rows, words=1)

    ranked = factorial.ranked(results)
    curves = {
        reading_name(reading): [[cell.mean(readings[reading], relative_error(at)) for at in DEPTHS] for cell in cells]
        for reading in ranked
    }
    yield f"### Readings, {name}"
    yield (
        f"Each has its ρ in bold, then the error at depths {', '.join(map(str, DEPTHS[1:-1]))} over the deepest's. "
        "Where a reading has a distance from the paper's cartpole and cheetah, the nearest comes first."
    )
    rows = [["The paper", "", *map(_published, cells)]]
    for (reading, distance), row in zip(ranked.items(), curves.values(), strict=True):
        shapes = (_curve(readings[reading], *each) for each in zip(cells, row, strict=True))
        rows.append([escaped(reading_name(reading)), _number(distance), *shapes])
    yield table(["Reading", "Distance", *map(escaped, titles)], rows)
    yield shown("Depth curves", curves_figure(titles, curves, marked=(next(iter(curves)), reading_name(()))))


def _curve(found: Findings, cell: Cell, ratios: Sequence[float | None]) -> str:
    if (rho := cell.mean(found)) is None:
        return "unhealthy" if cell in factorial.cells(found.results) else ""
    return " ".join([f"**{rho:.2f}**", *map(_number, ratios[1:-1])])


def _published(cell: Cell) -> str:
    if cell not in RHO:
        return "not given"
    least, most = RHO[cell]
    return f"{least:.2f}" if least == most else f"{least:.2f} or more" if least else f"under {most:.2f}"


def _label(found: Findings, task: str) -> str:
    label = found.label(task)
    means = ", ".join(_number(found.mean(task, k=k)) or "none" for k in (1, 4))
    return f"**{label}**: {means}" if label == REGIMES[task] else f"{label}: {means}"


def _scale(found: Findings) -> str:
    runs = [run for run in found.results.runs if run.task in SEVEN and run.arm == "standard"]
    widths = sorted({run.settings.model.sized(run.observation_size).width or 0 for run in runs})
    steps, seeds = sorted({run.steps for run in runs}), len({run.seed for run in runs})
    return (
        f"width {' or '.join(map(str, widths))}, {' or '.join(f'{each:,}' for each in steps)} steps, "
        f"{seeds} seed{'s' * (seeds != 1)}"
    )


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"
