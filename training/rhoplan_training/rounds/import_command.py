"""`rhoplan-train import`."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.kinds import Kinds
from rhoplan.bundle.store import write_bundle
from rhoplan.engine.presets import MAX_HORIZON
from rhoplan.errors import RhoplanError, quote
from rhoplan.terminal import JsonFlag, err, out, print_json
from rhoplan.views import show_calibration
from rhoplan_training.config import CalibrateConfig
from rhoplan_training.episodes.logs import flags, read_logs
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.support.destination import reserved

_PERIOD_TOLERANCE = 0.02  # Of a log's decisions from the graph's, as a share.
_TOL = 0.001


def import_dynamics(
    graphs: Annotated[list[Path], typer.Argument(metavar="GRAPH...", help="ONNX files. Several: the cheapest first.")],
    destination: Annotated[Path, typer.Option("--out", help="The bundle's folder, which names the model.")],
    observation: Annotated[list[str], typer.Option(metavar="A,B", help="Names for the observations, in order.")],
    action: Annotated[list[str], typer.Option(metavar="U,V", help="Names for the actions, in order.")],
    action_low: Annotated[list[str], typer.Option(metavar="X,Y", help="Lower bounds, or one for all.")],
    action_high: Annotated[list[str], typer.Option(metavar="X,Y", help="Upper bounds, or one for all.")],
    period: Annotated[float, typer.Option(metavar="SECONDS", help="How long one decision lasts.")],
    delta: Annotated[bool, typer.Option("--delta", help="The graphs give the change over a decision.")] = False,
    derivative: Annotated[bool, typer.Option("--derivative", help="The graphs give the change per second.")] = False,
    tol: Annotated[float | None, typer.Option(help=f"A derivative's error allowed a decision. Default {_TOL}.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option(metavar="U,A,B", help="Every column, in the order that the graphs take them.")
    ] = None,
    output: Annotated[str | None, typer.Option(metavar="NAME", help="The output to use, of several.")] = None,
    trust: Annotated[bool, typer.Option("--trust", help="Take a graph that seems not to predict the plant.")] = False,
    prior: Annotated[Path | None, typer.Option(metavar="GRAPH", help="A policy to start the search from.")] = None,
    angle: Annotated[list[str] | None, typer.Option(metavar="A,B", help="Observations that wrap, in radians.")] = None,
    invariant: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Observations that do not affect the motion. They may then be of any size."),
    ] = None,
    horizon: Annotated[int, typer.Option(min=1, max=MAX_HORIZON, help="Decisions in a plan.")] = 20,
    data: Annotated[list[Path] | None, typer.Option(metavar="LOG", help="Logs to diagnose and calibrate on.")] = None,
    time: flags.Time = None,
    episode: flags.Episode = None,
    time_unit: flags.TimeUnit = None,
    sample_period: flags.SamplePeriod = None,
    observation_after_action: flags.ObservationAfterAction = None,
    observation_before_action: flags.ObservationBeforeAction = None,
    keep_jumps: flags.KeepJumps = None,
    no_header: flags.NoHeader = None,
    sheet: flags.Sheet = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a bundle from your own ONNX dynamics: (observations, actions) to the next observations, or their rates."""
    from rhoplan_training.models.imported.bundle import Usage, import_graphs
    from rhoplan_training.models.imported.running import plain_errors

    options = flags.log_options(
        observation=observation,
        action=action,
        action_low=action_low,
        action_high=action_high,
        angle=angle,
        time=time,
        episode=episode,
        time_unit=time_unit,
        sample_period=sample_period,
        observation_after_action=observation_after_action,
        observation_before_action=observation_before_action,
        keep_jumps=keep_jumps,
        no_header=no_header,
        sheet=sheet,
    )
    interface, destination = _interface(options, period), destination.resolve()
    if tol is not None and not (derivative and 0 < tol < math.inf):
        raise RhoplanError(f"--tol is {tol:g}; expected a number above 0" if derivative else "--tol needs --derivative")
    tol = (tol or _TOL) if derivative else None
    if delta and derivative:
        raise RhoplanError("give --delta for the change over a decision, or --derivative for that per second, not both")
    usage = Usage(delta, _inputs(flags.listed(inputs or []), options), output, trust)
    columns = _invariant(flags.listed(invariant or []), options)
    with reserved(destination), plain_errors("a graph fails at a state that a plan reached"):
        episodes = _episodes(data, options, period) if data else []
        bundle, warnings = import_graphs(
            destination.name, graphs, prior, interface, horizon, episodes, tol, columns, usage
        )
        for warning in warnings:
            err.print(f"warning: {warning}")
        if episodes:
            from rhoplan_training.checks.calibration.table import calibrated

            with TemporaryDirectory() as folder:
                bundle = calibrated(bundle, CalibrateConfig(), Path(folder))
        write_bundle(destination, bundle)
    calibration = bundle.manifest.calibration
    if as_json:
        result = {"bundle": str(destination), "model": bundle.name, "version": bundle.version, "warnings": warnings}
        print_json({**result, "calibration": calibration and calibration.model_dump(mode="json")})
        return
    if calibration:
        show_calibration(calibration)
    out.print(f"Wrote {destination}.", soft_wrap=True)


def _interface(options: LogOptions, period: float) -> Interface:
    if not 0 < period < math.inf:
        raise RhoplanError(f"--period is {period:g}; expected a time above 0, in seconds")
    if not options.observation or not options.action:
        raise RhoplanError("--observation and --action each need at least one name")
    names, size = [*options.observation, *options.action], len(options.action)
    if twice := [name for name in names if names.count(name) > 1]:
        raise RhoplanError(f"the name {quote(twice[0])} is given twice")
    if unknown := [name for name in options.angle if name not in options.observation]:
        raise RhoplanError(f"--angle {quote(unknown[0])} is not among {', '.join(options.observation)}")
    low, high = (bounds * size if len(bounds) == 1 else bounds for bounds in (options.action_low, options.action_high))
    if not len(low) == len(high) == size:
        raise RhoplanError(f"--action-low and --action-high need one number, or one for each of {size} actions")
    if any(least > most for least, most in zip(low, high, strict=True)):
        raise RhoplanError("--action-low is above --action-high")
    return Interface(
        observation=tuple(Entry(name=name) for name in options.observation),
        action_names=options.action,
        action_low=low,
        action_high=high,
        period_s=period,
        kinds=Kinds(angles=tuple(sorted({options.observation.index(name) for name in options.angle}))),
    )


def _inputs(names: list[str], options: LogOptions) -> tuple[str, ...]:
    columns = [*options.observation, *options.action]
    if names and sorted(names) != sorted(columns):
        raise RhoplanError(f"--inputs must name each of {', '.join(columns)} once")
    return tuple(names)


def _invariant(names: list[str], options: LogOptions) -> list[int]:
    for name in names:
        if name not in options.observation:
            raise RhoplanError(f"--invariant {quote(name)} is not among {', '.join(options.observation)}")
        if name in options.angle:
            raise RhoplanError(f"--invariant {quote(name)} is an --angle, which never grows large: leave it out")
    return sorted({options.observation.index(name) for name in names})


def _episodes(sources: list[Path], options: LogOptions, period: float) -> list[Episode]:
    logs = read_logs(sources, options.model_copy(update={"decision_period": period, "frames": 1}))
    for warning in logs.warnings:
        err.print(f"warning: {warning}")
    found = logs.interface.period_s
    if found and not math.isclose(found, period, rel_tol=_PERIOD_TOLERANCE):
        raise RhoplanError(f"the logs' rows make decisions of {found:g} s, and --period is {period:g}")
    return [*logs.train, *logs.heldout]
