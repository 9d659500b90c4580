"""A whole improvement, from logs or in an environment. Its folder keeps each part that is done, so it can resume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Episode, load_episodes, save_episodes
from rhoplan.bundle.store import seal, write_bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.local import Local
from rhoplan.engine.messages import Limits
from rhoplan.engine.presets import full_planner
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import Environment
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.rehearsal import dynamics_of
from rhoplan_training.rounds.comparison import Comparison, ForecastErrors, Returns
from rhoplan_training.rounds.later import LaterRound, finished
from rhoplan_training.rounds.ledger import Ledger, heldout_of
from rhoplan_training.rounds.pipeline import WorldBundle
from rhoplan_training.support.checkpoint import stage_key
from rhoplan_training.support.files import replacing
from rhoplan_training.support.progress import progress
from rhoplan_training.support.seeds import collection_seed

_FEWEST_EPISODES, _HOLD_ONE_IN = 4, 5
_FIRST_EPISODE = 500_000  # Of a run's million, so that no start is one of the build's.


class Improved(NamedTuple):
    bundle: WorldBundle
    comparison: Comparison
    data: Dataset  # What it was trained and judged on.
    folder: Path  # Of its checkpoints.


@dataclass(frozen=True)
class Improvement:
    """`source` describes the new episodes. `steps` is the length of a round's training; None goes by the data."""

    bundle: WorldBundle
    source: str
    run_folder: Path
    steps: int | None = None
    seed: int = 0
    planner: Planner | None = None  # To collect with. By default, the bundle's `auto`.

    def from_logs(self, episodes: Sequence[Episode]) -> Improved:
        old, model, ledger = self.bundle, dynamics_of(self.bundle), Ledger.of(self.bundle)
        train, heldout, earlier = ledger.split(episodes, model.history + 1)
        folder = self._folder(Dataset(old.manifest.interface, [*train, *earlier], heldout).digest())
        experience = Experience.rehearsed(model, train, earlier, heldout_of(old), self.seed)
        new = LaterRound(old, experience, self.steps, self.seed, folder, planned=False).bundle(old.name)
        data = Dataset(old.manifest.interface, list(experience.episodes), heldout)
        return self._compared(new, data, ledger, experience.correction is not None, folder)

    def in_environment(self, env: Environment, rounds: int, decisions: int) -> Improved:
        """Each round runs the planner for `decisions` or more, and trains on those and all earlier rounds'."""
        old, ledger, folder = self.bundle, Ledger.of(self.bundle), self._folder(self.source, decisions, self._planner)
        new, data, changed = old, Dataset(old.manifest.interface, [], []), False
        played: list[list[Episode]] = []
        for number in range(1, rounds + 1):
            here, first = folder / f"round-{number}", ledger.collected + sum(map(len, played))
            played.append(self._collect(new, env, first, None, decisions, here / "episodes", f"round {number}"))
            train = [each for index, each in enumerate(played[-1]) if index % _HOLD_ONE_IN != 1]
            # Only the first round can find the robot changed. After that it is the same simulator.
            usual = heldout_of(old) if number == 1 else []
            experience = Experience.rehearsed(dynamics_of(new), train, data.train, usual, self.seed)
            changed |= experience.correction is not None
            if not (here / "bundle").exists():
                later = LaterRound(new, experience, self.steps, self.seed, here, planned=True)
                write_bundle(here / "bundle", later.bundle(old.name))
            new = read_world_model(here / "bundle")
            data = Dataset(data.interface, [*data.train, *train], [*data.heldout, *played[-1][1::_HOLD_ONE_IN]])
        checked = folder / f"round-{rounds}" / "check"
        again = self._collect(new, env, ledger.collected, len(played[0]), decisions, checked, "check")
        returns = Returns(
            by_round=[[_earned(each) for each in episodes] for episodes in (*played, again)],
            decisions=sum(len(each) for episodes in (*played, again) for each in episodes),
        )
        new = seal(old.name, new.manifest.model_copy(update={"env": self.source}), new.files)
        ledger = replace(ledger, collected=ledger.collected + sum(map(len, played)))
        return self._compared(new, data, ledger, changed, folder, returns)

    def _collect(
        self,
        bundle: WorldBundle,
        env: Environment,
        first: int,
        count: int | None,
        decisions: int,
        folder: Path,
        title: str,
    ) -> list[Episode]:
        """`count` episodes, or else enough for `decisions`. `first` numbers the first, and so fixes their starts."""
        planner, episodes = Local(WorldModelEngine(bundle, RuntimeOptions(), Limits())), list[Episode]()

        def enough() -> bool:
            return len(episodes) >= (count or _FEWEST_EPISODES) and (
                bool(count) or sum(map(len, episodes)) >= decisions
            )

        with progress(f"{title}: collect", decisions) as report:
            while not enough():
                if not (file := folder / f"{len(episodes)}.npz").exists():
                    seed = collection_seed(self.seed, _FIRST_EPISODE + first + len(episodes))
                    ran = run_episode(planner, env, seed, max_decisions=decisions, **self._planner).trajectory
                    assert ran is not None
                    with replacing(file) as partial:
                        save_episodes(partial, [Episode(*ran)])
                episodes += load_episodes(file)
                report(min(sum(map(len, episodes)), decisions - (not enough())), f"return {_earned(episodes[-1]):.4g}")
        return episodes

    @property
    def _planner(self) -> dict[str, Any]:
        """As a request's fields. It is the same in every round, so that returns can be compared."""
        manifest = self.bundle.manifest
        auto = manifest.calibration.auto.planner if manifest.calibration else full_planner(manifest)
        return {"preset": "full", **(self.planner or auto).model_dump(exclude_none=True)}

    def _folder(self, *parts: object) -> Path:
        return self.run_folder / f"improve-{stage_key(self.bundle.version, self.steps, self.seed, *parts)}"

    def _compared(
        self,
        new: WorldBundle,
        data: Dataset,
        ledger: Ledger,
        changed: bool,
        folder: Path,
        returns: Returns | None = None,
    ) -> Improved:
        models = dynamics_of(self.bundle), dynamics_of(new)
        comparison = Comparison(
            training_decisions=sum(map(len, data.train)),
            changed=changed,
            unfamiliar=_unfamiliar(self.bundle.manifest, data.train),
            new_heldout=ForecastErrors.on(data.heldout, *models),
            old_heldout=ForecastErrors.on(heldout_of(self.bundle), *models),
            returns=returns,
        )
        return Improved(finished(self.bundle, new, data, self.source, ledger, changed), comparison, data, folder)


def _unfamiliar(manifest: WorldModelManifest, episodes: Sequence[Episode]) -> list[str]:
    assert manifest.extent is not None
    rows = np.concatenate([episode.observations for episode in episodes])
    extremes = rows[[*rows.argmin(axis=0), *rows.argmax(axis=0)]]
    outside = {name for row in extremes for name in manifest.extent.unfamiliar(row, manifest.interface)}
    return [name for name in manifest.interface.columns if name in outside]


def _earned(episode: Episode) -> float:
    assert episode.rewards is not None
    return float(episode.rewards.sum())
