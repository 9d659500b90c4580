"""A later round: a bundle and new episodes give a bundle, whose manifest is true of its new weights."""

import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.extent import Extent
from rhoplan.bundle.store import seal
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.diagnosis.forecasts import ratios, step_misses
from rhoplan.runtime.dynamics import Dynamics
from rhoplan_training.config import trained_with
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads, new_router
from rhoplan_training.models.kinds import trainer_of
from rhoplan_training.models.network import Network
from rhoplan_training.models.refit import refit
from rhoplan_training.models.rehearsal import dynamics_of
from rhoplan_training.rounds.ledger import LEDGER_FILE, Ledger, heldout_of
from rhoplan_training.rounds.pipeline import Round, WorldBundle, audit, auditable, carried, episodes_file
from rhoplan_training.support.provenance import current_commit

_STEPS, _MOST_STEPS, _DECISIONS_A_STEP = 1000, 6000, 20
_HEAD_STEPS = 600
_RATE = 0.35  # Of the rate that the model was built with.
_STILL_FITS = 1.5  # Times the old model's error, on the old held-out episodes.
_NOTE = "Measured before the model was improved: run `rhoplan-train calibrate` to measure it as it is now."


class LaterRound(Round[Network]):
    """Its bundle has new networks and extent. After the last such round, `finished` brings the rest up to date."""

    def __init__(
        self, old: WorldBundle, experience: Experience, steps: int | None, seed: int, folder: Path, *, planned: bool
    ) -> None:
        """`steps` of None go by the data. `planned` says that the bundle's own planner chose the actions."""
        self._old, self._planned, self._started = old, planned, time.process_time()
        built = trained_with(old.manifest)
        self._head_steps = min(steps or _HEAD_STEPS, built.heads.steps)
        by_data = np.clip(sum(map(len, experience.episodes)) // _DECISIONS_A_STEP, _STEPS, _MOST_STEPS)
        steps = steps or min(int(by_data), built.fit.steps)
        fit = {"steps": steps, "rate": _RATE * built.fit.rate, "warmup": min(50, steps // 10), "anneal": True}
        trainer, network, self._heads = trainer_of(old).load(old)
        super().__init__(trainer, experience, built.changed(seed=seed, fit=fit), folder, network)

    @cached_property
    def heads(self) -> Heads:
        network = self.fitted.network
        torch.manual_seed(self.config.seed)
        refit(self._heads, self.experience, self._old.manifest, self._head_steps, planned=self._planned)
        router = new_router(network, self.experience.encoded_windows(), self._heads, self.config.heads)
        return self._heads | {"router": router}

    def _other_files(self) -> Mapping[str, bytes]:
        return self._old.files

    def _manifest(self, **graphs: Any) -> WorldModelManifest:
        manifest = self._old.manifest
        assert manifest.extent is not None
        seen = Extent.of(self.experience.episodes, manifest.interface)
        low, high = np.minimum(manifest.extent.low, seen.low), np.maximum(manifest.extent.high, seen.high)
        extent = Extent(low=low.tolist(), high=high.tolist(), invariant=manifest.extent.invariant)
        cpu_s = manifest.provenance.cpu_s
        spent = {**cpu_s, "improve": round(cpu_s.get("improve", 0) + time.process_time() - self._started, 1)}
        provenance = manifest.provenance.model_copy(update={"cpu_s": spent})
        return manifest.model_copy(update={"extent": extent, "provenance": provenance, **graphs})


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
    # The served model alone. A bundle has no weights of its twins, and their old errors say nothing of this one.
    k, seed = trained_with(manifest).fit.k, manifest.provenance.seed
    changes = {
        "twins": (audit(new, heldout, k, seed),) if auditable(heldout, manifest.interface) else (),
        "calibration": calibration,
        "check": None,  # It was of the old model.
        "provenance": manifest.provenance.model_copy(update=origin),
    }
    files = {HELDOUT_FILE: episodes_file(heldout), LEDGER_FILE: ledger.noting(data.train, data.heldout).file()}
    return seal(new.name, manifest.model_copy(update=changes), {**new.files, **files})


def _still_fits(old: Dynamics, new: Dynamics, episodes: Sequence[Episode]) -> bool:
    before, after = (step_misses(model, episodes, model.history).columns for model in (old, new))
    return bool((ratios(after, before, old) < _STILL_FITS).all())
