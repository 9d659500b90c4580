"""Trains either kind of model further. What z means never changes, so the heads and the units stay valid."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan_training.config import Config, FitConfig, HeadsConfig
from rhoplan_training.models.heads import Heads, Predicting
from rhoplan_training.models.latent.export import export_graphs
from rhoplan_training.models.latent.fit import Fitter, fit
from rhoplan_training.models.state.network import StateModel
from rhoplan_training.models.state.round import Round
from rhoplan_training.models.state.stored import model_files, recover
from rhoplan_training.models.windows import Windows
from rhoplan_training.rounds.graphs import layers_of, predictor_of
from rhoplan_training.rounds.lessons import Lessons
from rhoplan_training.rounds.rehearsal import Correction
from rhoplan_training.support.checkpoint import save_checkpoint
from rhoplan_training.support.device import training_device

_RATE = 0.35  # Of the rate that the model was built with.
_DRAWS = 200_000  # A latent model draws its windows evenly, so weights become repeats in a list of about this length.


class Trained(NamedTuple):
    model: Predicting  # Its encoder leaves a whole z as it is.
    heads: Heads
    export: Callable[[Heads], dict[str, bytes]]


def further(bundle: Bundle[WorldModelManifest], lessons: Lessons, steps: int, seed: int, folder: Path) -> Trained:
    """The work is kept in `folder`, and goes on from there."""
    built = FitConfig.model_validate(bundle.manifest.provenance.config["fit"])
    changes = {"steps": steps, "rate": _RATE * built.rate, "warmup": min(50, steps // 10), "anneal": True}
    # A latent is fixed here, so the losses that shape one have nothing to do.
    unused = {"decoder_weight": 0, "reward_weight": 0, "checkpoints": 1, "bfloat16": False}
    config = Config(seed=seed, fit=built.model_copy(update=changes | unused), heads=heads_config(bundle))
    return (_state if bundle.manifest.state else _latent)(bundle, lessons, config, folder)


def heads_config(bundle: Bundle[WorldModelManifest]) -> HeadsConfig:
    return HeadsConfig.model_validate(bundle.manifest.provenance.config["heads"])


def windows_of(paths: list[Episode]) -> Windows:
    """Of episodes that are already z. Rewards and ends are left out."""
    size, actions = paths[0].observations.shape[1], paths[0].actions.shape[1]
    plain = Interface(
        observation=(Entry(name="z", shape=(size,)),), action_low=(-1,) * actions, action_high=(1,) * actions
    )
    bare = [Episode(path.observations, path.actions) for path in paths]
    return Windows(bare, plain, Normalisation(mean=(0,) * size, scale=(1,) * size), training_device())


def _state(bundle: Bundle[WorldModelManifest], lessons: Lessons, config: Config, folder: Path) -> Trained:
    (model, heads), interface = recover(bundle), bundle.manifest.interface
    if lessons.correction:
        _fold_in(model, lessons.correction)
    imagined = [
        Episode(interface.unframe(model.layout.frames(path.observations)), interface.robot_actions(path.actions))
        for path in lessons.imagined
    ]
    work = Round([*lessons.episodes, *imagined], interface, config, folder, lessons.weights)
    model = work.further(model)
    return Trained(model, heads, lambda heads: model_files(model, heads, config.heads, work.windows(model)))


@torch.no_grad()
def _fold_in(model: StateModel, correction: Correction) -> None:
    """Adds the correction to the model's linear path, where it also holds far from the new episodes."""
    per_stride = model.write.diagonal()
    weights, bias = (torch.from_numpy(each[..., : model.frame_size]).to(per_stride) / per_stride for each in correction)
    model.fitted[:-1] += torch.where(model.gain[:, None] > 0, weights / model.gain[:, None], 0)
    model.fitted[-1] += bias + model.mean @ weights


def _latent(bundle: Bundle[WorldModelManifest], lessons: Lessons, config: Config, folder: Path) -> Trained:
    """Only the predictor learns. To the trainer, the latents are the features, and the encoder does nothing."""
    manifest, device = bundle.manifest, training_device()
    (predictor, shape), windows = predictor_of(bundle), windows_of(lessons.paths)
    weights = np.repeat(lessons.weights, [len(path) for path in lessons.paths])
    repeats = np.ceil(weights * max(_DRAWS, 10 * len(weights))).astype(np.int64)
    windows.starts = windows.starts.repeat_interleave(torch.from_numpy(repeats).to(device))

    def no_encoder(width: int, latent: int) -> nn.Sequential:
        return nn.Sequential()

    if not (checkpoint := folder / "fit.safetensors").exists():
        start = Fitter(windows, shape, config.fit, config.seed, no_encoder)
        start.model.predictor.load_state_dict(predictor.state_dict())
        save_checkpoint(checkpoint, start.parts, {})
    model = fit(windows, shape, config.fit, config.seed, checkpoint, no_encoder)
    whole = copy.deepcopy(model)
    whole.encoder = whole.target_encoder = layers_of(bundle.files, "encoder").to(device)
    samples = Windows(lessons.episodes, manifest.interface, manifest.normalisation, device).samples()
    heads = {name: layers_of(bundle.files, name).to(device) for name in ("probe", "decoder", *manifest.heads, "router")}
    return Trained(model, heads, lambda heads: export_graphs(whole, heads, *samples))
