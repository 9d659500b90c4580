"""The state model, in a round."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Normalisation
from rhoplan.bundle.state import StateLayout
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.audit import audit_dynamics
from rhoplan.diagnosis.rho import Rho
from rhoplan.errors import RhoplanError
from rhoplan_training.config import Config, HeadsConfig
from rhoplan_training.episodes.analysis.feedback import safe_reach
from rhoplan_training.episodes.analysis.invariance import missed_levels
from rhoplan_training.episodes.analysis.memory import Memory
from rhoplan_training.episodes.analysis.tape import Tape
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import Heads
from rhoplan_training.models.rehearsal import Correction, dynamics_of
from rhoplan_training.models.state.export import export_graphs
from rhoplan_training.models.state.fit import Validated, fit
from rhoplan_training.models.state.linear import refit_to_all, refitted
from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.models.state.sampler import CHECKED_DECISIONS, Sampler, clearly_worse, rollout_misses
from rhoplan_training.models.state.search import default_search, goal_units
from rhoplan_training.models.state.structure import find_structure
from rhoplan_training.models.stored import network_files, read_network
from rhoplan_training.models.trainer import UNGUIDED, Declared, Fitted, Trainer
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.checkpoint import stage_key
from rhoplan_training.support.device import training_device

_LEAST_SQUARES_ROWS = 50_000
_JUDGED_WINDOWS = 2000
# Over the log's rows, added to the logarithm of a network's error. In a short log the part kept back is too brief to
# show a network drifting off, and a linear model is the safer guess.
_HANDICAP = 400
_WIDEST = 128
_FEW_ROWS = 5000  # No wider network can be told from noise by so few.
_MOST_BATCHES = 4  # Shorter rollouts leave time for so many times the windows.
_WORTH_WIDENING = 0.8  # Twice the width takes up to four times as long to plan, so it must cut the error to this.
_GOOD_ENOUGH = 0.01  # Of the error of predicting no change.
_DEPTH_HELPS = 0.9  # The deepest exit's error over the shallowest's.


@dataclass(frozen=True)
class StateTrainer(Trainer[StateNetwork]):
    layout: StateLayout

    @staticmethod
    def configure(config: Config, decisions: int) -> Config:
        return config.for_state_model(decisions)

    @classmethod
    def start(cls, dataset: Dataset, config: Config, declared: Declared) -> Self:
        interface = dataset.interface.model_copy(update={"frames": 1})  # The layout says how much past is used.
        tape, frames = Tape(dataset.train, interface), declared.frames or config.model.frames
        history = None if frames is None else frames - 1
        if history is not None and not len(tape.starts(history, 1)):
            raise RhoplanError(f"--frames {frames} is longer than every episode")
        # A longer memory would leave the held-out pieces too few windows to test it on.
        longest = int(np.median([len(each) for each in dataset.heldout])) // 2
        found = find_structure(tape, longest, history, declared.invariant, config.model.find_invariant)
        return cls(interface, Normalisation.of(tape.frames), found.invariant, found.layout)

    @classmethod
    def load(cls, bundle: Bundle[WorldModelManifest]) -> tuple[Self, StateNetwork, Heads]:
        manifest = bundle.manifest
        assert manifest.state is not None
        self = cls(manifest.interface, manifest.normalisation, manifest.invariant_columns, manifest.state)
        return self, *read_network(bundle, lambda shape: self._network(shape.width))

    def fit(
        self, experience: Experience, config: Config, folder: Path, start: StateNetwork | None = None
    ) -> Fitted[StateNetwork]:
        """A new network has the recipe's width, or else the narrowest that twice the width does not clearly beat.

        Unless it clearly beats the linear model, it is that model: its blocks then add nothing.
        """
        tape, checkpoints = Tape([*experience.episodes, *map(self._observed, experience.imagined)], self.interface), []
        weights = None if experience.weights is None else np.array(experience.weights, float)
        linear = (
            _corrected(start, experience.correction)
            if start
            else self._untrained(tape, config.model.width, config.seed)
        )
        sampler = Sampler(tape, linear, weights)

        def trained(network: StateNetwork) -> Validated:
            checkpoints.append(self.checkpoint(config.changed(model=network.shape), folder))
            return fit(network, sampler, config.fit, config.seed, checkpoints[-1])

        if start is not None:
            return Fitted(trained(linear).model, checkpoints)
        reach = safe_reach(tape, Memory(self.layout.changes, self.layout.actions, (), self.layout.fading))
        # A network reads more from later actions than the regression that judged their bias.
        k, checked = min(config.fit.k, max(2, reach // 2)), max(reach, CHECKED_DECISIONS)
        config = config.changed(fit={"k": k, "batch": config.fit.batch * min(_MOST_BATCHES, config.fit.k // k)})
        least_squares, linear = linear, refitted(linear, sampler, reach, checked)
        found = trained(linear)
        handicapped = [each + _HANDICAP / len(tape.frames) for each in sampler.log_errors(found.model, k=checked)]
        if not clearly_worse(sampler.log_errors(linear, k=checked), handicapped):
            if linear is not least_squares:
                refit_to_all(linear, sampler, reach)
            linear.recall = found.model.recall
            return Fitted(linear.requires_grad_(False), checkpoints)
        while (
            not config.model.width
            and found.model.width < _WIDEST
            and len(tape.frames) > _FEW_ROWS
            and _wants_room(found)
        ):
            wider = self._untrained(tape, 2 * found.model.width, config.seed)
            wider.fitted.copy_(linear.fitted)
            if (candidate := trained(wider)).error > _WORTH_WIDENING * found.error:
                break
            found = candidate
        return Fitted(found.model, checkpoints)

    @torch.no_grad()
    def revised(self, network: StateNetwork, experience: Experience, declared: Declared) -> Self:
        """A column that was found invariant is not, if its level explains the errors of a model blind to it."""
        found = [at for at in self.invariant if at not in (*declared.invariant, *self.interface.kinds.position)]
        if not found:
            return self
        batch = Sampler(Tape(experience.episodes, self.interface), network, None).spread(
            _JUDGED_WINDOWS, UNGUIDED.horizon
        )
        misses, whole = rollout_misses(network, network.encoder(batch.known), batch)[-1, -1], batch.valid[-1] > 0
        moves = batch.frames[-1] - batch.known[:, : network.frame_size]
        missed = missed_levels(*(each[whole].double().cpu().numpy() for each in (batch.known[:, found], misses, moves)))
        return replace(self, invariant=tuple(at for at in self.invariant if at not in [found[each] for each in missed]))

    def checkpoint(self, config: Config, folder: Path) -> Path:
        key = stage_key(self.layout, self.invariant, config.fit)
        return folder / f"fit-k{config.fit.k}-width{config.model.width}-seed{config.seed}-{key}.safetensors"

    def windows(self, episodes: Sequence[Episode]) -> Windows:
        """Each row's features are its state, as far as it is known."""
        tape, device = Tape(episodes, self.interface), training_device()
        windows = Windows(episodes, self.interface, self.normalisation, device)
        windows.features = torch.from_numpy(tape.states(np.arange(len(tape.frames)), self.layout)).to(device)
        return windows

    def export(self, network: StateNetwork, heads: Heads, config: HeadsConfig, windows: Windows) -> dict[str, bytes]:
        return export_graphs(network, heads, *windows.samples()) | network_files(network, heads, config)

    def describe(self, network: StateNetwork, data: Dataset, windows: Windows, declared: Declared) -> dict[str, Any]:
        search = default_search(network, windows, self.interface.action_size, has_goal=declared.goal is not None)
        units = goal_units(Tape(data.train, self.interface), search.horizon)
        return {"state": self.layout, "search": search, "goal_units": units}

    @staticmethod
    def audit(bundle: Bundle[WorldModelManifest], episodes: Sequence[Episode], horizon: int) -> Rho:
        return audit_dynamics(dynamics_of(bundle), episodes, horizon=horizon).result

    def _network(self, width: int | None) -> StateNetwork:
        narrowest = 32 if self.interface.observation_size + self.interface.input_size <= 24 else 64
        return StateNetwork(self.layout, self.interface, width or narrowest)

    def _untrained(self, tape: Tape, width: int | None, seed: int) -> StateNetwork:
        """The least-squares linear model, with blocks that add nothing yet."""
        rows = tape.starts(self.layout.ages(1)[0].max(), 1, _LEAST_SQUARES_ROWS)
        inputs = np.hstack([tape.states(rows, self.layout), tape.actions[rows]])
        changes, blind = tape.changes[rows] / self.layout.stride, self.interface.blind(self.invariant)
        torch.manual_seed(seed)
        network = self._network(width)
        network.start_from(torch.from_numpy(inputs), torch.from_numpy(changes), blind)
        return network.to(training_device())

    def _observed(self, path: Episode) -> Episode:
        """From z to the robot's units."""
        interface = self.interface
        return Episode(interface.unframe(self.layout.frames(path.observations)), interface.robot_actions(path.actions))


def _wants_room(found: Validated) -> bool:
    """Where ten more blocks gain nothing, what is left is noise, unless the width is a bottleneck for the columns."""
    narrow = found.model.width < 2 * int((found.model.unit > 0).sum())
    return found.error > _GOOD_ENOUGH and (narrow or found.error < _DEPTH_HELPS * found.shallow_error)


@torch.no_grad()
def _corrected(network: StateNetwork, correction: Correction | None) -> StateNetwork:
    """With the correction added to its linear path, where it also holds far from the new episodes."""
    if correction is None:
        return network
    network, per_stride, frame = copy.deepcopy(network), network.write.diagonal(), network.frame_size
    in_strides = torch.where(per_stride > 0, 1 / per_stride, 0)  # What a body's geometry moves is left to training.
    weights, bias = (torch.from_numpy(each[..., :frame]).to(per_stride) * in_strides for each in correction)
    network.fitted[:-1] += torch.where(network.gain[:, None] > 0, weights / network.gain[:, None], 0)
    network.fitted[-1] += bias + network.mean @ weights
    return network
