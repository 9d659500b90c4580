"""fit → heads → export → audit: one round, whatever the kind of model."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, get_args

import numpy as np

from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import Head, Twin, WorldModelManifest
from rhoplan.diagnosis.audit import finite
from rhoplan_training.config import Config
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.kinds import trainer_of
from rhoplan_training.models.stored import N
from rhoplan_training.models.trainer import Fitted, Trainer
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.graphs import count_macs

WorldBundle = Bundle[WorldModelManifest]

AUDIT_HORIZON = 10
_HELDOUT_NUMBERS = 120_000  # About half a megabyte of a bundle.
_HELDOUT_EPISODES = 8  # The fewest that give a useful interval for ρ.


class Round(ABC, Generic[N]):
    """Each stage runs the earlier ones that it needs. The work is kept in `folder`, and goes on from there."""

    def __init__(
        self, trainer: Trainer[N], experience: Experience, config: Config, folder: Path, start: N | None = None
    ) -> None:
        self.trainer, self.experience, self.config = trainer, experience, config
        self.folder, self._start = folder, start

    @cached_property
    def fitted(self) -> Fitted[N]:
        return self.trainer.fit(self.experience, self.config, self.folder, self._start)

    @cached_property
    def windows(self) -> Windows:
        return self.trainer.windows(self.experience.episodes)

    @property
    @abstractmethod
    def heads(self) -> Heads: ...

    def bundle(self, name: str, heads: Heads | None = None) -> WorldBundle:
        """It can plan, but is neither audited nor calibrated. `heads` take the place of those of the same names."""
        files = self._export(self.fitted.network, self.heads | (heads or {}))
        graphs = {file.removesuffix(".onnx"): content for file, content in files.items() if file.endswith(".onnx")}
        manifest = self._manifest(
            heads=tuple(graph for graph in graphs if graph in get_args(Head)),
            macs={graph: count_macs(content) for graph, content in graphs.items() if graph != "step"},
        )
        return seal(name, manifest, {**self._other_files(), **files})

    def _export(self, network: N, heads: Heads) -> dict[str, bytes]:
        return self.trainer.export(network, heads, self.config.heads, self.windows)

    @abstractmethod
    def _manifest(self, **graphs: Any) -> WorldModelManifest:
        """`graphs` are its fields that describe the graphs."""

    @abstractmethod
    def _other_files(self) -> Mapping[str, bytes]:
        """Those that the export does not write."""


def auditable(heldout: Sequence[Episode], interface: Interface) -> bool:
    return max(map(len, heldout)) - (interface.frames - 1) >= AUDIT_HORIZON


def audit(bundle: WorldBundle, heldout: Sequence[Episode], k: int, seed: int) -> Twin:
    """The errors of a model that was trained with that `k` and `seed`."""
    found = trainer_of(bundle).audit(bundle, heldout, AUDIT_HORIZON)
    errors = {depth: finite(error) for depth, error in found.errors.items()}
    return Twin(k=k, seed=seed, errors=errors, persistence_error=finite(found.persistence_error), healthy=found.healthy)


def carried(episodes: Sequence[Episode]) -> list[Episode]:
    """As many held-out episodes as a bundle has room for, spread over the data set."""
    numbers = sum(each.observations.size + each.actions.size for each in episodes)
    count = min(len(episodes), max(_HELDOUT_EPISODES, len(episodes) * _HELDOUT_NUMBERS // numbers))
    room = max(250, _HELDOUT_NUMBERS * sum(map(len, episodes)) // numbers // _HELDOUT_EPISODES)
    chosen = [episodes[index] for index in np.linspace(0, len(episodes) - 1, count).round().astype(int)]
    return [Episode(each.observations[: room + 1], each.actions[:room]) for each in chosen]


def episodes_file(episodes: Sequence[Episode]) -> bytes:
    file = io.BytesIO()
    save_episodes(file, episodes)
    return file.getvalue()
