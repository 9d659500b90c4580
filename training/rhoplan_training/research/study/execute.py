"""One run, from nothing to its result. It needs a process of its own: MuJoCo picks its renderer only once."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from filelock import FileLock

from rhoplan.diagnosis.audit import audit, trajectories
from rhoplan.diagnosis.rho import Rho, Trajectory, audit_windows, measure
from rhoplan.errors import RhoplanError
from rhoplan.runtime.exits import Exits
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.config import FitConfig
from rhoplan_training.models.heads import ridge_probe
from rhoplan_training.models.latent.export import export_graphs
from rhoplan_training.models.latent.fit import fit, kept_files
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.latent.trainer import LatentTrainer
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.research.study import pixels, stability
from rhoplan_training.research.study.config import Run
from rhoplan_training.research.study.planning import measure_planning
from rhoplan_training.research.study.records import Measured, Result, Rollout
from rhoplan_training.rounds.first import FirstRound, Source
from rhoplan_training.rounds.pipeline import AUDIT_HORIZON
from rhoplan_training.support.checkpoint import load_checkpoint, stage_key
from rhoplan_training.support.device import training_device
from rhoplan_training.support.provenance import current_commit

_OTHER_HORIZONS = (1, 30, 50)


def execute(run: Run, folder: Path) -> Result:
    """Data and checkpoints go in `folder`. They depend on `run` alone, so machines need not share them."""
    commit = current_commit()
    log = run.name.removeprefix(f"{run.task}/").replace("/", "-")
    with logged(_task_folder(run, folder) / f"{log}.log"):
        measured, trained = (_from_pixels if run.arm == "pixels" else _from_states)(run, folder)
    notes = load_checkpoint(trained.file, {})
    return Result(
        **vars(run),
        **vars(measured),
        steps=run.settings.fit.steps,
        cpu_s=round(notes["cpu_s"] + time.process_time() - trained.ready_at, 1),
        commit=commit,
        stacked_on=notes.get("stacked_on"),
    )


@contextmanager
def logged(path: Path) -> Iterator[None]:
    """Progress and any traceback go to the file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", buffering=1) as log, redirect_stderr(log):
        try:
            yield
        except Exception as error:
            traceback.print_exc()
            # Only its words go back to the driver, where the error's own class may not be importable.
            raise RhoplanError(f"{error} (see {path})") from None


def round_of(run: Run, folder: Path) -> FirstRound[LatentNetwork]:
    """With its data, collected first if need be."""
    folder = _task_folder(run, folder)
    # Twins share one data set, and the first to come collects it.
    with FileLock(folder / f"seed{run.seed}.lock"):
        source = Source.collect(run.env, run.settings, folder)
    return FirstRound(LatentTrainer, source, run.settings, folder)


def _task_folder(run: Run, folder: Path) -> Path:
    return folder / quote(run.task, safe="")


class _Trained(NamedTuple):
    file: Path
    ready_at: float  # Processor time, from which measuring is counted.


def _from_states(run: Run, folder: Path) -> tuple[Measured, _Trained]:
    build = round_of(run, folder)
    (model, (checkpoint,)), dataset, windows = build.fitted, build.source.dataset, build.windows
    trained = _Trained(checkpoint, time.process_time())
    episodes = trajectories(dataset.heldout, dataset.interface, build.trainer.normalisation)
    sizes = {"observation_size": dataset.interface.observation_size, "action_size": dataset.interface.action_size}
    audit_of = partial(audit, depths=DEPTHS, episodes=episodes, options=RuntimeOptions(), horizon=AUDIT_HORIZON)

    latent, observed = {}, []
    for step in _rewound(model, trained.file, run.settings.fit):
        heads = {"probe": ridge_probe(model, windows)} if run.reading is None else {}
        files = export_graphs(model, heads, *windows.samples())
        latent[step] = audit_of(files).result
        if heads:
            observed.append(audit_of(files, space="observation"))
    main = _main_audit(latent)
    if run.reading is not None:
        return Measured(**main, **sizes), trained

    horizons = _other_horizons(episodes, lambda horizon: audit_of(files, horizon=horizon).result)
    planning = run.planning_settings if main["healthy"] else None
    return Measured(
        **main,
        **sizes,
        horizons=horizons,
        observation_space=Rollout.mean([Rollout.of(each.result) for each in observed]),
        probe_r2=observed[-1].probe_r2,
        jacobian_norms=stability.jacobian_norms(model, episodes) if main["healthy"] else {},
        latent_norms=stability.latent_norms(files, episodes) if stability.NORM_HORIZON in horizons else {},
        planning=measure_planning(build, planning) if planning else None,
    ), trained


def _from_pixels(run: Run, folder: Path) -> tuple[Measured, _Trained]:
    config, folder = run.settings, _task_folder(run, folder)
    recipe = run.env, config.action_repeat or 1, config.collect.decisions, run.seed
    with FileLock(folder / f"pixels-seed{run.seed}.lock"):
        dataset = pixels.collect_pixels(*recipe, folder / f"pixels-{stage_key(*recipe)}")
    interface = dataset.interface
    windows = pixels.PixelWindows(dataset.train, interface, training_device())
    checkpoint = (
        folder / f"fit-pixels-k{run.k}-seed{run.seed}-{stage_key(*recipe, config.model, config.fit)}.safetensors"
    )
    model = fit(windows, config.model, config.fit, run.seed, checkpoint, pixels.cnn)
    trained = _Trained(checkpoint, time.process_time())
    episodes = [(each.observations, interface.unit_actions(each.actions).astype("float32")) for each in dataset.heldout]

    def audit_at(horizon: int) -> Rho:
        exits = Exits(export_graphs(model, {}, *windows.samples()), RuntimeOptions())
        return measure(
            lambda pictures: exits.encode(pixels.features_of(pictures)),
            exits.step,
            DEPTHS,
            episodes,
            audit_windows(episodes, horizon),
            horizon,
            lambda pictures: exits.encode_target(pixels.features_of(pictures)),
        )

    return Measured(
        **_main_audit({step: audit_at(AUDIT_HORIZON) for step in _rewound(model, checkpoint, config.fit)}),
        observation_size=interface.observation_size,
        action_size=interface.action_size,
        horizons=_other_horizons(episodes, audit_at) if run.reading is None else {},
    ), trained


def _rewound(model: LatentNetwork, checkpoint: Path, config: FitConfig) -> Iterator[int]:
    """Gives `model` each kept step's weights in turn, ending with the last."""
    for step, file in kept_files(checkpoint, config).items():
        load_checkpoint(file, {"model": model})
        if not all(each.isfinite().all() for each in model.parameters()):  # A stack carries on past such a model.
            raise RhoplanError(f"training diverged before step {step}: lower fit.rate")
        yield step


def _main_audit(by_step: Mapping[int, Rho]) -> dict[str, Any]:
    audits = {step: Rollout.of(found) for step, found in by_step.items()}
    return {
        **vars(Rollout.mean(list(audits.values()))),
        "checkpoints": {step: each.rho for step, each in audits.items()},
    }


def _other_horizons(episodes: Sequence[Trajectory], audit_at: Callable[[int], Rho]) -> dict[int, Rollout]:
    longest = max(len(actions) for _, actions in episodes)
    return {horizon: Rollout.of(audit_at(horizon)) for horizon in _OTHER_HORIZONS if horizon <= longest}
