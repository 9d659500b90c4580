"""The model of arXiv 2607.10203: an encoder to a latent state, and a decoder back."""

from rhoplan.bundle.episodes import Floats
from rhoplan.runtime.dynamics import Reals
from rhoplan.runtime.early_exit import EarlyExit


class LatentModel(EarlyExit):
    def encode(self, observations: Reals, actions: Floats, first: int = 0) -> Floats:
        features = self.manifest.interface.features(observations)[first:]
        return self._run("encoder", self.manifest.normalisation.apply(features))

    def frames(self, z: Floats) -> Floats:
        return self._run("decoder", z.reshape(-1, z.shape[-1])).reshape(*z.shape[:-1], -1)
