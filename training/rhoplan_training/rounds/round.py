"""One round: a bundle and episodes give a bundle, whose manifest is true of its new weights."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.extent import Extent
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import HELDOUT_FILE, Twin, WorldModelManifest
from rhoplan.diagnosis.audit import audit, audit_dynamics, trajectories
from rhoplan.diagnosis.forecasts import ratios, step_misses
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.config import FitConfig
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.heads import new_router
from rhoplan_training.rounds.heads import refit
from rhoplan_training.rounds.ledger import LEDGER_FILE, Ledger, heldout_of
from rhoplan_training.rounds.lessons import Lessons
from rhoplan_training.rounds.networks import further, heads_config, windows_of
from rhoplan_training.rounds.stages import AUDIT_HORIZON, carried, episodes_file, graph_fields, twin_of
from rhoplan_training.support.provenance import current_commit

WorldBundle = Bundle[WorldModelManifest]

_STEPS, _MOST_STEPS, _DECISIONS_A_STEP = 1000, 6000, 20
_HEAD_STEPS = 600
_STILL_FITS = 1.5  # Times the old model's error, on the old held-out episodes.
_NOTE = "Measured before the model was improved: run `rhoplan-train calibrate` to measure it as it is now."


def dynamics_of(bundle: WorldBundle) -> Dynamics:
    return open_dynamics(Sessions(bundle, RuntimeOptions()))


def trained(
    bundle: WorldBundle, lessons: Lessons, steps: int | None, seed: int, folder: Path, *, planned: bool
) -> WorldBundle:
    """`bundle` with new networks and extent. It can plan, but `finished` must bring the rest up to date."""
    manifest, started = bundle.manifest, time.process_time()
    built = FitConfig.model_validate(manifest.provenance.config["fit"])
    by_data = np.clip(sum(map(len, lessons.episodes)) // _DECISIONS_A_STEP, _STEPS, _MOST_STEPS)
    new = further(bundle, lessons, steps or min(int(by_data), built.steps), seed, folder)
    torch.manual_seed(seed)
    refit(new.heads, lessons, manifest, min(steps or _HEAD_STEPS, heads_config(bundle).steps), planned=planned)
    router = new_router(new.model, windows_of(lessons.paths), new.heads, heads_config(bundle))
    files = {**bundle.files, **new.export(new.heads | {"router": router})}
    assert manifest.extent is not None
    seen = Extent.of(lessons.episodes, manifest.interface)
    low, high = np.minimum(manifest.extent.low, seen.low), np.maximum(manifest.extent.high, seen.high)
    extent = Extent(low=low.tolist(), high=high.tolist(), invariant=manifest.extent.invariant)
    cpu_s = manifest.provenance.cpu_s
    spent = {**cpu_s, "improve": round(cpu_s.get("improve", 0) + time.process_time() - started, 1)}
    changes = {"extent": extent, "provenance": manifest.provenance.model_copy(update={"cpu_s": spent})}
    return seal(bundle.name, manifest.model_copy(update=changes | graph_fields(files)), files)


def finished(
    old: WorldBundle, new: WorldBundle, data: Dataset, source: str, ledger: Ledger, changed: bool
) -> WorldBundle:
    """`new` with the held-out episodes, errors and provenance that are true of it."""
    heldout = carried(data.heldout)
    # They set the usual errors, so those of a robot that no longer exists would hide the next change.
    if not changed or _still_fits(dynamics_of(old), dynamics_of(new), heldout_of(old)):
        heldout = carried([*heldout_of(old), *heldout])
    manifest, calibration = new.manifest, new.manifest.calibration
    if calibration:
        notes = tuple(dict.fromkeys([*calibration.notes, _NOTE]))
        calibration = calibration.model_copy(update={"outdated": True, "notes": notes})
    origin = {
        "source": f"{manifest.provenance.source.partition(', improved')[0]}, improved last on {source}",
        "data_hash": data.digest(),
        "commit": current_commit(),
    }
    changes = {
        "twins": _audited(new, heldout),
        "calibration": calibration,
        "provenance": manifest.provenance.model_copy(update=origin),
    }
    files = {HELDOUT_FILE: episodes_file(heldout), LEDGER_FILE: ledger.noting(data.train, data.heldout).file()}
    return seal(new.name, manifest.model_copy(update=changes), {**new.files, **files})


def _still_fits(old: Dynamics, new: Dynamics, episodes: Sequence[Episode]) -> bool:
    before, after = (step_misses(model, episodes, model.history).columns for model in (old, new))
    return bool((ratios(after, before, old) < _STILL_FITS).all())


def _audited(bundle: WorldBundle, heldout: Sequence[Episode]) -> tuple[Twin, ...]:
    """The served model alone. A bundle has no weights of its twins, and their old errors say nothing of this one."""
    manifest = bundle.manifest
    if max(map(len, heldout)) - (manifest.interface.frames - 1) < AUDIT_HORIZON:
        return ()
    if manifest.state:
        found = audit_dynamics(dynamics_of(bundle), heldout, horizon=AUDIT_HORIZON)
    else:
        episodes = trajectories(heldout, manifest.interface, manifest.normalisation)
        found = audit(bundle.files, manifest.depths, episodes, RuntimeOptions(), horizon=AUDIT_HORIZON)
    built = FitConfig.model_validate(manifest.provenance.config["fit"])
    return (twin_of(built.k, manifest.provenance.seed, found.result),)
