"""A data set: the episodes that a model learns from, those kept back, and what their columns mean."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from rhoplan.bundle.episodes import Episode, load_episodes, save_episodes
from rhoplan.bundle.interface import Interface
from rhoplan.bundle.migration import with_kinds
from rhoplan.bundle.record import Record
from rhoplan_training.support.files import replacing


class _Description(Record):
    format_version: Literal[1, 2] = 2
    interface: Interface
    warnings: tuple[str, ...]

    @model_validator(mode="before")
    @classmethod
    def _from_version_1(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return with_kinds(stored) if stored.get("format_version") == 1 else stored


@dataclass(frozen=True)
class Dataset:
    interface: Interface
    train: list[Episode]
    heldout: list[Episode]
    warnings: tuple[str, ...] = ()

    @property
    def has_rewards(self) -> bool:
        return all(episode.rewards is not None for episode in self.train)

    def digest(self) -> str:
        # Names do not change what is learned, and a run that began without them can go on.
        digest = hashlib.sha256(self.interface.model_dump_json(exclude={"action_names"}).encode())
        for episode in [*self.train, *self.heldout]:
            for values in (episode.observations, episode.actions, episode.rewards):
                digest.update(b"" if values is None else np.ascontiguousarray(values).tobytes())
            digest.update(bytes([episode.terminated]))
        return digest.hexdigest()

    def save(self, folder: Path) -> None:
        for name, episodes in (("train.npz", self.train), ("heldout.npz", self.heldout)):
            with replacing(folder / name) as partial:
                save_episodes(partial, episodes)
        # Written last: its presence says that the data set is whole.
        with replacing(folder / "dataset.json") as partial:
            partial.write_text(_Description(interface=self.interface, warnings=self.warnings).model_dump_json())

    @staticmethod
    def exists(folder: Path) -> bool:
        return (folder / "dataset.json").exists()

    @classmethod
    def load(cls, folder: Path) -> Self:
        description = _Description.model_validate_json((folder / "dataset.json").read_bytes())
        train, heldout = load_episodes(folder / "train.npz"), load_episodes(folder / "heldout.npz")
        return cls(description.interface, train, heldout, description.warnings)
