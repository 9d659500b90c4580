"""The page of one or more studies: the paper's claims against ours, then each study's tables and figures."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.study import gates
from rhoplan_training.study.claims import CLAIMS
from rhoplan_training.study.figures import correlation_figure, view_figure
from rhoplan_training.study.gates import Findings
from rhoplan_training.study.records import Result, Results
from rhoplan_training.study.views import VIEWS
from rhoplan_training.support.markdown import escaped, table

PAGE_FILE = "replication.md"
FIGURES = "figures"


def write_page(studies: Sequence[Results], folder: Path) -> Path:
    text, figures = page(studies)
    (folder / FIGURES).mkdir(parents=True, exist_ok=True)
    for file, figure in figures.items():
        figure.savefig(folder / file, dpi=80)
    (folder / PAGE_FILE).write_text(text, encoding="utf-8")
    return folder / PAGE_FILE


def page(studies: Sequence[Results]) -> tuple[str, dict[str, Figure]]:
    """The Markdown, and the figures that it shows by their paths."""
    slugs = [_slug(study.name) for study in studies]
    if len(set(slugs)) < len(slugs):
        raise RhoplanError(f"two of the studies are named like {quote(max(slugs, key=slugs.count))}: rename one")
    findings, figures = [Findings(each) for each in studies if not each.factors], dict[str, Figure]()
    parts = [
        "# The paper's claims, and our results",
        "`rhoplan-train redraw` writes this page from stored results. The paper is arXiv 2607.10203, and its figures "
        "are those in its prose. A claim agrees when we find the same label, pass or sign, however near the number is.",
        _claims(findings),
        *(warning for study in studies for warning in _unequal_twins(study)),
    ]
    for found in findings:
        parts += _study(found, figures)
    return "\n\n".join(parts) + "\n", figures


def _claims(findings: Sequence[Findings]) -> str:
    rows = []
    for claim in CLAIMS:
        said = [str(claim.section), claim.text, claim.paper]
        read = [(found.results.name, ours) for found in findings if (ours := claim.check(found))]
        for name, ours in read:
            rows.append([*said, escaped(ours.figure), escaped(name), "agrees" if ours.agrees else "**disagrees**"])
            said = ["", "", ""]
        if not read:
            tried = ", ".join(escaped(found.results.name) for found in findings if claim.check(_as_if_healthy(found)))
            rows.append([*said, "no healthy model" if tried else "", tried, "not run"])
    return table(["§", "Claim", "Paper", "Ours", "Scale", "Verdict"], rows)


def _as_if_healthy(found: Findings) -> Findings:
    """Only to tell a claim whose models failed from one that was never tried."""
    runs = tuple(run.model_copy(update={"healthy": True}) for run in found.results.runs)
    return Findings(found.results.model_copy(update={"runs": runs}))


def _unequal_twins(study: Results) -> Iterator[str]:
    """ρ moves as training goes on, so such twins differ in more than K."""
    single = {(run.task, run.arm, run.seed): run.steps for run in study.runs if run.k == 1}
    for run in study.runs:
        if (steps := single.get((run.task, run.arm, run.seed), run.steps)) != run.steps:
            yield (
                f"**In {escaped(study.name)}, {escaped(run.name)} had {run.steps:,} steps, and its K=1 twin "
                f"{steps:,}.** Each verdict at that scale that rests on it is provisional."
            )


def _study(found: Findings, figures: dict[str, Figure]) -> Iterator[str]:
    results, name = found.results, escaped(found.results.name)

    def shown(title: str, figure: Figure) -> str:
        file = f"{FIGURES}/study-{_slug(results.name)}-{_slug(title)}.png"
        figures[file] = figure
        return f"![{title}]({file})"

    yield f"## Scale: {name}"
    yield (
        f"Runs finished: {len(results.runs)}, in {sum(run.cpu_s for run in results.runs) / 3600:.1f} core-hours apart "
        f"from collecting data. Failed: {len(results.failed)}. Not yet run: {len(results.pending)}. Each figure "
        "below is a mean over seeds, with their range, and leaves out unhealthy models."
    )
    yield _scales(results.runs)
    if unhealthy := [escaped(run.name) for run in results.runs if not run.healthy]:
        yield f"Unhealthy: {', '.join(unhealthy)}."
    if gate := found.gate_1():
        yield f"Gate 1 {'passes' if gate.passed else 'fails'}: {gate.value:.0%} of its tasks are `created`."
    if (relabelled := found.relabelled()) is not None:
        yield f"The kill criterion {'fires on ' + escaped(', '.join(relabelled)) if relabelled else 'does not fire'}."
    for view in VIEWS:
        if rows := view.rows(found):
            yield f"### {view.title}, {name}"
            yield view.caption
            cells = [
                [escaped(task), *map(_spread, row), *(_cell(note(found, task)) for note in view.notes.values())]
                for task, row in rows.items()
            ]
            yield table(["Task", *view.columns, *view.notes], cells)
            if view.figure:
                yield shown(view.title, view_figure(view, rows))
    correlations = [found.spearman(measure) for measure in gates.PREDICTORS.values()]
    if any(value is not None for value in correlations):
        yield f"### Spearman correlations with ρ at K=4, {name}"
        yield table(list(gates.PREDICTORS), [list(map(_cell, correlations))])
        yield shown("Correlations", correlation_figure(found))


def _scales(runs: Sequence[Result]) -> str:
    groups: dict[tuple[str, ...], list[Result]] = {}
    for run in runs:
        fit, width = run.settings.fit, run.settings.model.sized(run.observation_size).width
        training = f"{run.steps:,} steps of {fit.batch}, rate {fit.rate:g}" + (", bfloat16" if fit.bfloat16 else "")
        groups.setdefault((run.arm, str(width), f"{run.settings.collect.decisions:,}", training), []).append(run)
    rows = [
        [*scale, str(len(group)), ", ".join(map(str, sorted({run.seed for run in group})))]
        for scale, group in groups.items()
    ]
    return table(["Arm", "Width", "Decisions of data", "Training", "Runs", "Seeds"], rows)


def _spread(values: Sequence[float]) -> str:
    if len(set(values)) < 2:
        return _cell(values[0] if values else None)
    return f"{_cell(fmean(values))} ({_cell(min(values))} to {_cell(max(values))})"


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}"
    return "" if value is None else str(value)


def _slug(name: str) -> str:
    return re.sub(r"\W+", "-", name.lower()).strip("-")[:60]
