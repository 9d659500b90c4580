"""From a kind of model to its trainer."""

from typing import Any

from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_training.models.latent.trainer import LatentTrainer
from rhoplan_training.models.state.trainer import StateTrainer
from rhoplan_training.models.trainer import Trainer

TRAINERS: dict[str | None, type[Trainer[Any]]] = {"latent": LatentTrainer, "state": StateTrainer}


def trainer_of(bundle: Bundle[WorldModelManifest]) -> type[Trainer[Any]]:
    if bundle.manifest.imported:
        raise RhoplanError(
            f"{bundle.name} was imported, so rhoplan has no network of its own there to train: "
            "retrain your graph and import it again, or build a model from the logs"
        )
    return TRAINERS[bundle.manifest.dynamics]
