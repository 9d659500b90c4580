"""A build: the first round, from a simulator or logs to a bundle.

A stage's files are named by a hash of all that they depend on. So a rerun reuses exactly what is still valid,
resumes what was cut short, and never overwrites work done under other settings.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from rhoplan.bundle.extent import Extent
from rhoplan.bundle.manifest import Provenance
from rhoplan.bundle.store import seal
from rhoplan.bundle.world_model import HELDOUT_FILE, Search, WorldModelManifest
from rhoplan_training.config import Config
from rhoplan_training.episodes.collect import EXPLORER_FILE, collect
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.explorer.network import load_explorer
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads, train_heads
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.stored import N
from rhoplan_training.models.trainer import Declared, Fitted, Trainer
from rhoplan_training.rounds.pipeline import Round, WorldBundle, audit, auditable, carried, episodes_file
from rhoplan_training.support.checkpoint import load_checkpoint, stage_key
from rhoplan_training.support.provenance import current_commit


class Source(NamedTuple):
    name: str  # An environment's, or a description of logs.
    dataset: Dataset
    checkpoint: Path | None = None  # Of the policy that collected it. None for logs.

    @classmethod
    def collect(cls, env: str, config: Config, run_folder: Path) -> Self:
        repeat = config.action_repeat or (4 if env.startswith("dmc:") else 1)
        folder = run_folder / f"collect-{stage_key(env, repeat, config.collect, config.seed)}"
        return cls(env, collect(env, repeat, config.collect, config.seed, folder), folder / EXPLORER_FILE)


class FirstRound(Round[N]):
    def __init__(
        self, kind: type[Trainer[N]], source: Source, config: Config, run_folder: Path, declared: Declared | None = None
    ) -> None:
        self.source, self.heldout, self._declared = source, carried(source.dataset.heldout), declared or Declared()
        self._digest, train = source.dataset.digest(), source.dataset.train
        config = kind.configure(config, config.collect.decisions if source.checkpoint else sum(map(len, train)))
        self._explorer_file = source.checkpoint if config.collect.policy == "explorer" else None
        self._twins: dict[tuple[int, int], Fitted[N]] = {}
        trainer = kind.start(source.dataset, config, self._declared)
        super().__init__(trainer, Experience(train), config, run_folder / f"models-{stage_key(self._digest)}")

    @cached_property
    def fitted(self) -> Fitted[N]:
        fitted = self.trainer.fit(self.experience, self.config, self.folder)
        while (revised := self.trainer.revised(fitted.network, self.experience, self._declared)) != self.trainer:
            self.trainer, fitted = revised, revised.fit(self.experience, self.config, self.folder)
        return fitted

    def fit_twins(self) -> dict[tuple[int, int], Fitted[N]]:
        """By K and seed. The first is the one served, and the others have its shape."""
        config, shape = self.config, self.fitted.network.shape
        self._twins.setdefault((config.fit.k, config.seed), self.fitted)
        for seed in range(config.seed, config.seed + config.seeds):
            for k in [config.fit.k, 1, 4] if config.twin else [config.fit.k]:
                if (k, seed) not in self._twins:
                    twin = config.changed(seed=seed, fit={"k": k}, model=shape)
                    self._twins[k, seed] = self.trainer.fit(self.experience, twin, self.folder)
        return self._twins

    @cached_property
    def heads(self) -> Heads:
        config, file = self.config, self._explorer_file
        explorer = load_explorer(file, self.source.dataset.interface, config.collect.explorer) if file else None
        return train_heads(self.fitted.network, self.windows, explorer, config.heads, config.seed, self._heads_folder)

    def audited(self, name: str) -> WorldBundle:
        """With each twin's errors, unless no held-out episode is long enough."""
        twins = self.fit_twins() if auditable(self.heldout, self.trainer.interface) else {}
        bundle, errors = self.bundle(name), []
        for (k, seed), twin in twins.items():
            files = bundle.files if twin is self.fitted else {**bundle.files, **self._export(twin.network, self.heads)}
            errors.append(audit(seal(name, bundle.manifest, files), self.heldout, k, seed))
        return seal(name, bundle.manifest.model_copy(update={"twins": tuple(errors)}), bundle.files)

    @property
    def _heads_folder(self) -> Path:
        return self.folder / f"heads-{stage_key([file.name for file in self.fitted.checkpoints], self.config.heads)}"

    def _other_files(self) -> Mapping[str, bytes]:
        return {HELDOUT_FILE: episodes_file(self.heldout)}

    def _manifest(self, **graphs: Any) -> WorldModelManifest:
        network, trainer, goal = self.fitted.network, self.trainer, self._declared.goal
        data = replace(self.source.dataset, heldout=self.heldout)
        fields = trainer.describe(network, data, self.windows, self._declared)
        if self._explorer_file and goal is None:
            # A value and prior allow a short, narrow search. Twice this spread finds the model's errors: it flips a
            # cheetah over, and gains nothing on other tasks.
            fields["search"] = Search(discount=self.config.collect.explorer.discount, spread=0.15)
        fields["search"] = fields["search"].model_copy(update=self.config.search.model_dump(exclude_none=True))
        return WorldModelManifest(
            dynamics=self.config.dynamics,
            interface=trainer.interface,
            normalisation=trainer.normalisation,
            latent_size=network.latent,
            depths=DEPTHS,
            extent=Extent.of(data.train, trainer.interface, trainer.invariant),
            invariant=tuple(self._declared.invariant),
            env=self.source.name if self.source.checkpoint else None,
            goal=None if goal is None else tuple(goal),
            provenance=self._provenance(),
            **fields,
            **graphs,
        )

    def _provenance(self) -> Provenance:
        stages = {
            "collect": [self.source.checkpoint] if self.source.checkpoint else [],
            "fit": [file for each in self._twins.values() or [self.fitted] for file in each.checkpoints],
            "heads": list(self._heads_folder.glob("*.safetensors")),
        }
        return Provenance(
            source=self.source.name,
            seed=self.config.seed,
            config=self.config.model_dump(mode="json"),
            data_hash=self._digest,
            commit=current_commit(),
            cpu_s={
                stage: round(sum(load_checkpoint(file, {})["cpu_s"] for file in files if file.exists()), 1)
                for stage, files in stages.items()
            },
        )
