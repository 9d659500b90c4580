"""`rhoplan-train import`."""

import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Disturbance, Entry, Interface
from rhoplan.bundle.store import write_bundle
from rhoplan.engine.presets import MAX_HORIZON
from rhoplan.errors import RhoplanError, quote
from rhoplan.terminal import JsonFlag, duration, err, out, print_json
from rhoplan.views import show_calibration
from rhoplan_training.config import CalibrateConfig
from rhoplan_training.episodes.logs import flags
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.support.destination import reserved

if TYPE_CHECKING:
    from rhoplan_training.episodes.logs.log import Log

_PERIOD_TOLERANCE = 0.02  # Of a log's decisions from the graph's, as a share.
_TOL = 0.001


@flags.with_log_flags(
    without=("reward", "decision_period", "frames"),
    required={
        "observation": "Names for the observations, in order.",
        "action": "Names for the actions, in order.",
        "action_low": "Lower bounds, or one for all.",
        "action_high": "Upper bounds, or one for all.",
    },
)
def import_dynamics(
    graphs: Annotated[list[Path], typer.Argument(metavar="GRAPH...", help="ONNX files. Several: the cheapest first.")],
    destination: Annotated[Path, typer.Option("--out", help="The bundle's folder, which names the model.")],
    options: LogOptions,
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
    invariant: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Observations that do not affect the motion. They may then be of any size."),
    ] = None,
    horizon: Annotated[int, typer.Option(min=1, max=MAX_HORIZON, help="Decisions in a plan.")] = 20,
    data: Annotated[list[Path] | None, typer.Option(metavar="LOG", help="Logs to diagnose and calibrate on.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make a bundle from your own ONNX dynamics: (observations, actions) to the next observations, or their rates."""
    from rhoplan_training.models.imported.bundle import Usage, import_graphs
    from rhoplan_training.models.imported.running import plain_errors

    interface, destination = _interface(options, period), destination.resolve()
    if tol is not None and not (derivative and 0 < tol < math.inf):
        raise RhoplanError(f"--tol is {tol:g}; expected a number above 0" if derivative else "--tol needs --derivative")
    tol = (tol or _TOL) if derivative else None
    if delta and derivative:
        raise RhoplanError("give --delta for the change over a decision, or --derivative for that per second, not both")
    usage = Usage(delta, _inputs(flags.listed(inputs or []), options), output, trust)
    with reserved(destination), plain_errors("a graph fails at a state that a plan reached"):
        interface, episodes = _with_logs(interface, data, options) if data else (interface, [])
        columns = _invariant(flags.listed(invariant or []), interface)
        bundle, warnings = import_graphs(
            destination.name, graphs, prior, interface, horizon, episodes, tol, columns, usage
        )
        if not data and (guessed := [each.name for each in options.discrete if not each.levels]):
            warnings.append(f"With no --data, the only levels of {', '.join(map(quote, guessed))} are the two bounds.")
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
    from rhoplan_training.episodes.logs.declared import discrete_of, find_places, kinds_of
    from rhoplan_training.episodes.logs.inputs import level_bounds

    if not 0 < period < math.inf:
        raise RhoplanError(f"--period is {period:g}; expected a time above 0, in seconds")
    if not options.observation or not options.action:
        raise RhoplanError("--observation and --action each need at least one name")
    names, size = [*options.observation, *options.action, *options.disturbance], len(options.action)
    if twice := [name for name in names if names.count(name) > 1]:
        raise RhoplanError(f"the name {quote(twice[0])} is given twice")
    find_places("--plain", options.plain, names, "columns")
    low, high = (bounds * size if len(bounds) == 1 else bounds for bounds in (options.action_low, options.action_high))
    if not len(low) == len(high) == size:
        raise RhoplanError(f"--action-low and --action-high need one number, or one for each of {size} actions")
    if any(least > most for least, most in zip(low, high, strict=True)):
        raise RhoplanError("--action-low is above --action-high")
    discrete = discrete_of(options, options.action)
    levels = tuple(discrete[at] or tuple(sorted({low[at], high[at]})) if at in discrete else () for at in range(size))
    least, most = np.array([low, high])
    level_bounds(options, options.action, levels, least, most)
    return Interface(
        observation=tuple(Entry(name=name) for name in options.observation),
        action_names=options.action,
        action_low=least.tolist(),
        action_high=most.tolist(),
        action_levels=levels if discrete else (),
        disturbances=tuple(Disturbance(name=name) for name in options.disturbance),
        period_s=period,
        kinds=kinds_of(options, options.observation),
    )


def _inputs(names: list[str], options: LogOptions) -> tuple[str, ...]:
    columns = [*options.observation, *options.action, *options.disturbance]
    if names and sorted(names) != sorted(columns):
        raise RhoplanError(f"--inputs must name each of {', '.join(columns)} once")
    return tuple(names)


def _invariant(names: list[str], interface: Interface) -> list[int]:
    columns, kinds = interface.columns, interface.kinds
    for name in names:
        if name not in columns:
            raise RhoplanError(f"--invariant {quote(name)} is not among {', '.join(columns)}")
        if (at := columns.index(name)) in (*kinds.angles, *kinds.quaternion):
            kind = "an --angle" if at in kinds.angles else "of a --quaternion"
            raise RhoplanError(f"--invariant {quote(name)} is {kind}, which never grows large: leave it out")
    return sorted({*map(columns.index, names), *kinds.position})


def _with_logs(interface: Interface, sources: list[Path], options: LogOptions) -> tuple[Interface, list[Episode]]:
    """Their episodes, and the interface with the levels and the disturbances' ranges that they show."""
    from rhoplan_training.episodes.logs.corpus import merge
    from rhoplan_training.episodes.logs.sources import read_sources

    period, warnings = interface.period_s or 0, list[str]()
    options = options.model_copy(update={"decision_period": period, "frames": 1})
    corpus = merge(
        [_named(log, interface) for log in read_sources(sources, options, warnings)], options, None, warnings
    )
    corpus.check()
    logs = corpus.dataset()
    for warning in logs.warnings:
        err.print(f"warning: {warning}")
    found = logs.interface
    if found.period_s and not math.isclose(found.period_s, period, rel_tol=_PERIOD_TOLERANCE):
        raise RhoplanError(f"the logs' rows make decisions of {duration(found.period_s)}, and --period is {period:g}")
    shown = {name: getattr(found, name) for name in ("action_low", "action_high", "action_levels", "kinds")}
    ranges = zip(found.disturbances, options.disturbance, strict=True)
    shown["disturbances"] = tuple(each.model_copy(update={"name": name}) for each, name in ranges)
    return interface.model_copy(update=shown), [*logs.train, *logs.heldout]


def _named(log: "Log", interface: Interface) -> "Log":
    """Arrays take the graph's names, by which the options give their kinds."""
    found = len(log.columns), len(log.action_columns), len(log.disturbance_names)
    wanted = interface.observation_size, interface.action_size, len(interface.disturbances)
    if found != wanted:
        has = "{} observations, {} actions and {} disturbances".format(*found)
        raise RhoplanError(f"{log.path} has {has}, and the options name {wanted[0]}, {wanted[1]} and {wanted[2]}")
    if log.action_names:
        return log
    named = log.with_action_names(interface.action_names)
    return named if log.action_repeat else replace(named, observation=interface.observation)
