"""What a round asks of a kind of model: start, fit, export, load."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, Self

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import Search, WorldModelManifest
from rhoplan.diagnosis.rho import Rho
from rhoplan_training.config import Config, HeadsConfig
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.stored import N
from rhoplan_training.models.windows import Windows

# Without a value and a prior, a plan must reach the reward or the goal itself.
UNGUIDED = Search(horizon=20, discount=1, spread=0.6, correlation=0.8)


class Declared(NamedTuple):
    """What the user said of the robot, beside the recipe."""

    invariant: Sequence[int] = ()  # Columns.
    frames: int | None = None  # Observations that the model draws on, the newest included. It outranks the recipe.
    goal: Sequence[float | None] | None = None


class Fitted(NamedTuple, Generic[N]):
    network: N
    checkpoints: list[Path]  # Of all the training that it took.


@dataclass(frozen=True)
class Trainer(ABC, Generic[N]):
    """What the first round fixes of a model. Later rounds only move the weights, so z always means the same, and the
    heads and units of one round still fit the next.
    """

    interface: Interface
    normalisation: Normalisation
    invariant: tuple[int, ...]  # Columns whose level does not affect how the robot moves.

    @staticmethod
    @abstractmethod
    def configure(config: Config, decisions: int) -> Config:
        """With this kind's defaults, for a data set of about that size."""

    @classmethod
    @abstractmethod
    def start(cls, dataset: Dataset, config: Config, declared: Declared) -> Self:
        """For a first round."""

    @classmethod
    @abstractmethod
    def load(cls, bundle: Bundle[WorldModelManifest]) -> tuple[Self, N, Heads]:
        """For a later round, with the networks that `bundle` was exported from."""

    @abstractmethod
    def fit(self, experience: Experience, config: Config, folder: Path, start: N | None = None) -> Fitted[N]:
        """A new network, or a copy of `start` trained on.

        It resumes from the work in `folder`, which must be for this `experience` and `start` alone.
        """

    def revised(self, network: N, experience: Experience, declared: Declared) -> Self:
        """With what a first `network` shows that `start` got wrong. If that is another trainer, it fits afresh."""
        return self

    @abstractmethod
    def checkpoint(self, config: Config, folder: Path) -> Path:
        """Where `fit` keeps the network of these settings."""

    @abstractmethod
    def windows(self, episodes: Sequence[Episode]) -> Windows:
        """The episodes as the encoder reads them."""

    @abstractmethod
    def export(self, network: N, heads: Heads, config: HeadsConfig, windows: Windows) -> dict[str, bytes]:
        """The graphs, checked on rows of `windows`, and the stored networks. `config` is what shaped the heads."""

    @abstractmethod
    def describe(self, network: N, data: Dataset, windows: Windows, declared: Declared) -> dict[str, Any]:
        """The manifest's fields that depend on the kind. Its `search` is for plans with no value and prior."""

    @staticmethod
    @abstractmethod
    def audit(bundle: Bundle[WorldModelManifest], episodes: Sequence[Episode], horizon: int) -> Rho:
        """Each exit's rollout error, as `/diagnose` measures it."""
