"""Whether a state is like those of a model's data."""

from collections.abc import Sequence

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.runtime.dynamics import Reals


class Familiarity:
    def __init__(self, manifest: WorldModelManifest, episodes: Sequence[Episode]) -> None:
        self._extent, self._interface = manifest.extent, manifest.interface

    def unfamiliar(self, observation: Reals) -> list[str]:
        """The names of the columns that put one flat observation far from the data."""
        return self._extent.unfamiliar(observation, self._interface) if self._extent else []
