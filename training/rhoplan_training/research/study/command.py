"""`rhoplan-train study` and `rhoplan-train redraw`."""

from contextlib import AbstractContextManager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

import typer
from filelock import FileLock, Timeout

from rhoplan.errors import RhoplanError, quote
from rhoplan.terminal import JsonFlag, err, out, print_json
from rhoplan_training.research.study.config import Run, read_study, runs_of
from rhoplan_training.support.workers import cores


def study(
    config: Annotated[str, typer.Argument(help="A TOML file, or the name of a built-in study, such as smoke.")],
    folder: Annotated[Path, typer.Option("--out", help="For the results, the report and the checkpoints.")],
    ray: Annotated[str | None, typer.Option(help="The address of a Ray cluster to run on.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Local runs at once. Default: one a core.")] = None,
    together: Annotated[
        int | None, typer.Option(min=1, max=256, help="For a GPU: train up to this many models as one stack.")
    ] = None,
    runs_per_gpu: Annotated[int, typer.Option(min=1, max=100, help="On Ray, runs that share a card.")] = 8,
    only: Annotated[
        list[str] | None, typer.Option(help="Run only names like 'cheetah-run/standard/k1/*'. Repeatable.")
    ] = None,
    estimate: Annotated[bool, typer.Option("--estimate", help="Say what it would cost, and stop.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run the paper's campaign, or yours. Run it again to resume."""
    if together and (ray is not None or estimate):
        raise RhoplanError("--together runs on this machine and has no estimate: leave out --ray and --estimate")
    name, settings = read_study(config)
    runs = runs_of(settings)
    chosen = _matching(runs, only or ["*"])

    from rhoplan_training.research.study import backends
    from rhoplan_training.research.study.page import write_page
    from rhoplan_training.research.study.results_file import RESULTS_FILE, ResultsFile
    from rhoplan_training.research.study.together import run_together

    folder = folder.resolve()
    with _claimed(folder):
        results_file = ResultsFile(folder, name, settings, runs)
        todo = [run for run in results_file.unfinished if run.name in chosen]
        cost, said = ({}, f"{len(todo)} of {len(runs)} runs to do.") if together else _cost(todo, len(runs))
        if estimate:
            return print_json(cost) if as_json else out.print(said, soft_wrap=True)
        err.print(said)
        if together:
            listed = [run for run in runs if run.name in chosen]
            outcomes = run_together(listed, todo, folder / "work", workers or cores(), together)
        elif ray is None:
            outcomes = backends.run_locally(todo, folder / "work", workers or cores())
        else:
            outcomes = backends.run_on_ray(todo, folder / "work", ray, runs_per_gpu)
        for done, (run, result, node) in enumerate(outcomes, start=1):
            results_file.record(run, result)
            ending = f"failed: {result}" if isinstance(result, str) else f"ρ {result.rho or float('nan'):.2f}"
            err.print(f"[{done}/{len(todo)}] {run.name}{f' on {node}' if node else ''}: {ending}")
        results = results_file.save()
        page = write_page([results], folder)

    if as_json:
        print_json(results.model_dump(mode="json"))
    else:
        for task, regime in results.regimes.items():
            out.print(f"{task}: {regime}")
        out.print(f"Wrote {folder / RESULTS_FILE} and {page}.", soft_wrap=True)
    if failed := [name for name in results.failed if name in chosen]:
        raise RhoplanError(f"{len(failed)} of {len(todo)} runs failed, such as {failed[0]}; run this again to retry")


def _cost(todo: list[Run], listed: int) -> tuple[dict[str, float], str]:
    """In figures, and in words."""
    from rhoplan_training.research.study.backends import isolated
    from rhoplan_training.research.study.estimate import estimate

    seconds = isolated(estimate, todo) if todo else []
    cost = {"runs": len(todo), "core_hours": sum(seconds) / 3600, "longest_hours": max(seconds, default=0) / 3600}
    return cost, (
        f"{len(todo)} of {listed} runs to do: about {cost['core_hours']:.2f} core-hours of training and "
        f"planning on this machine, and {cost['longest_hours']:.2f} for the longest. Collecting data is extra."
    )


def redraw(
    results: Annotated[list[Path], typer.Argument(help="One or more results.json of studies.")],
    folder: Annotated[Path, typer.Option("--out", help="For the page and its figures.")],
    as_json: JsonFlag = False,
) -> None:
    """Read the gates again from a study's results, and draw every table and figure."""
    from rhoplan_training.research.study.page import write_page
    from rhoplan_training.research.study.records import read_results

    page = write_page([read_results(path) for path in results], folder)
    print_json({"page": str(page)}) if as_json else out.print(f"Wrote {page}.", soft_wrap=True)


def _matching(runs: list[Run], patterns: list[str]) -> set[str]:
    names: set[str] = set()
    for pattern in patterns:
        found = {run.name for run in runs if fnmatchcase(run.name, pattern)}
        if not found:
            raise RhoplanError(f"--only {quote(pattern)} matches no run; their names are like {runs[0].name}")
        names |= found
    return names


def _claimed(folder: Path) -> AbstractContextManager[object]:
    """Two studies in one folder would each overwrite the other's results."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout:
        raise RhoplanError(f"another study is running in {folder}") from None
