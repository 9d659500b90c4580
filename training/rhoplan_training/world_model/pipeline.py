"""collect → fit → heads → export → audit: from a source to a bundle.

A stage's files are named by a hash of all that they depend on. So a rerun reuses exactly what is still valid,
resumes what was cut short, and never overwrites work done under other settings.
"""

import hashlib
import io
import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast, get_args

import numpy as np
from pydantic import BaseModel

from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.extent import Extent, goal_units
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.manifest import Provenance
from rhoplan.bundle.store import Bundle, seal
from rhoplan.bundle.world_model import HELDOUT_FILE, Head, Search, Twin, WorldModelManifest
from rhoplan.diagnosis.audit import audit, finite, trajectories
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.config import Config
from rhoplan_training.episodes.collect import EXPLORER_FILE, collect
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.explorer.network import Explorer
from rhoplan_training.support.checkpoint import load_checkpoint
from rhoplan_training.support.device import training_device
from rhoplan_training.support.graphs import count_macs
from rhoplan_training.support.provenance import current_commit
from rhoplan_training.world_model.export import export_graphs
from rhoplan_training.world_model.fit import fit
from rhoplan_training.world_model.heads import Heads, train_heads
from rhoplan_training.world_model.network import DEPTHS, WorldModel
from rhoplan_training.world_model.windows import Windows, normalisation_of

AUDIT_HORIZON = 10
_HELDOUT_NUMBERS = 120_000  # About half a megabyte of a bundle.
_HELDOUT_EPISODES = 8  # The fewest that give a useful interval for ρ.


class Pipeline:
    """Each stage is a property, which runs the earlier ones that it needs."""

    def __init__(self, source: str, config: Config, folder: Path, logs: Dataset | None = None) -> None:
        """`source` is an environment, or with `logs`, only their description."""
        self.source, self.config, self.folder, self._logs = source, config, folder, logs
        self._device = training_device()
        self._repeat = config.action_repeat or (4 if source.startswith("dmc:") else 1)
        self._collected = folder / f"collect-{stage_key(source, self._repeat, config.collect, config.seed)}"
        self._models: dict[tuple[int, int], WorldModel] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return self._logs or collect(self.source, self._repeat, self.config.collect, self.config.seed, self._collected)

    @cached_property
    def normalisation(self) -> Normalisation:
        return normalisation_of(self.dataset, self.config.model.standardise)

    @property
    def twins(self) -> list[tuple[int, int]]:
        """(K, seed) of every model to train. The first is the one served."""
        config = self.config
        ks = dict.fromkeys([config.fit.k, 1, 4] if config.twin else [config.fit.k])
        return [(k, config.seed + offset) for offset in range(config.seeds) for k in ks]

    def fitted(self, k: int, seed: int) -> WorldModel:
        if (k, seed) not in self._models:
            settings = self.config.fit.model_copy(update={"k": k})
            self._models[k, seed] = fit(self._windows, self.config.model, settings, seed, self.fit_file(k, seed))
        return self._models[k, seed]

    @cached_property
    def heads(self) -> Heads:
        explorer, interface = None, self.dataset.interface
        if self._explored:
            explorer = Explorer(interface.observation_size, interface.action_size, self.config.collect.explorer)
            load_checkpoint(self._collected / EXPLORER_FILE, {"explorer": explorer})
        model = self.fitted(*self.twins[0])
        return train_heads(model, self._windows, explorer, self.config.heads, self.config.seed, self._heads_folder)

    @cached_property
    def graphs(self) -> dict[str, bytes]:
        return self._export(self.fitted(*self.twins[0]), self.heads)

    @cached_property
    def audits(self) -> tuple[Twin, ...]:
        """Empty if no held-out episode is long enough."""
        episodes = trajectories(self.heldout, self.dataset.interface, self.normalisation)
        if max(len(actions) for _, actions in episodes) < AUDIT_HORIZON:
            return ()
        tables = []
        for k, seed in self.twins:
            files = self._export(self.fitted(k, seed), {})
            result = audit(files, DEPTHS, episodes, RuntimeOptions(), horizon=AUDIT_HORIZON).result
            errors = {depth: finite(error) for depth, error in result.errors.items()}
            persistence = finite(result.persistence_error)
            tables.append(Twin(k=k, seed=seed, errors=errors, persistence_error=persistence, healthy=result.healthy))
        return tuple(tables)

    @cached_property
    def heldout(self) -> list[Episode]:
        """As many held-out episodes as a bundle has room for, spread over the data set."""
        episodes = self.dataset.heldout
        numbers = sum(each.observations.size + each.actions.size for each in episodes)
        count = min(len(episodes), max(_HELDOUT_EPISODES, len(episodes) * _HELDOUT_NUMBERS // numbers))
        room = max(250, _HELDOUT_NUMBERS * sum(map(len, episodes)) // numbers // _HELDOUT_EPISODES)
        chosen = [episodes[index] for index in np.linspace(0, len(episodes) - 1, count).round().astype(int)]
        return [Episode(each.observations[: room + 1], each.actions[:room]) for each in chosen]

    def bundle(
        self, name: str, goal: Sequence[float | None] | None = None, *, audited: bool = True, heads: Heads | None = None
    ) -> Bundle[WorldModelManifest]:
        """`heads` are refitted ones, to take the place of those of the same names."""
        graphs = self._export(self.fitted(*self.twins[0]), self.heads | heads) if heads else self.graphs
        heldout = io.BytesIO()
        save_episodes(heldout, self.heldout)
        manifest = WorldModelManifest(
            interface=self.dataset.interface,
            normalisation=self.normalisation,
            latent_size=self.fitted(*self.twins[0]).latent,
            depths=DEPTHS,
            heads=tuple(cast(Head, head) for head in self.heads if head in get_args(Head)),
            macs={
                file.removesuffix(".onnx"): count_macs(content)
                for file, content in graphs.items()
                if file.endswith(".onnx") and file != "step.onnx"
            },
            search=self._search(by_goal=goal is not None),
            goal_units=goal_units(self.heldout, self.dataset.interface, self.normalisation),
            extent=Extent.of(self.dataset.train, self.dataset.interface),
            env=None if self._logs else self.source,
            goal=None if goal is None else tuple(goal),
            twins=self.audits if audited else (),
            provenance=self.provenance(),
        )
        return seal(name, manifest, {**graphs, HELDOUT_FILE: heldout.getvalue()})

    def provenance(self) -> Provenance:
        stages = {
            "collect": [self._collected / EXPLORER_FILE],
            "fit": [self.fit_file(*twin) for twin in self.twins],
            "heads": list(self._heads_folder.glob("*.safetensors")),
        }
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

    def windows_of(self, episodes: Sequence[Episode]) -> Windows:
        return Windows(episodes, self.dataset.interface, self.normalisation, self._device)

    @property
    def _explored(self) -> bool:
        return not self._logs and self.config.collect.policy == "explorer"

    @cached_property
    def _digest(self) -> str:
        return self.dataset.digest()

    @cached_property
    def _windows(self) -> Windows:
        return self.windows_of(self.dataset.train)

    @property
    def _heads_folder(self) -> Path:
        return self.folder / f"heads-{stage_key(self.fit_file(*self.twins[0]).name, self.config.heads)}"

    def fit_file(self, k: int, seed: int) -> Path:
        key = stage_key(self._digest, self.config.model, self.config.fit.model_copy(update={"k": k}))
        return self.folder / f"fit-k{k}-seed{seed}-{key}.safetensors"

    def _export(self, model: WorldModel, heads: Heads) -> dict[str, bytes]:
        return export_graphs(model, heads, *self._windows.samples())

    def _search(self, by_goal: bool) -> Search:
        """A value and prior allow a short, narrow search. Without them, a plan must reach the reward itself."""
        # Twice this spread finds the model's errors: it flips a cheetah over, and gains nothing on other tasks.
        guided = Search(discount=self.config.collect.explorer.discount, spread=0.15)
        base = guided if self._explored and not by_goal else Search(horizon=20, discount=1, spread=0.6, correlation=0.8)
        return base.model_copy(update=self.config.search.model_dump(exclude_none=True))


def stage_key(*parts: Any) -> str:
    """Defaults are included: if a release changes one, old work must not be taken for new."""
    plain = [part.model_dump(mode="json") if isinstance(part, BaseModel) else part for part in parts]
    return hashlib.sha256(json.dumps(plain, sort_keys=True).encode()).hexdigest()[:10]
