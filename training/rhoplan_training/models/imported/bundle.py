"""From checked graphs, and logs if there are any, to a bundle."""

import hashlib
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rhoplan.bundle import rotations
from rhoplan.bundle.episodes import Episode, Floats, save_episodes
from rhoplan.bundle.extent import Extent, goal_units
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.manifest import Provenance
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import HELDOUT_FILE, Search, WorldModelManifest, exit_graph
from rhoplan.engine.local import Local
from rhoplan.engine.messages import Limits
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import RhoplanError, quote
from rhoplan.runtime.derivative_model import DerivativeModel
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.models.imported import probes
from rhoplan_training.models.imported.graphs import CheckedGraph, check_graph
from rhoplan_training.models.imported.pace import too_slow
from rhoplan_training.models.imported.plausibility import (
    FEWEST_ROUNDINGS,
    Decisions,
    Fit,
    Meaning,
    implausible,
    input_columns,
)
from rhoplan_training.models.imported.signature import Contract
from rhoplan_training.models.imported.smoothing import default_smoothing
from rhoplan_training.support.provenance import current_commit

_TRIAL_ROWS = 96
_KEPT_NUMBERS = 120_000  # Of the logs: about half a megabyte of the bundle.
_PIECE = 250  # Decisions.
_GUARDED_LEVEL = 2048  # Without logs, a plan looks for lost steps only in a column that is larger.
_GIVES: dict[Meaning, str] = {
    "next": "the next observations",
    "delta": "the observations' changes",
    "derivative": "the observations' rates of change",
}


class Imported(NamedTuple):
    bundle: Bundle[WorldModelManifest]
    warnings: list[str]


class Usage(NamedTuple):
    """What the user says of the dynamics' graphs."""

    delta: bool = False
    inputs: tuple[str, ...] = ()  # Every column, in the order that they take them.
    output: str | None = None
    trusted: bool = False  # One that seems not to predict the plant gets a warning, and no refusal.


def import_graphs(
    name: str,
    paths: Sequence[Path],
    prior: Path | None,
    interface: Interface,
    horizon: int,
    episodes: Sequence[Episode],
    tol: float | None = None,
    invariant: Sequence[int] = (),
    usage: Usage = Usage(),  # noqa: B008 (it is immutable)
) -> Imported:
    """`paths` are next-state graphs or, with a `tol`, derivatives; cheapest first. `episodes` may be empty."""
    observations, actions = _trial_rows(interface, episodes)
    observations[:, list(invariant)] = 0  # As a plan gives them: relative to the present.
    trial, columns = (observations, actions), tuple(interface.columns)
    action_names = interface.action_names or tuple(f"action[{at}]" for at in range(interface.action_size))
    meaning: Meaning = "derivative" if tol else "delta" if usage.delta else "next"
    felt = tuple(interface.disturbance_names)
    contract = Contract(columns, action_names, _GIVES[meaning], columns, usage.inputs, usage.output, usage.delta, felt)
    exits = [check_graph(path, contract, trial) for path in paths]
    graphs = {exit_graph(depth): checked for depth, checked in enumerate(exits, start=1)}
    if prior:
        graphs["prior"] = check_graph(prior, Contract(columns, (), "actions", action_names), [observations])
    warnings = []
    for graph, checked in graphs.items():
        fault = f"{checked.path} gives NaN or an infinity for {checked.not_finite:.0%} of"
        if checked.not_finite and episodes:
            raise RhoplanError(f"{fault} the states in the logs")
        if checked.not_finite:
            warnings.append(f"{fault} some made-up states. A plan that reaches such a state ranks last.")
        warnings += checked.warnings + _probe(checked, interface, observations, is_prior=graph == "prior")
    for checked in exits if not episodes else ():
        warnings += _object(checked, implausible(_own_output(checked, usage), meaning, interface.kinds, *trial), usage)
        if not tol and (usage.delta or checked.is_float64):
            warnings += _fine_steps(checked, interface, horizon, invariant)

    files = {f"{graph}.onnx": checked.content for graph, checked in graphs.items()}
    size = interface.frame_size
    normalisation, units, extent = Normalisation(mean=(0.0,) * size, scale=(1.0,) * size), (1.0,) * size, None
    if episodes:
        normalisation = Normalisation.of(np.concatenate([interface.frame(each.observations) for each in episodes]))
        units, extent = goal_units(episodes, interface, normalisation), Extent.of(episodes, interface, invariant)
        save_episodes(heldout := io.BytesIO(), _kept(episodes))
        files[HELDOUT_FILE] = heldout.getvalue()
    manifest = WorldModelManifest(
        dynamics="derivative" if tol else "graph",
        tol=tol,
        interface=interface,
        normalisation=normalisation,
        latent_size=interface.observation_size,
        depths=tuple(range(1, len(paths) + 1)),
        heads=("prior",) if prior else (),
        macs={graph: checked.macs for graph, checked in graphs.items()},
        run_times={graph: checked.run_time for graph, checked in graphs.items()},
        search=Search(horizon=horizon, discount=1, spread=0.6),
        goal_units=units,
        extent=extent,
        invariant=tuple(invariant),
        provenance=Provenance(
            source=", ".join(checked.path.name for checked in graphs.values()),
            seed=0,
            config={},
            data_hash=hashlib.sha256(files.get(HELDOUT_FILE, b"")).hexdigest(),
            commit=current_commit(),
        ),
    )
    bundle = seal(name, manifest, files)
    if episodes:
        warnings += _check_on_logs(
            bundle, exits, Decisions.of(_kept(episodes), interface.kinds, invariant), meaning, usage
        )
    for graph, checked in graphs.items():  # After the fit, since a change that is read as a state fails this too.
        for column in invariant:
            kind = "prior" if graph == "prior" else "derivative" if tol else "graph"
            _check_invariant(checked, kind, interface, episodes, trial, column)
    engine = WorldModelEngine(bundle, RuntimeOptions(), Limits())
    if slow := too_slow(engine, observations):
        warnings.append(slow)
    smoothing = default_smoothing(Local(engine), interface, observations, units)
    manifest = manifest.model_copy(update={"search": manifest.search.model_copy(update={"smoothing": smoothing})})
    return Imported(seal(name, manifest, files), warnings)


def _run(checked: CheckedGraph, is_prior: bool) -> probes.Run:
    return (lambda observations, _: checked(observations)) if is_prior else checked


def _own_output(checked: CheckedGraph, usage: Usage) -> probes.Run:
    """Without the observation that its wrapper adds to a change."""
    return (lambda observations, actions: checked(observations, actions) - observations) if usage.delta else checked


def _object(checked: CheckedGraph, fault: str | None, usage: Usage) -> list[str]:
    """Refuses a graph with a fault, unless the user trusts it."""
    if fault and not usage.trusted:
        raise RhoplanError(f"{checked.path} is refused: {fault}. If the graph is right as it is, add --trust")
    return [f"{checked.path} is taken on trust, though {fault}."] if fault else []


def _probe(checked: CheckedGraph, interface: Interface, states: Floats, *, is_prior: bool) -> list[str]:
    """Warnings, since a plant may never be at 0, as a temperature in kelvins is not."""
    outputs = interface.action_names if is_prior else interface.columns
    faults = probes.not_finite_at(_run(checked, is_prior), interface, states, outputs)
    hint = " If it has an atan2(y, x), that was written as atan(y / x), which is NaN at (0, 0): use dynamo=True."
    advice = "A request from which no plan avoids that is refused." + (hint if checked.divides_for_atan else "")
    return [f"{checked.path} gives NaN or an infinity {'; and '.join(faults[:4])}. {advice}"] if faults else []


def _fine_steps(checked: CheckedGraph, interface: Interface, horizon: int, invariant: Sequence[int]) -> list[str]:
    """Its author may count on its precision, but a plan's state is float32."""
    levels = probes.quickest_steps(checked, interface, horizon) / (FEWEST_ROUNDINGS * np.finfo(np.float32).eps)
    return [
        f"{checked.path} moves {quote(name)} by so little that float32 loses its steps beyond ±{level:.2g}. Import it "
        f"with --invariant {name} if the motion is the same at any level, or else keep the origin near."
        for at, (name, level) in enumerate(zip(interface.columns, levels, strict=True))
        if 0 < level < _GUARDED_LEVEL and at not in (*invariant, *interface.kinds.angles, *interface.kinds.quaternion)
    ]


def _check_invariant(
    checked: CheckedGraph,
    kind: str,
    interface: Interface,
    episodes: Sequence[Episode],
    trial: Sequence[Floats],
    column: int,
) -> None:
    shifts: Sequence[float] = probes.SHIFTS
    if episodes:  # Both where the robot was, and as far as a plan can take it from the present.
        values = np.concatenate([each.observations[:, column] for each in episodes])
        shifts = [*np.quantile(values, [0, 0.25, 0.5, 0.75, 1]), np.ptp(values) / 2, -np.ptp(values) / 2]
    states, actions = (rows[: _TRIAL_ROWS // 2] for rows in trial)  # The rest may be huge, and drown these.
    run = _run(checked, kind == "prior")
    if found := probes.dependence(run, states, actions, column, shifts, carries=kind == "graph"):
        name, (output, value) = interface.columns[column], found
        changed = (interface.action_names if kind == "prior" else interface.columns)[output]
        flag = "a --position, which must not matter" if column in interface.kinds.position else "--invariant"
        raise RhoplanError(
            f"{checked.path} depends on {quote(name)}, so that is not {flag}: "
            f"{quote(changed)} moves otherwise at {name} = {value:.6g} than at 0"
        )


def _check_on_logs(
    bundle: Bundle[WorldModelManifest], exits: Sequence[CheckedGraph], logged: Decisions, meaning: Meaning, usage: Usage
) -> list[str]:
    interface, states = bundle.manifest.interface, logged.states.astype(np.float32)
    fit, warnings = Fit(logged, interface, bundle.manifest.goal_units), []
    order = usage.inputs or input_columns(interface)
    for depth, checked in enumerate(exits, start=1):
        if meaning == "derivative":
            predicted = _integrated(bundle, depth, checked.path, states, logged.actions)
        else:
            predicted = _in_pieces(checked)(states, logged.actions)
        if not np.isfinite(predicted).all():
            raise RhoplanError(f"{checked.path} gives NaN or an infinity for some of the decisions in the logs")
        fault = fit.fault(predicted, _in_pieces(_own_output(checked, usage)), meaning, order)
        warnings += _object(checked, fault, usage)
        if not fault and (poor := fit.poor_columns(predicted)):
            warnings.append(f"{checked.path} predicts {', '.join(map(quote, poor))} far worse than no change does.")
    return [*warnings, f"{lost}."] if (lost := fit.rounding()) else warnings


def _in_pieces(run: probes.Run) -> probes.Run:
    """No larger than the trial, which a graph is known to manage within the limit on a call."""

    def run_all(states: Floats, actions: Floats) -> Floats:
        pieces = [slice(first, first + _TRIAL_ROWS) for first in range(0, len(states), _TRIAL_ROWS)]
        return np.concatenate([run(states[piece], actions[piece]) for piece in pieces])

    return run_all


@np.errstate(all="ignore")
def _integrated(bundle: Bundle[WorldModelManifest], depth: int, path: Path, states: Floats, taken: Floats) -> Floats:
    """The model's usual errors are measured on the logs' decisions, so each of those must meet the tolerance."""
    actions = bundle.manifest.interface.bounded_inputs(taken)
    model, pieces = DerivativeModel(Sessions(bundle, RuntimeOptions())), []
    for first in range(0, len(states), _PIECE):
        pieces.append(model.step(states[first : first + _PIECE], actions[first : first + _PIECE], depth))
        for failure in model.failures:
            raise RhoplanError(
                f"{path} cannot be integrated from the logs' states to --tol {model.tol:g}: {failure.value}"
            )
    return np.concatenate(pieces)


def _trial_rows(interface: Interface, episodes: Sequence[Episode]) -> tuple[Floats, Floats]:
    """From the logs. Without any, half are near 0, and half from 0.01 to 1,000, as levels and kelvins are."""
    rng, shape = np.random.default_rng(0), (_TRIAL_ROWS // 2, interface.observation_size)
    sizes, quaternion = np.geomspace(0.01, 1000, shape[0])[:, None], list(interface.kinds.quaternion)
    if episodes:
        observations = rng.choice(np.concatenate([each.observations for each in episodes]), _TRIAL_ROWS)
    else:
        observations = np.concatenate([rng.normal(0, 0.5, shape), sizes * rng.uniform(0.5, 1, shape)])
    actions = rng.uniform(interface.action_low, interface.action_high, (_TRIAL_ROWS, interface.action_size))
    if episodes:
        felt = rng.choice(np.concatenate([each.actions[:, interface.action_size :] for each in episodes]), _TRIAL_ROWS)
    else:
        felt = np.concatenate([np.ones_like(sizes), sizes]) * rng.uniform(
            0, 1, (_TRIAL_ROWS, len(interface.disturbances))
        )
    if quaternion and not episodes:
        observations[:, quaternion] = rotations.canonical(rng.normal(0, 0.2, (_TRIAL_ROWS, 4)) + np.eye(4)[3])
    return observations.astype(np.float32), np.hstack([interface.on_levels(actions), felt]).astype(np.float32)


def _kept(episodes: Sequence[Episode]) -> list[Episode]:
    """As many pieces as a bundle has room for, spread over the logs. Nothing was trained, so all are held out."""
    pieces = [
        Episode(each.observations[start : start + _PIECE + 1], each.actions[start : start + _PIECE])
        for each in episodes
        for start in range(0, len(each), _PIECE)
    ]
    numbers = sum(each.observations.size + each.actions.size for each in pieces)
    count = min(len(pieces), max(8, len(pieces) * _KEPT_NUMBERS // numbers))
    return [pieces[index] for index in np.linspace(0, len(pieces) - 1, count).round().astype(int)]
