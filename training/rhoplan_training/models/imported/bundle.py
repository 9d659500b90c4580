"""From checked graphs, and logs if there are any, to a bundle."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.episodes import Episode, Floats, save_episodes
from rhoplan.bundle.extent import Extent, goal_units
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.manifest import Provenance
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import HELDOUT_FILE, Search, WorldModelManifest, exit_graph
from rhoplan.engine.inputs import Reader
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
from rhoplan_training.models.imported.smoothing import default_smoothing
from rhoplan_training.support.provenance import current_commit

_TRIAL_ROWS = 96
_KEPT_NUMBERS = 120_000  # Of the logs: about half a megabyte of the bundle.
_PIECE = 250  # Decisions.


class Imported(NamedTuple):
    bundle: Bundle[WorldModelManifest]
    warnings: list[str]


def import_graphs(
    name: str,
    paths: Sequence[Path],
    prior: Path | None,
    interface: Interface,
    horizon: int,
    episodes: Sequence[Episode],
    tol: float | None = None,
    invariant: Sequence[int] = (),
) -> Imported:
    """`paths` are next-state graphs or, with a `tol`, derivatives; cheapest first. `episodes` may be empty."""
    observations, actions = _trial_rows(interface, episodes)
    observations[:, list(invariant)] = 0  # As a plan gives them: relative to the present.
    sources = {exit_graph(depth): path for depth, path in enumerate(paths, start=1)}
    trial = {"observations": observations, "actions": actions}
    output = "the observations' rates of change" if tol else "the next observations", observations.shape[1]
    graphs = {graph: check_graph(path, trial, output) for graph, path in sources.items()}
    if prior:
        sources["prior"] = prior
        graphs["prior"] = check_graph(prior, {"observations": observations}, ("actions", interface.action_size))
    warnings = []
    for graph, checked in graphs.items():
        fault = f"{sources[graph]} gives NaN or an infinity for {checked.not_finite:.0%} of"
        if checked.not_finite and episodes:
            raise RhoplanError(f"{fault} the states in the logs")
        if checked.not_finite:
            warnings.append(f"{fault} some made-up states. A plan that reaches such a state ranks last.")
        warnings += _probe(sources[graph], checked, interface, observations, is_prior=graph == "prior")
        for column in invariant:
            kind = "prior" if graph == "prior" else "derivative" if tol else "graph"
            _check_invariant(sources[graph], checked, kind, interface, episodes, trial, column)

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
            source=", ".join(path.name for path in sources.values()),
            seed=0,
            config={},
            data_hash=hashlib.sha256(files.get(HELDOUT_FILE, b"")).hexdigest(),
            commit=current_commit(),
        ),
    )
    bundle = seal(name, manifest, files)
    if tol and episodes:
        _check_integration(bundle, paths, episodes)
    engine = WorldModelEngine(bundle, RuntimeOptions(), Limits())
    if slow := too_slow(engine, observations):
        warnings.append(slow)
    smoothing = default_smoothing(Local(engine), observations, units)
    manifest = manifest.model_copy(update={"search": manifest.search.model_copy(update={"smoothing": smoothing})})
    return Imported(seal(name, manifest, files), warnings)


def _run(path: Path, checked: CheckedGraph, is_prior: bool) -> probes.Run:
    def run(observations: Floats, actions: Floats) -> Floats:
        try:
            return checked.graph(observations) if is_prior else checked.graph(observations, actions)
        except Exception as error:  # onnxruntime's errors share no base class.
            raise RhoplanError(f"{path} is refused: it fails on some states: {str(error)[:400]}") from error

    return run


def _probe(path: Path, checked: CheckedGraph, interface: Interface, states: Floats, *, is_prior: bool) -> list[str]:
    """Warnings, since a plant may never be at 0, as a temperature in kelvins is not."""
    outputs = interface.action_names if is_prior else interface.columns
    faults = probes.not_finite_at(_run(path, checked, is_prior), interface, states, outputs)
    hint = " If it has an atan2(y, x), that was exported as atan(y / x), which is NaN at (0, 0): add 1e-9 to x."
    advice = "A request from which no plan avoids that is refused." + (hint if checked.divides_for_atan else "")
    return [f"{path} gives NaN or an infinity {'; and '.join(faults[:4])}. {advice}"] if faults else []


def _check_invariant(
    path: Path,
    checked: CheckedGraph,
    kind: str,
    interface: Interface,
    episodes: Sequence[Episode],
    trial: Mapping[str, Floats],
    column: int,
) -> None:
    shifts: Sequence[float] = probes.SHIFTS
    if episodes:  # Both where the robot was, and as far as a plan can take it from the present.
        values = np.concatenate([each.observations[:, column] for each in episodes])
        shifts = [*np.quantile(values, [0, 0.25, 0.5, 0.75, 1]), np.ptp(values) / 2, -np.ptp(values) / 2]
    states, actions = (rows[: _TRIAL_ROWS // 2] for rows in trial.values())  # The rest may be huge, and drown these.
    run = _run(path, checked, kind == "prior")
    if found := probes.dependence(run, states, actions, column, shifts, carries=kind == "graph"):
        name, (output, value) = interface.columns[column], found
        changed = (interface.action_names if kind == "prior" else interface.columns)[output]
        raise RhoplanError(
            f"{path} depends on {quote(name)}, so that is not --invariant: "
            f"{quote(changed)} moves otherwise at {name} = {value:.6g} than at 0"
        )


@np.errstate(all="ignore")
def _check_integration(bundle: Bundle[WorldModelManifest], paths: Sequence[Path], episodes: Sequence[Episode]) -> None:
    """The model's usual errors are measured on the logs' decisions, so each of those must meet the tolerance."""
    kept, sessions = _kept(episodes), Sessions(bundle, RuntimeOptions())
    z = np.concatenate([each.observations[: len(each)] for each in kept], dtype=np.float32)
    z[:, list(bundle.manifest.invariant)] = 0
    taken = np.concatenate([each.actions for each in kept], dtype=np.float64)
    actions = Reader(bundle.manifest.interface).unit_actions(taken, len(taken))
    for depth, path in enumerate(paths, start=1):
        model = DerivativeModel(sessions)
        for first in range(0, len(z), _PIECE):
            model.step(z[first : first + _PIECE], actions[first : first + _PIECE], depth)
            for failure in model.failures:
                raise RhoplanError(
                    f"{path} cannot be integrated from the logs' states to --tol {model.tol:g}: {failure.value}"
                )


def _trial_rows(interface: Interface, episodes: Sequence[Episode]) -> tuple[Floats, Floats]:
    """From the logs. Without any, half are near 0, and half from 0.01 to 1,000, as levels and kelvins are."""
    rng, shape = np.random.default_rng(0), (_TRIAL_ROWS // 2, interface.observation_size)
    if episodes:
        observations = rng.choice(np.concatenate([each.observations for each in episodes]), _TRIAL_ROWS)
    else:
        sizes = np.geomspace(0.01, 1000, shape[0])[:, None]
        observations = np.concatenate([rng.normal(0, 0.5, shape), sizes * rng.uniform(0.5, 1, shape)])
    actions = rng.uniform(interface.action_low, interface.action_high, (_TRIAL_ROWS, interface.action_size))
    return observations.astype(np.float32), actions.astype(np.float32)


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
