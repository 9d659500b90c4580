"""`rhoplan-train improve`."""

import contextlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.manifest import REPORT_FILE
from rhoplan.bundle.store import write_bundle
from rhoplan.errors import RhoplanError, explain
from rhoplan.terminal import JsonFlag, err, out, parse_json, print_json
from rhoplan_client.envs import is_environment, make_env
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.config import trained_with
from rhoplan_training.episodes.logs.flags import with_log_flags
from rhoplan_training.episodes.logs.options import Declarations, LogOptions
from rhoplan_training.support.destination import checkpoints_of, locked, reserved

if TYPE_CHECKING:
    from rhoplan_training.rounds.improvement import Improved, Improvement

_ROUNDS, _DECISIONS = 3, 1000


# The bundle has the rest. A table may name its disturbances otherwise, as it may its other columns.
@with_log_flags(without=("action_low", "action_high", "frames", *Declarations.model_fields))
def improve(
    bundle: Annotated[str, typer.Argument(help="A bundle's folder, or a zoo model's name.")],
    sources: Annotated[list[str], typer.Argument(help="Recorded folders and log files; or dmc:TASK or gym:ID.")],
    destination: Annotated[Path, typer.Option("--out", help="The new bundle's folder. It may be BUNDLE itself.")],
    options: LogOptions,
    rounds: Annotated[
        int | None, typer.Option(min=1, help=f"In an environment: times to collect and train. Default: {_ROUNDS}.")
    ] = None,
    decisions: Annotated[
        int | None, typer.Option(min=20, help=f"In an environment: the least a round collects. Default: {_DECISIONS}.")
    ] = None,
    planner: Annotated[
        str | None,
        typer.Option(help='In an environment: what collects, as {"depth": 4, "candidates": 32}. Default: `auto`.'),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(min=1, help="Of training, a round. Default: 1000, or more for long logs.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**31 - 1)] = 0,
    run_folder: Annotated[Path | None, typer.Option("--run", help="For checkpoints. Default: NEW.run.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a bundle further, on new episodes. If it gets no better, nothing is written."""
    destination = destination.resolve()
    folder = checkpoints_of(destination, run_folder)
    with reserved(destination), locked(folder):
        from rhoplan_training.models.kinds import trainer_of
        from rhoplan_training.rounds.improvement import Improvement

        start = read_world_model(bundle)
        trainer_of(start)  # Refuses a model that rhoplan did not train, before any episode is read.
        source = ", ".join(each if is_environment(each) else Path(each).resolve().name for each in sources)
        work = Improvement(replace(start, name=destination.name), source, folder, steps, seed, _planner(planner))
        result = _conclude(_run(work, sources, options, rounds, decisions), destination, as_json)
    if as_json:
        print_json(result)
    else:
        out.print(f"Wrote {destination}.", soft_wrap=True)


def _planner(text: str | None) -> Planner | None:
    try:
        return None if text is None else Planner.model_validate(parse_json(text, "--planner"))
    except ValidationError as error:
        raise RhoplanError(f"--planner: {explain(error)}") from None


def _run(
    work: "Improvement", sources: list[str], options: LogOptions, rounds: int | None, decisions: int | None
) -> "Improved":
    from rhoplan_training.models.rehearsal import dynamics_of
    from rhoplan_training.rounds.sources import check_environment, environment_of, read_episodes

    if not (name := environment_of(sources, options)):
        if decisions or work.planner or (rounds or 1) > 1:
            raise RhoplanError("--rounds, --decisions and --planner are for an environment. Logs take --steps")
        episodes, warnings = read_episodes([Path(each) for each in sources], options, dynamics_of(work.bundle))
        for warning in warnings:
            err.print(f"warning: {warning}")
        return work.from_logs(episodes)
    with contextlib.closing(make_env(name)) as env:
        check_environment(name, env.spec, work.bundle.manifest)
        return work.in_environment(env, rounds or _ROUNDS, decisions or _DECISIONS)


def _conclude(outcome: "Improved", destination: Path, quiet: bool) -> dict[str, Any]:
    from rhoplan_training.checks.report import write_report

    bundle, comparison = outcome.bundle, outcome.comparison
    result = {"written": False, **comparison.model_dump(mode="json")}
    if not quiet:
        comparison.show()
    if objection := comparison.objection():
        if quiet:
            print_json(result)
        if comparison.returns:  # More rounds can go on from these.
            raise RhoplanError(f"{objection}. No bundle was written. The rounds are kept in {outcome.folder}")
        _clear(outcome.folder)
        raise RhoplanError(f"{objection}. Nothing was written")
    write_bundle(destination, bundle)
    write_report(bundle, outcome.data, destination / REPORT_FILE, min(1000, trained_with(bundle.manifest).heads.steps))
    _clear(outcome.folder)
    warnings = comparison.warnings()
    if bundle.manifest.calibration:
        warnings.append(f"Its calibration is the old model's. To renew it: rhoplan-train calibrate {destination}")
    for warning in warnings:
        err.print(f"warning: {warning}")
    about = {"bundle": str(destination), "model": bundle.name, "version": bundle.version, "warnings": warnings}
    return result | about | {"written": True}


def _clear(checkpoints: Path) -> None:
    shutil.rmtree(checkpoints)
    with contextlib.suppress(OSError):  # The run folder may hold other work.
        checkpoints.parent.rmdir()
