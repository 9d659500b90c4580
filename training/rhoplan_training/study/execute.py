"""One run, from nothing to its result. It needs a process of its own: MuJoCo picks its renderer only once."""

import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any
from urllib.parse import quote

from filelock import FileLock

from rhoplan.diagnosis.audit import audit, trajectories
from rhoplan.diagnosis.rho import Rho, Trajectory, audit_windows, measure
from rhoplan.errors import RhoplanError
from rhoplan.runtime.exits import Exits
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.study import pixels, stability
from rhoplan_training.study.config import Run
from rhoplan_training.study.planning import measure_planning
from rhoplan_training.study.records import Measured, Result, Rollout
from rhoplan_training.support.checkpoint import load_checkpoint
from rhoplan_training.support.device import training_device
from rhoplan_training.support.provenance import current_commit
from rhoplan_training.world_model.export import export_graphs
from rhoplan_training.world_model.fit import fit
from rhoplan_training.world_model.network import DEPTHS
from rhoplan_training.world_model.pipeline import AUDIT_HORIZON, Pipeline, stage_key

_OTHER_HORIZONS = (1, 30, 50)


def execute(run: Run, folder: Path) -> Result:
    """Data and checkpoints go in `folder`. They depend on `run` alone, so machines need not share them."""
    folder = folder / quote(run.task, safe="")
    folder.mkdir(parents=True, exist_ok=True)
    commit = current_commit()
    with (folder / f"{run.arm}-k{run.k}-seed{run.seed}.log").open("a", buffering=1) as log, redirect_stderr(log):
        try:
            measured, cpu_s = (_from_pixels if run.arm == "pixels" else _from_states)(run, folder)
        except Exception as error:
            traceback.print_exc()
            # Only its words go back to the driver, where the error's own class may not be importable.
            raise RhoplanError(f"{error} (see {log.name})") from None
    return Result(**vars(run), **vars(measured), steps=run.settings.fit.steps, cpu_s=round(cpu_s, 1), commit=commit)


def _from_states(run: Run, folder: Path) -> tuple[Measured, float]:
    pipeline = Pipeline(run.env, run.settings, folder)
    with FileLock(folder / f"seed{run.seed}.lock"):  # Twins share one data set, and the first to come collects it.
        dataset = pipeline.dataset
    model, files = pipeline.fitted(run.k, run.seed), pipeline.graphs
    started = time.process_time()
    episodes = trajectories(dataset.heldout, dataset.interface, pipeline.normalisation)
    audits = _audits(episodes, lambda horizon: audit(files, DEPTHS, episodes, RuntimeOptions(), horizon=horizon).result)
    observed = audit(files, DEPTHS, episodes, RuntimeOptions(), horizon=AUDIT_HORIZON, space="observation")
    planning = run.planning_settings if audits["healthy"] else None
    measured = Measured(
        **audits,
        observation_size=dataset.interface.observation_size,
        action_size=dataset.interface.action_size,
        observation_space=Rollout.of(observed.result),
        probe_r2=observed.probe_r2,
        jacobian_norms=stability.jacobian_norms(model, episodes) if audits["healthy"] else {},
        latent_norms=stability.latent_norms(files, episodes) if stability.NORM_HORIZON in audits["horizons"] else {},
        planning=measure_planning(pipeline, planning) if planning else None,
    )
    trained = pipeline.provenance().cpu_s
    return measured, trained["fit"] + trained["heads"] + time.process_time() - started


def _from_pixels(run: Run, folder: Path) -> tuple[Measured, float]:
    config = run.settings
    recipe = run.env, config.action_repeat or 1, config.collect.decisions, run.seed
    with FileLock(folder / f"pixels-seed{run.seed}.lock"):
        dataset = pixels.collect_pixels(*recipe, folder / f"pixels-{stage_key(*recipe)}")
    interface = dataset.interface
    windows = pixels.PixelWindows(dataset.train, interface, training_device())
    checkpoint = (
        folder / f"fit-pixels-k{run.k}-seed{run.seed}-{stage_key(*recipe, config.model, config.fit)}.safetensors"
    )
    model = fit(windows, config.model, config.fit, run.seed, checkpoint, pixels.cnn)
    started = time.process_time()
    exits = Exits(export_graphs(model, {}, *windows.samples()), RuntimeOptions())
    episodes = [(each.observations, interface.unit_actions(each.actions).astype("float32")) for each in dataset.heldout]

    def audit_at(horizon: int) -> Rho:
        return measure(
            lambda pictures: exits.encode(pixels.features_of(pictures)),
            exits.step,
            DEPTHS,
            episodes,
            audit_windows(episodes, horizon),
            horizon,
            lambda pictures: exits.encode_target(pixels.features_of(pictures)),
        )

    sizes = {"observation_size": interface.observation_size, "action_size": interface.action_size}
    measured = Measured(**_audits(episodes, audit_at), **sizes)
    return measured, load_checkpoint(checkpoint, {})["cpu_s"] + time.process_time() - started


def _audits(episodes: Sequence[Trajectory], audit_at: Callable[[int], Rho]) -> dict[str, Any]:
    longest = max(len(actions) for _, actions in episodes)
    return {
        **vars(Rollout.of(audit_at(AUDIT_HORIZON))),
        "horizons": {horizon: Rollout.of(audit_at(horizon)) for horizon in _OTHER_HORIZONS if horizon <= longest},
    }
