"""How the explorer acts and learns: a soft actor-critic, arranged for return per processor minute.

Collection goes in waves: some episodes side by side under a fixed policy, then learning. All chance comes from torch's
generator, and all state is in a learner's `parts` and the episodes. So a run can be resumed.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.signal import lfilter
from torch import Tensor

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan_training.explorer.config import CollectConfig, ExplorerConfig
from rhoplan_training.explorer.descent import Descent, Mirrored
from rhoplan_training.explorer.leaps import slope_to_leaps, take_leaps
from rhoplan_training.explorer.network import BINS, Explorer, choose
from rhoplan_training.explorer.replay import Replay, ReplayBatch
from rhoplan_training.support.checkpoint import Parts
from rhoplan_training.support.device import training_device

# Observations (environments, size) in the robot's units, to actions (environments, size) in [-1, 1].
Policy = Callable[[NDArray[np.float64]], NDArray[np.floating]]

_WAVE_SHARE = 16  # A wave adds about one part in so many to the replay at most, so that its policy is never stale.
_BATCHES_AT_ONCE = 32  # Gathered, scaled and sent to the device together.
_TARGET_EVERY = 4  # Updates.
_TEMPERATURE_RATE = 2e-3
_HOBBLED_REACH = (0.25, 0.85)  # The least and the most of the actions' range that a hobbled episode has.
_NORMAL_ENTROPY = 0.5 * math.log(2 * math.pi * math.e)
# Room below the worst return seen and above the best, as shares of their distance. Values lead returns as it improves.
_ROOM_BELOW, _ROOM_ABOVE = 0.1, 0.25


class Learner:
    """`decisions` is the length of the whole run. Updates are made on `device`, and actions chosen on the CPU."""

    def __init__(self, interface: Interface, config: ExplorerConfig, decisions: int, device: torch.device) -> None:
        self._config, self._decisions, self._device = config, decisions, device
        self._action_size = interface.action_size
        self._dtype = torch.bfloat16 if _wants_bfloat16(config, device) else torch.float32
        self.explorer = explorer = Explorer(interface.observation_size, interface.action_size, config).to(device)
        self._actor, self._critic = Descent(explorer.actor, self._dtype), Descent(explorer.critic, self._dtype)
        self._target = Mirrored(copy.deepcopy(explorer.critic).requires_grad_(False), self._dtype)
        self.parts: Parts = {
            "explorer": explorer,
            "target": self._target.network,
            "actor": self._actor.optimiser,
            "critic": self._critic.optimiser,
        }
        self._replay = Replay(interface, config.return_steps, config.discount)
        self._longest, self._worst, self._best = 1, math.inf, -math.inf

    def remember(self, episodes: Sequence[Episode]) -> None:
        """Take in episodes without learning: those from which `parts` have already learned."""
        for episode in episodes:
            self._replay.add(episode)
            returns = discounted_returns(episode, self._config.discount)
            self._worst, self._best = min(self._worst, returns.min()), max(self._best, returns.max())
            self._longest = max(self._longest, len(episode))

    def next_wave(self) -> tuple[int, Policy]:
        """How many episodes to run, and how."""
        config, size = self._config, self._replay.size
        needed = math.ceil((self._decisions - size) / self._longest)
        count = max(1, min(config.environments, size // (_WAVE_SHARE * self._longest), needed))
        explorer = self.explorer if self._device.type == "cpu" else copy.deepcopy(self.explorer).cpu()
        noise, fresh = torch.randn(count, self._action_size), math.sqrt(1 - config.noise_correlation**2)
        reach = _reaches(count, config.hobbled)

        @torch.no_grad()
        def act(observations: NDArray[np.float64]) -> NDArray[np.floating]:
            noise.mul_(config.noise_correlation).add_(torch.randn_like(noise), alpha=fresh)
            if size < config.random_decisions:
                return torch.erf(noise / math.sqrt(2)).numpy()  # Uniform, and as correlated as the noise.
            state = explorer.standardise(torch.from_numpy(observations).float())
            action, _ = choose(explorer.actor(state), noise)
            if config.leaps:
                action = take_leaps(explorer.judge, state, action)
            return action.clamp(-reach, reach).numpy()

        return count, act

    def learn(self, episodes: Sequence[Episode]) -> None:
        """Take in the last wave's episodes, and make the updates that they earn."""
        config, before = self._config, self._replay.size
        self.remember(episodes)
        size = self._replay.size
        if size < min(config.random_decisions, self._decisions):
            return
        # The first updates also pay for the random episodes.
        first = before // config.decisions_per_update if before >= config.random_decisions else 0
        # Episodes may last a few steps, and the scales change slowly.
        self._rescale(observations=not first or size // 1000 > before // 1000)
        for network in (self._actor, self._critic, self._target):
            network.refresh()  # A checkpoint may have been loaded.
        rate = config.rate * min(1.0, max(0.1, 3 * (1 - before / self._decisions)))
        for number, batch in enumerate(self._batches(size // config.decisions_per_update - first), first):
            self._update_critic(batch, rate, number)
            if number % config.actor_every == 0:
                self._update_actor(batch.observations, rate, number // config.actor_every)

    def _rescale(self, observations: bool) -> None:
        explorer = self.explorer
        # Returns that are all alike still need a span that float32 can divide into bins.
        distance = max(self._best - self._worst, 1e-3 * abs(self._best), 1e-12)
        explorer.value_low.fill_(self._worst - _ROOM_BELOW * distance)
        explorer.value_span.fill_((1 + _ROOM_BELOW + _ROOM_ABOVE) * distance)
        if observations:
            normalisation = self._replay.normalisation()
            explorer.mean.copy_(torch.tensor(normalisation.mean))
            explorer.scale.copy_(torch.tensor(normalisation.scale))
            explorer.change_scale.copy_(torch.tensor(self._replay.change_scale()))

    def _batches(self, count: int) -> Iterator[ReplayBatch]:
        """In the networks' units: `returns` add to the later level, and `following` is the scaled change."""
        explorer = self.explorer
        for start in range(0, count, _BATCHES_AT_ONCE):
            sample = self._replay.sample(min(_BATCHES_AT_ONCE, count - start), self._config.batch)
            raw = ReplayBatch(*(part.to(self._device) for part in sample))
            scaled = ReplayBatch(
                observations=explorer.standardise(raw.observations).to(self._dtype),
                actions=raw.actions.to(self._dtype),
                returns=(raw.returns - (1 - raw.bootstrap) * explorer.value_low) / explorer.value_span,
                later=explorer.standardise(raw.later).to(self._dtype),
                bootstrap=raw.bootstrap,
                following=(raw.following - raw.observations) / explorer.change_scale,
            )
            yield from map(ReplayBatch._make, zip(*scaled, strict=True))

    def _update_critic(self, batch: ReplayBatch, rate: float, number: int) -> None:
        explorer, config = self.explorer, self._config
        with torch.no_grad():
            now = torch.cat([batch.observations, batch.actions], dim=1)
            action, entropy = self._sample(batch.later)
            later = torch.cat([batch.later, action], dim=1)
        outputs = self._critic.quick(now, later)
        with torch.no_grad():
            level = explorer.level(self._target.quick(later, now))
            if config.entropy_bonus:
                # With its mean taken off, since the planner adds this value to real rewards.
                level += self._price() * (entropy - entropy.mean())
            wanted = explorer.histogram(torch.addcmul(batch.returns, batch.bootstrap, level))
            # The gradients of a cross entropy and of a Huber loss, which are quicker to write than to derive.
            logits, forecast = outputs[..., :BINS].float(), outputs[..., BINS:]
            misses = (forecast - batch.following).clamp(-1, 1) * (config.forecast_weight / forecast.shape[-1] ** 0.5)
            slope = torch.cat([logits.softmax(dim=-1) - wanted, misses], dim=-1) / len(now)
        self._critic.step(outputs, slope.to(self._dtype), rate, number)
        if number % _TARGET_EVERY == 0:
            self._target.weights.lerp_(self._critic.weights, 1 - config.target_momentum**_TARGET_EVERY)
            self._target.refresh()

    def _update_actor(self, state: Tensor, rate: float, number: int) -> None:
        explorer = self.explorer
        action, entropies = self._sample(state)
        levels = self._level(torch.cat([state, action], dim=1))
        if self._config.leaps:
            levels = levels + (slope_to_leaps(self._level, state, action, levels) * action).sum(dim=1)
        entropy = entropies.mean()
        self._actor.step(-levels.mean() - self._price() * entropy, None, rate, number)
        explorer.log_temperature.add_((self._config.entropy - entropy.detach()).clamp(-1, 1), alpha=_TEMPERATURE_RATE)

    def _level(self, pairs: Tensor) -> Tensor:
        return self.explorer.level(self._critic.quick(pairs))

    def _price(self) -> Tensor:
        """What a nat in every action is worth, in levels."""
        return self._action_size * self.explorer.log_temperature.exp()

    def _sample(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """An action for each state as the critic takes it, and an estimate of the entropy there, in nats an action."""
        noise = torch.randn(len(state), self._action_size, device=self._device)
        action, log_spread = choose(self._actor.quick(state), noise)
        return action.to(self._dtype), (log_spread + (1 + 1e-6 - action.square()).log()).mean(dim=1) + _NORMAL_ENTROPY


class UniformPolicy:
    """Takes a learner's place, one episode a wave, and learns nothing."""

    parts: Parts = {}

    def __init__(self, action_size: int) -> None:
        self._action_size = action_size

    def next_wave(self) -> tuple[int, Policy]:
        return 1, lambda _: torch.empty(1, self._action_size).uniform_(-1, 1).numpy()

    def learn(self, episodes: Sequence[Episode]) -> None: ...

    remember = learn


def make_learner(interface: Interface, config: CollectConfig) -> Learner | UniformPolicy:
    if config.policy == "random":
        return UniformPolicy(interface.action_size)
    return Learner(interface, config.explorer, config.decisions, training_device())


def discounted_returns(episode: Episode, discount: float) -> NDArray[np.float64]:
    """From each decision on. Past a time limit, rewards are taken to go on at the mean of the last ones."""
    assert episode.rewards is not None
    rewards = episode.rewards[::-1].astype(np.float64)
    beyond = 0.0 if episode.terminated else rewards[: round(1 / (1 - discount))].mean() / (1 - discount)
    return lfilter([1.0], [1.0, -discount], rewards, zi=[discount * beyond])[0][::-1]


def _reaches(count: int, hobbled: float) -> Tensor:
    """How far from the middle of its bounds each episode's actions may go, as (count, 1)."""
    reach = torch.ones(count, 1)
    if not hobbled:
        return reach  # A draw would change the data of every recipe that does not ask for this.
    return torch.where(torch.rand(count, 1) < hobbled, torch.empty(count, 1).uniform_(*_HOBBLED_REACH), reach)


def _wants_bfloat16(config: ExplorerConfig, device: torch.device) -> bool:
    """Not on a GPU unless asked: there an update waits on its launches, and not on arithmetic."""
    if config.bfloat16 is not None:
        return config.bfloat16
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
