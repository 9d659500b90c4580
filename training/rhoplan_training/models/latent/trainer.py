"""The latent model, in a round."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.extent import goal_units
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.audit import audit, trajectories
from rhoplan.diagnosis.rho import Rho
from rhoplan.errors import RhoplanError
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.config import Config, HeadsConfig
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.latent.export import export_graphs
from rhoplan_training.models.latent.fit import fit
from rhoplan_training.models.latent.from_graphs import from_graphs
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.stored import has_network, network_files, read_network
from rhoplan_training.models.trainer import UNGUIDED, Declared, Fitted, Trainer
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.checkpoint import stage_key
from rhoplan_training.support.device import training_device

_DRAWS = 200_000  # Windows are drawn evenly, so weights become repeats in a list of about this length.
# Once the latent is fixed, the losses that shape one have nothing to do.
_FIXED_LATENT = {"decoder_weight": 0, "reward_weight": 0, "checkpoints": 1, "bfloat16": False}


@dataclass(frozen=True)
class LatentTrainer(Trainer[LatentNetwork]):
    @staticmethod
    def configure(config: Config, decisions: int) -> Config:
        return config.changed(dynamics="latent")

    @classmethod
    def start(cls, dataset: Dataset, config: Config, declared: Declared) -> Self:
        if dataset.interface.kinds.is_body:
            raise RhoplanError(
                "a latent model does not work in a body's axes: leave out --position, --velocity and --heading, or "
                'set dynamics = "state"'
            )
        features = np.concatenate([dataset.interface.features(episode.observations) for episode in dataset.train])
        unscaled = Normalisation(mean=(0,) * features.shape[1], scale=(1,) * features.shape[1])
        normalisation = Normalisation.of(features) if config.model.standardise else unscaled
        return cls(dataset.interface, normalisation, tuple(declared.invariant))

    @classmethod
    def load(cls, bundle: Bundle[WorldModelManifest]) -> tuple[Self, LatentNetwork, Heads]:
        manifest = bundle.manifest
        make = partial(LatentNetwork, len(manifest.normalisation.mean), manifest.interface.input_size)
        network, heads = (read_network if has_network(bundle.files) else from_graphs)(bundle, make)
        return cls(manifest.interface, manifest.normalisation, manifest.invariant_columns), network, heads

    def fit(
        self, experience: Experience, config: Config, folder: Path, start: LatentNetwork | None = None
    ) -> Fitted[LatentNetwork]:
        checkpoint = self.checkpoint(config, folder)
        if start is None:
            network = fit(self.windows(experience.episodes), config.model, config.fit, config.seed, checkpoint)
        else:
            network = _fit_predictor(
                start, experience, config.changed(model=start.shape, fit=_FIXED_LATENT), checkpoint
            )
        return Fitted(network, [checkpoint])

    def checkpoint(self, config: Config, folder: Path) -> Path:
        key = stage_key(config.model.sized(len(self.normalisation.mean)), config.fit)
        return folder / f"fit-k{config.fit.k}-seed{config.seed}-{key}.safetensors"

    def windows(self, episodes: Sequence[Episode]) -> Windows:
        return Windows(episodes, self.interface, self.normalisation, training_device())

    def export(self, network: LatentNetwork, heads: Heads, config: HeadsConfig, windows: Windows) -> dict[str, bytes]:
        return export_graphs(network, heads, *windows.samples()) | network_files(network, heads, config)

    def describe(self, network: LatentNetwork, data: Dataset, windows: Windows, declared: Declared) -> dict[str, Any]:
        return {"search": UNGUIDED, "goal_units": goal_units(data.heldout, self.interface, self.normalisation)}

    @staticmethod
    def audit(bundle: Bundle[WorldModelManifest], episodes: Sequence[Episode], horizon: int) -> Rho:
        manifest = bundle.manifest
        scaled = trajectories(episodes, manifest.interface, manifest.normalisation)
        return audit(bundle.files, manifest.depths, scaled, RuntimeOptions(), horizon=horizon).result


def _fit_predictor(start: LatentNetwork, experience: Experience, config: Config, checkpoint: Path) -> LatentNetwork:
    """Only the predictor learns. To `fit`, z is the features, and the encoder does nothing."""
    assert experience.weights is not None
    windows = experience.encoded_windows()
    weights = np.repeat(experience.weights, [len(path) for path in (*experience.encoded, *experience.imagined)])
    repeats = np.ceil(weights * max(_DRAWS, 10 * len(weights))).astype(np.int64)
    windows.starts = windows.starts.repeat_interleave(torch.from_numpy(repeats).to(windows.starts.device))
    bare = fit(windows, config.model, config.fit, config.seed, checkpoint, lambda *_: nn.Sequential(), start.predictor)
    network = copy.deepcopy(start)
    # The predictor now aims at the encoder's own z, so that is what an audit must hold it to.
    network.predictor, network.target_encoder = bare.predictor, copy.deepcopy(start.encoder)
    return network
