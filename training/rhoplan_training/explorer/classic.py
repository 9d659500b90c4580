"""The classic explorer: a small soft actor-critic whose critic regresses its value. Older recipes ask for it."""

import copy
import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan_training.explorer.agent import Policy, Teacher
from rhoplan_training.explorer.config import ClassicConfig
from rhoplan_training.explorer.replay import Replay, Transitions
from rhoplan_training.support.checkpoint import Parts
from rhoplan_training.support.device import quick_products
from rhoplan_training.support.layers import mlp

_RELEARNED = 8  # After a restart, the explorer makes one in so many of its past updates again before it acts.


class ClassicExplorer(Teacher):
    """Takes raw observations, and actions in [-1, 1]."""

    mean: Tensor
    scale: Tensor
    value_unit: Tensor

    def __init__(self, observation_size: int, action_size: int, config: ClassicConfig) -> None:
        super().__init__()
        self.action_size = action_size
        self.actor = mlp(observation_size, config.actor_width, 2 * action_size, normalise_all=config.normalise_all)
        # One critic: the minimum of two doubles the cost, and its pessimism slows exploration.
        self.critic = mlp(observation_size + action_size, config.critic_width, 1, normalise_all=config.normalise_all)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.log_temperature = nn.Parameter(torch.tensor(math.log(0.1)))
        self.register_buffer("mean", torch.zeros(observation_size))
        self.register_buffer("scale", torch.ones(observation_size))
        self.register_buffer("value_unit", torch.ones(()))  # The return that a critic's output of 1 stands for.

    def standardise(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) / self.scale

    @torch.no_grad()
    def change_value_unit(self, unit: float) -> None:
        """Every value stays what it was, as in PopArt (van Hasselt et al., 2016)."""
        for network in (self.critic, self.target):
            for parameter in network[-1].parameters():
                parameter.mul_(self.value_unit / unit)
        self.value_unit.fill_(unit)

    def sample(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """An action for each standardised state, and its log density."""
        centre, raw = self.actor(state).chunk(2, dim=-1)
        log_spread = 3.0 * torch.tanh(raw) - 2.0
        noise = torch.randn_like(centre)
        action = torch.tanh(centre + noise * log_spread.exp())
        density = -0.5 * noise.square() - log_spread - torch.log(1 + 1e-6 - action.square())
        return action, (density - 0.5 * math.log(2 * math.pi)).sum(dim=-1)

    @torch.no_grad()
    def teach(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        state = self.standardise(observations)
        action = torch.tanh(self.actor(state).chunk(2, dim=-1)[0])
        return action, self.value_unit * self.target(torch.cat([state, action], dim=-1)).squeeze(-1)


class ClassicLearner:
    """One episode a wave, on the CPU. Unless it `learns`, it is a uniformly random policy to the end."""

    def __init__(self, interface: Interface, config: ClassicConfig, learns: bool = True) -> None:
        self.explorer = explorer = ClassicExplorer(interface.observation_size, interface.action_size, config)
        self.config, self._learns = config, learns
        self._replay, self._largest_reward = Replay(interface, config.return_steps, config.discount), 0.0
        self._policy = [*explorer.actor.parameters(), explorer.log_temperature]
        self._critic: list[Tensor] = list(explorer.critic.parameters())
        self._target: list[Tensor] = list(explorer.target.parameters())
        self.critic_optimiser = torch.optim.Adam(self._critic, config.rate, fused=True)
        self.actor_optimiser = torch.optim.Adam(self._policy, config.rate, fused=True)
        self.parts: Parts = {"explorer": explorer, "actor": self.actor_optimiser, "critic": self.critic_optimiser}

    def remember(self, episodes: Sequence[Episode]) -> None:
        for episode in episodes:
            assert episode.rewards is not None
            self._replay.add(episode)
            self._largest_reward = max(self._largest_reward, float(np.abs(episode.rewards).max()))

    def next_wave(self) -> tuple[int, Policy]:
        return 1, self._act

    def learn(self, episodes: Sequence[Episode]) -> None:
        config, replay = self.config, self._replay
        learning, before = self._learning, replay.size
        self.remember(episodes)
        if not learning or replay.size // 1000 > before // 1000:
            self._rescale(learning)
        if not learning:
            return
        first, last = (size // config.decisions_per_update for size in (before, replay.size))
        if any(before <= restart < replay.size for restart in config.restarts):
            self.restart()
            first -= first // _RELEARNED
        with quick_products():
            for number in range(first, last):
                self._update(replay.sample(config.batch), number)

    def restart(self) -> None:
        """New networks, which can leave a habit that the old ones settled into (Nikishin et al., 2022)."""
        explorer = self.explorer
        fresh = ClassicExplorer(len(explorer.mean), explorer.action_size, self.config)
        explorer.load_state_dict(dict(fresh.named_parameters()), strict=False)  # The buffers' scales stay.
        self.critic_optimiser.state.clear()
        self.actor_optimiser.state.clear()

    @property
    def _learning(self) -> bool:
        return self._learns and self._replay.size >= self.config.random_decisions

    @torch.no_grad()
    def _act(self, observations: NDArray[np.float64]) -> NDArray[np.floating]:
        explorer = self.explorer
        if not self._learning:
            return torch.empty(1, explorer.action_size).uniform_(-1, 1).numpy()
        return explorer.sample(explorer.standardise(torch.from_numpy(observations[0]).float()))[0][None].numpy()

    def _rescale(self, learning: bool) -> None:
        explorer, normalisation = self.explorer, self._replay.normalisation()
        explorer.mean.copy_(torch.tensor(normalisation.mean))
        explorer.scale.copy_(torch.tensor(normalisation.scale))
        if not learning:
            # Fixed before learning starts: changing it later would change what the critic's outputs mean.
            explorer.value_unit.fill_(max(self._largest_reward, 1.0))
        if self.config.follow_reward_scale and (scale := self._replay.return_scale()):
            # Before any learning there are no values to keep, and the critic's noise should shrink too.
            (explorer.change_value_unit if learning else explorer.value_unit.fill_)(scale)

    def _update(self, batch: Transitions, number: int) -> None:
        state = self.explorer.standardise(batch.observations)
        self._update_critic(state, batch)
        if number % self.config.actor_every == 0:
            self._update_actor(state)

    def _update_critic(self, state: Tensor, batch: Transitions) -> None:
        explorer = self.explorer
        with torch.no_grad():
            later = explorer.standardise(batch.later)
            # No entropy bonus in the target: the planner adds this value to real rewards.
            later_value = explorer.target(torch.cat([later, explorer.sample(later)[0]], dim=-1)).squeeze(-1)
            wanted = batch.returns / explorer.value_unit + batch.bootstrap * later_value
        value = explorer.critic(torch.cat([state, batch.actions], dim=-1)).squeeze(-1)
        self.critic_optimiser.zero_grad()
        functional.mse_loss(value, wanted).backward()
        self.critic_optimiser.step()
        with torch.no_grad():
            torch._foreach_lerp_(self._target, self._critic, 1 - self.config.target_momentum)

    def _update_actor(self, state: Tensor) -> None:
        explorer = self.explorer
        action, log_density = explorer.sample(state)
        value = explorer.critic(torch.cat([state, action], dim=-1)).squeeze(-1)
        temperature = explorer.log_temperature.exp()
        entropy_shortfall = log_density.detach().mean() - action.shape[-1] / 2
        loss = (temperature.detach() * log_density - value).mean() - temperature * entropy_shortfall
        self.actor_optimiser.zero_grad()
        loss.backward(inputs=self._policy)
        self.actor_optimiser.step()
