"""`rhoplan-train build`, and its stages as commands with the same options."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from rhoplan.bundle.interface import Interface
from rhoplan.bundle.manifest import REPORT_FILE
from rhoplan.bundle.store import write_bundle
from rhoplan.engine.inputs import flatten
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.engine.presets import MAX_HORIZON
from rhoplan.errors import RhoplanError
from rhoplan.terminal import JsonFlag, err, out, parse_json, print_json
from rhoplan.views import show_calibration
from rhoplan_client.envs import is_environment, make_env
from rhoplan_training.config import Config, make_config, read_toml, source_defaults
from rhoplan_training.episodes.logs import flags
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.support.destination import checkpoints_of, locked, reserved

if TYPE_CHECKING:
    from rhoplan_training.models.trainer import Declared
    from rhoplan_training.rounds.first import Source

STAGES = {
    "collect": "Gather a data set with the explorer or a random policy, or read it from logs.",
    "fit": "Train the dynamics, and their twins.",
    "heads": "Train the router, and the reward, value and prior where the data allow.",
    "export": "Write a bundle that is neither audited nor calibrated.",
    "audit": "Write a bundle with its twins' error tables, not yet calibrated.",
}


def stage_command(until: str | None) -> Callable[..., None]:
    """A command that runs every stage up to `until`, reusing those that are done. None is the whole build."""

    @flags.with_log_flags()
    def command(
        sources: Annotated[list[str], typer.Argument(help="dmc:TASK, gym:ID, or log files and folders.")],
        destination: Annotated[Path, typer.Option("--out", help="The bundle's folder, which names the model.")],
        options: LogOptions,
        profile: Annotated[str, typer.Option(help="compact, paper, paper-v1 or smoke.")] = "compact",
        recipe: Annotated[Path | None, typer.Option(help="A TOML file of settings over the profile's.")] = None,
        seed: Annotated[int | None, typer.Option(help="Default: 0.")] = None,
        horizon: Annotated[
            int | None,
            typer.Option(min=1, max=MAX_HORIZON, help="Default: 3 with a learned value, else what the plant needs."),
        ] = None,
        action_repeat: Annotated[int | None, typer.Option(min=1, help="Steps that a decision is held for.")] = None,
        goal: Annotated[str | None, typer.Option(help="The default goal, as JSON shaped like an observation.")] = None,
        seeds: Annotated[int | None, typer.Option(min=1, help="Pairs of twins to train. Default: 1.")] = None,
        no_twin: Annotated[bool, typer.Option("--no-twin", help="Skip the K=1 twin, and so the regime.")] = False,
        run_folder: Annotated[Path | None, typer.Option("--run", help="For checkpoints. Default: BUNDLE.run.")] = None,
        invariant: Annotated[
            list[str] | None,
            typer.Option(metavar="A,B", help="Columns that do not affect how the robot moves, such as its position."),
        ] = None,
        as_json: JsonFlag = False,
    ) -> None:
        overrides = {"seed": seed, "seeds": seeds, "action_repeat": action_repeat, "twin": False if no_twin else None}
        chosen = [read_toml(recipe) if recipe else {}, overrides, {"search": {"horizon": horizon}}]
        from_logs = not any(map(is_environment, sources))
        if from_logs and "collect" in chosen[0]:
            raise RhoplanError("[collect] gathers a simulator's episodes, and this build is from logs: take it out")
        config = make_config(profile, source_defaults(profile, from_logs), *chosen)
        destination = destination.resolve()
        folder = checkpoints_of(destination, run_folder)
        with reserved(destination), locked(folder):
            source, declared = _open(sources, options, flags.listed(invariant or []), goal, config, folder)
            episodes = [*source.dataset.train, *source.dataset.heldout]
            result: dict[str, Any] = {"episodes": len(episodes), "transitions": sum(map(len, episodes))}
            if until != "collect":
                result |= _run(source, config, folder, declared, until, destination, as_json)
        if as_json:
            print_json({**result, "run": str(folder)})
        else:
            out.print(f"Wrote {result.get('bundle', 'the stage')}. Checkpoints are in {folder}.", soft_wrap=True)

    return command


def _open(
    sources: list[str], options: LogOptions, invariant: list[str], goal: str | None, config: Config, folder: Path
) -> tuple["Source", "Declared"]:
    """The data set. The options are checked before an explorer's long work starts."""
    from rhoplan_training.episodes.collect import interface_of
    from rhoplan_training.episodes.logs.corpus import read_corpus
    from rhoplan_training.episodes.logs.log import pick
    from rhoplan_training.models.trainer import Declared
    from rhoplan_training.rounds.first import Source
    from rhoplan_training.rounds.sources import environment_of

    def declared(interface: Interface) -> Declared:
        columns = sorted(set(pick(interface.columns, invariant, "for --invariant, the observation")))
        return Declared(columns, options.frames, None if goal is None else _goal(goal, interface))

    if env := environment_of(sources, options):
        checked = declared(interface_of(make_env(env).spec, 1))
        return Source.collect(env, config, folder), checked
    corpus = read_corpus([Path(source) for source in sources], options, config.action_repeat)
    corpus.check()
    logs = corpus.dataset()
    for warning in logs.warnings:
        err.print(f"warning: {warning}")
    return Source(", ".join(Path(source).name for source in sources), logs), declared(logs.interface)


def _goal(text: str, interface: Interface) -> list[float | None]:
    shaped = PlanRequest.parse({"observation": [], "goal": parse_json(text, "--goal")}).goal
    values = flatten(shaped or {}, interface, "--goal", partial=True).tolist()
    if all(map(math.isnan, values)):
        raise RhoplanError("--goal cares about nothing: give at least one entry a number")
    return [None if math.isnan(value) else value for value in values]


def _run(
    source: "Source",
    config: Config,
    folder: Path,
    declared: "Declared",
    until: str | None,
    destination: Path,
    quiet: bool,
) -> dict[str, Any]:
    from rhoplan_training.checks import report
    from rhoplan_training.checks.arrival import tuned
    from rhoplan_training.checks.calibration.table import calibrated
    from rhoplan_training.models.kinds import TRAINERS
    from rhoplan_training.rounds.first import FirstRound

    build = FirstRound(TRAINERS[config.dynamics], source, config, folder, declared)
    if until == "fit":
        build.fit_twins()
        return {}
    if until == "heads":
        return {"heads": list(build.heads)}
    bundle = build.bundle(destination.name) if until == "export" else build.audited(destination.name)
    if until is None and config.calibrate.enabled:
        bundle = calibrated(tuned(bundle, source.dataset.train, config), config.calibrate, folder)
    write_bundle(destination, bundle)
    calibration = bundle.manifest.calibration
    result: dict[str, Any] = {"bundle": str(destination), "model": bundle.name, "version": bundle.version}
    if until is None:
        findings = report.write_report(bundle, source.dataset, destination / REPORT_FILE, config.heads.steps)
        result |= findings.model_dump(mode="json")
        result["calibration"] = calibration and calibration.model_dump(mode="json")
        if not quiet:
            if calibration:
                show_calibration(calibration)
            report.show(findings)
    return result
