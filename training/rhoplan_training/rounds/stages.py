"""collect → fit → heads → export → audit: from a source to a bundle, whatever the kind of model.

A stage's files are named by a hash of all that they depend on. So a rerun reuses exactly what is still valid,
resumes what was cut short, and never overwrites work done under other settings.
"""

import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import BaseModel

from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.manifest import Provenance
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import HELDOUT_FILE, Head, Search, Twin, WorldModelManifest
from rhoplan.diagnosis.audit import finite
from rhoplan.diagnosis.rho import Rho
from rhoplan_training.config import Config
from rhoplan_training.episodes.collect import EXPLORER_FILE, collect
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.explorer.network import Explorer, load_explorer
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.latent.network import DEPTHS
from rhoplan_training.support.checkpoint import load_checkpoint
from rhoplan_training.support.device import training_device
from rhoplan_training.support.graphs import count_macs
from rhoplan_training.support.provenance import current_commit

AUDIT_HORIZON = 10
_HELDOUT_NUMBERS = 120_000  # About half a megabyte of a bundle.
_HELDOUT_EPISODES = 8  # The fewest that give a useful interval for ρ.

Goal = Sequence[float | None]


class Stages(ABC):
    """Each stage is a property, which runs the earlier ones that it needs."""

    def __init__(
        self, source: str, config: Config, folder: Path, logs: Dataset | None = None, invariant: Sequence[int] = ()
    ) -> None:
        """`source` is an environment, or with `logs`, only their description. `invariant` are columns said to be."""
        self.source, self.config, self.folder, self._logs, self._invariant = source, config, folder, logs, invariant
        self._device = training_device()
        self._repeat = config.action_repeat or (4 if source.startswith("dmc:") else 1)
        self._collected = folder / f"collect-{stage_key(source, self._repeat, config.collect, config.seed)}"

    @cached_property
    def dataset(self) -> Dataset:
        return self._logs or collect(self.source, self._repeat, self.config.collect, self.config.seed, self._collected)

    @cached_property
    def heldout(self) -> list[Episode]:
        return carried(self.dataset.heldout)

    @property
    def twins(self) -> list[tuple[int, int]]:
        """(K, seed) of every model to train. The first is the one served."""
        config = self.config
        ks = dict.fromkeys([config.fit.k, 1, 4] if config.twin else [config.fit.k])
        return [(k, config.seed + offset) for offset in range(config.seeds) for k in ks]

    @abstractmethod
    def fitted(self, k: int, seed: int) -> object: ...

    @property
    @abstractmethod
    def heads(self) -> Heads: ...

    @abstractmethod
    def bundle(self, name: str, goal: Goal | None = None, *, audited: bool = True) -> Bundle[WorldModelManifest]: ...

    def provenance(self) -> Provenance:
        stages = {"collect": [self._collected / EXPLORER_FILE], **self._checkpoints()}
        return Provenance(
            source=self.source,
            seed=self.config.seed,
            config=self.config.model_dump(mode="json"),
            data_hash=self._digest,
            commit=current_commit(),
            cpu_s={
                stage: round(sum(load_checkpoint(file, {})["cpu_s"] for file in files if file.exists()), 1)
                for stage, files in stages.items()
            },
        )

    @abstractmethod
    def _checkpoints(self) -> dict[str, Iterable[Path]]:
        """By stage."""

    @property
    def _explored(self) -> bool:
        return not self._logs and self.config.collect.policy == "explorer"

    @cached_property
    def _digest(self) -> str:
        return self.dataset.digest()

    def _explorer(self) -> Explorer | None:
        if not self._explored:
            return None
        return load_explorer(self._collected / EXPLORER_FILE, self.dataset.interface, self.config.collect.explorer)

    def _search(self, goal: Goal | None, **unguided: float) -> Search:
        """A value and prior allow a short, narrow search. Without them, a plan must reach the reward itself."""
        # Twice this spread finds the model's errors: it flips a cheetah over, and gains nothing on other tasks.
        guided = Search(discount=self.config.collect.explorer.discount, spread=0.15)
        wide = Search(horizon=20, discount=1, spread=0.6, correlation=0.8).model_copy(update=unguided)
        base = guided if self._explored and goal is None else wide
        return base.model_copy(update=self.config.search.model_dump(exclude_none=True))

    def _sealed(
        self, name: str, goal: Goal | None, files: Mapping[str, bytes], **fields: Any
    ) -> Bundle[WorldModelManifest]:
        """`files` are the model's own, and `fields` those of the manifest that depend on its kind."""
        manifest = WorldModelManifest(
            depths=DEPTHS,
            env=None if self._logs else self.source,
            goal=None if goal is None else tuple(goal),
            provenance=self.provenance(),
            **graph_fields(files),
            **fields,
        )
        return seal(name, manifest, {**files, HELDOUT_FILE: episodes_file(self.heldout)})


def graph_fields(files: Mapping[str, bytes]) -> dict[str, Any]:
    """The manifest's `heads` and `macs`."""
    graphs = {file.removesuffix(".onnx"): content for file, content in files.items() if file.endswith(".onnx")}
    return {
        "heads": tuple(name for name in graphs if name in get_args(Head)),
        "macs": {name: count_macs(content) for name, content in graphs.items() if name != "step"},
    }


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


def twin_of(k: int, seed: int, result: Rho) -> Twin:
    errors = {depth: finite(error) for depth, error in result.errors.items()}
    return Twin(
        k=k, seed=seed, errors=errors, persistence_error=finite(result.persistence_error), healthy=result.healthy
    )


def stage_key(*parts: Any) -> str:
    """Defaults are included: if a release changes one, old work must not be taken for new."""
    plain = [part.model_dump(mode="json") if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]
