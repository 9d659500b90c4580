"""The page of one or more studies: the paper's claims against ours, then each study's tables and figures."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from matplotlib.figure import Figure

from rhoplan.errors import RhoplanError, quote
from rhoplan_training.config import Config
from rhoplan_training.research.study import gates
from rhoplan_training.research.study.claims import CLAIMS, Claim
from rhoplan_training.research.study.figures import correlation_figure, view_figure
from rhoplan_training.research.study.gates import Findings
from rhoplan_training.research.study.readings_page import agreement, factorial_parts
from rhoplan_training.research.study.records import Result, Results
from rhoplan_training.research.study.views import VIEWS
from rhoplan_training.support.files import replacing
from rhoplan_training.support.markdown import escaped, table

PAGE_FILE = "replication.md"
FIGURES = "figures"


_GENERATED = "<!-- `rhoplan-train redraw` writes all below this line from stored results, and keeps what is above. -->"
_CLAIMS_CAPTION = (
    "The paper is arXiv 2607.10203, and its figures are those in its prose. A claim agrees when we find the same "
    "label, pass or sign, however near the number is. Each of our studies has a column, and below, a section."
)
_WORDS = {
    "ρ": "The rollout error of the shallowest exit (depth 2) over that of the deepest (12). Above 1, depth helps",
    "K, twins": "Training rolls the model out for K steps. Twins are a K=1 and a K=4 model that see the same data",
    "Regime": "A task's label, from its twins' ρ. It is `intrinsic` if K=1 has 1.25 or more, and `boundary` from 1.15. "
    "Below that K=4 decides: `inversion` under 0.90, `flat` under 1.25, and otherwise `created`",
    "Unhealthy": "Trained, but collapsed or hardly better than predicting no change. Its ρ counts nowhere",
    "Reading": "One way of making the choices that the paper leaves open",
    "Gate 1": "The paper's first hypothesis: that two thirds of the tasks are `created`",
    "Gate B": "Its test of what causes an inversion. The *ablation* trains shallow exits on only the first of the four "
    "steps, and the gate passes if that raises ρ by 0.15 or more",
    "Kill criterion": "It fires if any task's regime changes when errors are measured in observations, not latents",
    "Viable": "The learned reward explains 30% of the true one's variance, and depth 12 beats a random policy",
    "P1": "Planning at depth 12 beats depth 2 just where the regime says that depth helps",
    "P2": "A router, which picks a depth for each step, keeps 0.9× of depth 12's return and saves a quarter of the "
    "work, at a fixed threshold of 0.5",
    "P2′": "The same test, with the router's threshold first chosen on separate episodes",
}


def write_page(studies: Sequence[Results], folder: Path) -> Path:
    """An opening that someone wrote above the generated part of an earlier page is kept."""
    text, figures = page(studies)
    (folder / FIGURES).mkdir(parents=True, exist_ok=True)
    for file, figure in figures.items():
        figure.savefig(folder / file, dpi=80)
    path = folder / PAGE_FILE
    opening, marked, _ = (path.read_bytes() if path.exists() else b"").partition(_GENERATED.encode())
    with replacing(path) as partial:
        partial.write_bytes((opening if marked else b"# The paper's claims, and our results\n\n") + text.encode())
    return path


def page(studies: Sequence[Results]) -> tuple[str, dict[str, Figure]]:
    """The generated Markdown, and the figures that it shows by their paths."""
    slugs = [_slug(study.name) for study in studies]
    if len(set(slugs)) < len(slugs):
        raise RhoplanError(f"two of the studies are named like {quote(max(slugs, key=slugs.count))}: rename one")
    findings, figures = [Findings(study) for study in studies if not study.factors], dict[str, Figure]()
    parts = [_GENERATED, "## Words", table(["Word", "Means"], _WORDS.items()), *agreement(findings)]
    if findings:
        parts += ["## Claims", _CLAIMS_CAPTION, _claims(findings)]
        parts += [warning for found in findings for warning in _unequal_twins(found.results)]
    for study in studies:
        parts += _study(study, figures)
    return "\n\n".join(parts) + "\n", figures


def _claims(findings: Sequence[Findings]) -> str:
    def verdict(claim: Claim, found: Findings) -> str:
        if ours := claim.check(found):
            return f"{'agrees' if ours.agrees else '**disagrees**'}: {escaped(ours.figure)}"
        return "no verdict: trained, but unhealthy" if claim.check(_as_if_healthy(found)) else "not run"

    rows = [
        [str(claim.section), claim.text, claim.paper, *(verdict(claim, found) for found in findings)]
        for claim in CLAIMS
    ]
    return table(["§", "Claim", "Paper", *(escaped(found.results.name) for found in findings)], rows)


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


def _study(results: Results, figures: dict[str, Figure]) -> Iterator[str]:
    name = escaped(results.name)

    def shown(title: str, figure: Figure) -> str:
        file = f"{FIGURES}/study-{_slug(results.name)}-{_slug(title)}.png"
        figures[file] = figure
        return f"![{title}]({file})"

    yield f"## Study: {name}"
    yield (
        f"Runs finished: {len(results.runs)}. Failed: {len(results.failed)}. Not yet run: {len(results.pending)}. "
        "Each figure below is a mean over seeds, with their range, and leaves out unhealthy models."
    )
    yield _scales(results.runs)
    if unhealthy := [escaped(run.name) for run in results.runs if not run.healthy]:
        yield f"Unhealthy: {', '.join(unhealthy)}."
    yield from factorial_parts(results, shown) if results.factors else _views(Findings(results), shown)


def _views(found: Findings, shown: Callable[[str, Figure], str]) -> Iterator[str]:
    name = escaped(found.results.name)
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
        training = [f"{run.steps:,} steps of {fit.batch}, rate {fit.rate:g}"]
        training += ["bfloat16"] * fit.bfloat16
        training += [f"ρ over {fit.checkpoints} checkpoints"] * (fit.checkpoints > 1)
        training += [f"stacked on {escaped(run.stacked_on)}"] if run.stacked_on else []
        steps = run.settings.collect.decisions * (run.settings.action_repeat or 1)
        reading = _reading(run.settings) if run.reading is None else "varied"
        groups.setdefault((run.arm, reading, str(width), f"{steps:,}", ", ".join(training)), []).append(run)
    rows = [
        [*scale, str(len(group)), ", ".join(map(str, sorted({run.seed for run in group})))]
        for scale, group in groups.items()
    ]
    return table(["Arm", "Reading", "Width", "Simulator steps of data", "Training", "Runs", "Seeds"], rows)


def _reading(settings: Config) -> str:
    model, fit = settings.model, settings.fit
    return (
        f"exits predict {'the whole latent' if model.exits == 'whole' else 'a change'}, "
        f"{'cosine' if fit.anneal else 'constant'} rate, VICReg {fit.variance_weight:g} and {fit.covariance_weight:g}, "
        f"shallow losses {'summed' if fit.shallow_losses == 'sum' else 'averaged'}, "
        f"{'standardised' if model.standardise else 'raw'} observations, action repeat {settings.action_repeat}"
    )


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
