"""A round of training: a model, or none, and episodes give a model.

The first round fixes the state's layout and every statistic, and later ones only move the weights. So a state means
the same in every round, and the heads of one round still fit the next. Which episodes are held out is the caller's
business: nothing here sees them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan_training.config import Config, FitConfig
from rhoplan_training.explorer.network import Explorer
from rhoplan_training.models.heads import Heads, train_heads
from rhoplan_training.models.state.fit import Fitted, fit
from rhoplan_training.models.state.network import StateModel
from rhoplan_training.models.state.structure import Structure
from rhoplan_training.models.state.tape import Tape
from rhoplan_training.models.windows import Windows
from rhoplan_training.rounds.stages import stage_key
from rhoplan_training.support.device import training_device

_LEAST_SQUARES_ROWS = 50_000
_WIDEST = 128
_WORTH_WIDENING = 0.8  # Twice the width takes up to four times as long to plan, so it must cut the error to this.
_GOOD_ENOUGH = 0.01  # Of the error of predicting no change.
_DEPTH_HELPS = 0.9  # The deepest exit's error over the shallowest's.


@dataclass(frozen=True)
class Round:
    """What a round learns from, and where it keeps its work. It resumes from there, and reuses what is done.

    `folder` must be for these episodes, weights and starting model alone.
    """

    episodes: Sequence[Episode]
    interface: Interface
    config: Config  # Its `fit` is used as it stands: see `Config.for_state_model`.
    folder: Path
    weights: Sequence[float] | None = None  # For each episode, how much each of its decisions counts.
    _used: set[Path] = field(default_factory=set, init=False)

    def first_model(self, structure: Structure) -> StateModel:
        """At the recipe's width, or else the narrowest that twice the width does not clearly beat."""
        config, size = self.config, len(structure.layout.centre) + self.interface.action_size
        width = config.model.width or (32 if size <= 24 else 64)
        found = self._fit(self.untrained(structure, width, config.seed), config.fit, config.seed)
        while not config.model.width and found.model.width < _WIDEST and _wants_room(found):
            wider = self._fit(self.untrained(structure, 2 * found.model.width, config.seed), config.fit, config.seed)
            if wider.error > _WORTH_WIDENING * found.error:
                break
            found = wider
        return found.model

    def further(self, model: StateModel, k: int | None = None, seed: int | None = None) -> StateModel:
        """A copy of `model`, trained on. A twin has its own `k` or `seed`."""
        settings = self.config.fit.model_copy(update={"k": k or self.config.fit.k})
        return self._fit(model, settings, self.config.seed if seed is None else seed).model

    def untrained(self, structure: Structure, width: int, seed: int) -> StateModel:
        """The least-squares linear model, with blocks that add nothing yet."""
        layout, tape = structure.layout, self._tape
        rows = tape.starts(layout.history, 1, _LEAST_SQUARES_ROWS)
        inputs = np.hstack([tape.states(rows, layout), tape.actions[rows]])
        changes = (tape.frames[rows + 1] - tape.frames[rows]) / layout.stride
        # An angle's sine changes by its cosine, so the network must see it even if the robot does not care.
        blind = [column for column in structure.invariant if column not in self.interface.angles]
        torch.manual_seed(seed)
        model = StateModel(layout, self.interface.action_size, width)
        model.start_from(torch.from_numpy(inputs), torch.from_numpy(changes), blind)
        return model.to(training_device())

    def heads(self, model: StateModel, explorer: Explorer | None = None) -> Heads:
        """New heads for `model`: the router, and those that the episodes and an explorer allow."""
        folder = self.folder / f"heads-{stage_key(model.width, self.config.fit, self.config.heads, self.config.seed)}"
        heads = train_heads(model, self.windows(model), explorer, self.config.heads, self.config.seed, folder)
        self._used.update(folder.glob("*.safetensors"))
        return heads

    def windows(self, model: StateModel) -> Windows:
        """The episodes as heads and the export read them: each row's features are its state, as far as it is known."""
        size, device = self.interface.frame_size, model.mean.device
        windows = Windows(self.episodes, self.interface, Normalisation(mean=(0,) * size, scale=(1,) * size), device)
        tape = self._tape
        parts = np.array_split(np.arange(len(tape.frames)), 1 + len(tape.frames) // 10_000)
        windows.features = torch.from_numpy(np.concatenate([tape.states(rows, model.layout) for rows in parts])).to(
            device
        )
        return windows

    @property
    def checkpoints(self) -> dict[str, Iterable[Path]]:
        """The files of the work done so far, by stage."""
        fits = {path for path in self._used if path.parent == self.folder}
        return {"fit": fits, "heads": self._used - fits}

    @cached_property
    def _tape(self) -> Tape:
        return Tape(self.episodes, self.interface)

    def _fit(self, model: StateModel, settings: FitConfig, seed: int) -> Fitted:
        checkpoint = self.folder / f"fit-k{settings.k}-width{model.width}-seed{seed}-{stage_key(settings)}.safetensors"
        weights = None if self.weights is None else np.array(self.weights, float)
        self._used.add(checkpoint)
        return fit(model, self._tape, settings, seed, checkpoint, weights)


def _wants_room(found: Fitted) -> bool:
    """Where ten more blocks gain nothing, what is left is noise, unless the width is a bottleneck for the columns."""
    narrow = found.model.width < 2 * found.model.frame_size
    return found.error > _GOOD_ENOUGH and (narrow or found.error < _DEPTH_HELPS * found.shallow_error)
