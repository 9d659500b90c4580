"""The stages that build a latent model."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.extent import Extent, goal_units
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import Twin, WorldModelManifest
from rhoplan.diagnosis.audit import audit, trajectories
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.models.heads import Heads, train_heads
from rhoplan_training.models.latent.export import export_graphs
from rhoplan_training.models.latent.fit import fit
from rhoplan_training.models.latent.network import DEPTHS, WorldModel
from rhoplan_training.models.windows import Windows, normalisation_of
from rhoplan_training.rounds.stages import AUDIT_HORIZON, Goal, Stages, stage_key, twin_of

__all__ = ["AUDIT_HORIZON", "Pipeline", "stage_key"]


class Pipeline(Stages):
    @cached_property
    def normalisation(self) -> Normalisation:
        return normalisation_of(self.dataset, self.config.model.standardise)

    def fitted(self, k: int, seed: int) -> WorldModel:
        if (k, seed) not in self._models:
            settings = self.config.fit.model_copy(update={"k": k})
            self._models[k, seed] = fit(self._windows, self.config.model, settings, seed, self.fit_file(k, seed))
        return self._models[k, seed]

    @cached_property
    def heads(self) -> Heads:
        model, config = self.fitted(*self.twins[0]), self.config
        return train_heads(model, self._windows, self._explorer(), config.heads, config.seed, self._heads_folder)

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
            tables.append(
                twin_of(k, seed, audit(files, DEPTHS, episodes, RuntimeOptions(), horizon=AUDIT_HORIZON).result)
            )
        return tuple(tables)

    def bundle(
        self, name: str, goal: Goal | None = None, *, audited: bool = True, heads: Heads | None = None
    ) -> Bundle[WorldModelManifest]:
        """`heads` are refitted ones, to take the place of those of the same names."""
        model, interface = self.fitted(*self.twins[0]), self.dataset.interface
        return self._sealed(
            name,
            goal,
            self._export(model, self.heads | heads) if heads else self.graphs,
            interface=interface,
            normalisation=self.normalisation,
            latent_size=model.latent,
            search=self._search(goal),
            goal_units=goal_units(self.heldout, interface, self.normalisation),
            extent=Extent.of(self.dataset.train, interface, self._invariant),
            twins=self.audits if audited else (),
        )

    def windows_of(self, episodes: Sequence[Episode]) -> Windows:
        return Windows(episodes, self.dataset.interface, self.normalisation, self._device)

    def fit_file(self, k: int, seed: int) -> Path:
        key = stage_key(self._digest, self.config.model, self.config.fit.model_copy(update={"k": k}))
        return self.folder / f"fit-k{k}-seed{seed}-{key}.safetensors"

    @cached_property
    def _models(self) -> dict[tuple[int, int], WorldModel]:
        return {}

    @cached_property
    def _windows(self) -> Windows:
        return self.windows_of(self.dataset.train)

    @property
    def _heads_folder(self) -> Path:
        return self.folder / f"heads-{stage_key(self.fit_file(*self.twins[0]).name, self.config.heads)}"

    def _checkpoints(self) -> dict[str, Iterable[Path]]:
        return {"fit": [self.fit_file(*twin) for twin in self.twins], "heads": self._heads_folder.glob("*.safetensors")}

    def _export(self, model: WorldModel, heads: Heads) -> dict[str, bytes]:
        return export_graphs(model, heads, *self._windows.samples())
