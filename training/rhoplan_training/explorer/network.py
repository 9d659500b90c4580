"""The explorer's networks: an actor, and a critic that gives a histogram of the value.

A classifier's gradients are bounded whatever the size of the values, which grow a thousandfold in a run where rewards
start out rare.
"""

import math
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhoplan.bundle.interface import Interface
from rhoplan_training.explorer.config import ExplorerConfig
from rhoplan_training.explorer.leaps import best_of_leaps
from rhoplan_training.support.checkpoint import load_checkpoint

BINS = 64
_BLUR = 0.75 / BINS  # The spread of a target's histogram. Any narrower, and its mean would snap to the bins.
_TAUGHT_AT_ONCE = 1024  # Rows. It bounds memory, as a data set may have millions.


class LayerCritic(nn.Module):
    """Each row is normalised alone. It maps states with their actions, (N, inputs), to (N, outputs)."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.layers = _network(inputs, width, 3, outputs)

    def forward(self, pairs: Tensor, companions: Tensor | None = None) -> Tensor:
        return self.layers(pairs)


class DoubleCritic(nn.Module):
    """Two of those, which map (N, inputs) to (2, N, outputs).

    They share each call into torch and their normalisations' gains, which takes a fifth less time than two networks.
    """

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        both = [[each for each in _network(inputs, width, 3, outputs) if isinstance(each, nn.Linear)] for _ in "ab"]
        first, *_, last = layers = list(zip(*both, strict=True))
        self.weights = nn.ParameterList(torch.stack([each.weight.detach() for each in pair]) for pair in layers)
        self.first_bias, self.last_bias = (
            nn.Parameter(torch.stack([each.bias.detach()[None] for each in pair])) for pair in (first, last)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in layers[1:])

    def forward(self, pairs: Tensor, companions: Tensor | None = None) -> Tensor:
        first, *later = self.weights
        hidden = torch.baddbmm(self.first_bias, pairs.expand(2, -1, -1), first.mT)
        for norm, weights in zip(self.norms, later, strict=True):
            hidden = torch.bmm(norm(hidden).relu_(), weights.mT)
        return hidden + self.last_bias


class BatchCritic(nn.Module):
    """The same with batch normalisation, as in XQC (Palenicek et al., 2025, arXiv 2509.25174)."""

    def __init__(self, inputs: int, width: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(size, width, bias=False) for size in (inputs, width, width))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in self.layers)
        self.last = _quiet(width, outputs)

    def forward(self, pairs: Tensor, companions: Tensor | None = None) -> Tensor:
        """`pairs` are normalised by the running statistics, or in learning, by those they share with `companions`.

        The replay's pairs and the policy's later ones go together: each alone has other statistics, which would
        shift its values.
        """
        hidden, learning = (pairs, False) if companions is None else (torch.cat([pairs, companions]), True)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            assert isinstance(norm, nn.BatchNorm1d)
            scales = norm.running_mean, norm.running_var, norm.weight, norm.bias
            hidden = functional.batch_norm(layer(hidden), *scales, training=learning, momentum=0.02).relu_()
        return self.last(hidden[: len(pairs)])


class Explorer(nn.Module):
    """The networks take standardised observations, and actions in [-1, 1].

    The critic's first `BINS` outputs are the logits of the value's *level*: its place from `value_low`, which is 0,
    to `value_low + value_span`, which is 1. The rest forecast the observation's change.
    """

    mean: Tensor
    scale: Tensor
    change_scale: Tensor
    value_low: Tensor
    value_span: Tensor
    log_temperature: Tensor
    edges: Tensor
    centres: Tensor

    def __init__(self, observation_size: int, action_size: int, config: ExplorerConfig) -> None:
        super().__init__()
        self._leaps = config.leaps
        self.actor = _network(observation_size, config.actor_width, 2, 2 * action_size)
        single = BatchCritic if config.normalisation == "batch" else LayerCritic
        critic = DoubleCritic if config.critics == 2 else single
        self.critic = critic(observation_size + action_size, config.critic_width, BINS + observation_size)
        self.register_buffer("mean", torch.zeros(observation_size))
        self.register_buffer("scale", torch.ones(observation_size))
        self.register_buffer("change_scale", torch.ones(observation_size))
        self.register_buffer("value_low", torch.zeros(()))
        self.register_buffer("value_span", torch.ones(()))
        self.register_buffer("log_temperature", torch.tensor(math.log(0.002)))  # The price of entropy, in levels.
        self.register_buffer("edges", torch.linspace(0, 1, BINS + 1), persistent=False)
        self.register_buffer("centres", (self.edges[1:] + self.edges[:-1]) / 2, persistent=False)

    def standardise(self, observations: Tensor) -> Tensor:
        return (observations - self.mean) / self.scale

    def level(self, outputs: Tensor) -> Tensor:
        """The mean of each row's histogram in the critic's outputs. Of two critics' means, the lower."""
        levels = (outputs[..., :BINS].float().softmax(dim=-1) * self.centres).sum(dim=-1)
        return levels.amin(dim=0) if outputs.ndim == 3 else levels

    def judge(self, pairs: Tensor) -> Tensor:
        """The level of each state with its action."""
        return self.level(self.critic(pairs))

    def histogram(self, levels: Tensor) -> Tensor:
        """(N,) to (N, BINS): a narrow Gaussian around each level, or around the nearest that the bins can show."""
        centres = levels.clamp(2 * _BLUR, 1 - 2 * _BLUR)[:, None]
        mass = torch.erf((self.edges - centres) / (_BLUR * math.sqrt(2))).diff(dim=1)
        return mass / mass.sum(dim=1, keepdim=True)

    @torch.no_grad()
    def teach(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """For observations (N, size) in the robot's units: the best action in [-1, 1], and its value (N,).

        The value is the discounted sum of the task's own rewards, so a planner may add it to them.
        """
        actions, levels = [], []
        for part in observations.split(_TAUGHT_AT_ONCE):
            state = self.standardise(part)
            action, _ = choose(self.actor(state), state.new_zeros(()))
            if self._leaps:
                # As it acted. An actor that leaps were always there to correct may earn under half as much alone.
                level, action = best_of_leaps(self.judge, state, action)
            else:
                level = self.judge(torch.cat([state, action], dim=1))
            actions.append(action)
            levels.append(level)
        return torch.cat(actions), self.value_low + self.value_span * torch.cat(levels)


def load_explorer(checkpoint: Path, interface: Interface, config: ExplorerConfig) -> Explorer:
    explorer = Explorer(interface.observation_size, interface.action_size, config)
    load_checkpoint(checkpoint, {"explorer": explorer})
    return explorer


def choose(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The actor's outputs and standard normal noise, to actions and the log of their spread before the squashing."""
    centre, raw = outputs.float().chunk(2, dim=1)
    log_spread = 3 * raw.tanh() - 2
    return torch.addcmul(centre, noise, log_spread.exp()).tanh(), log_spread


def _network(inputs: int, width: int, layers: int, outputs: int) -> nn.Sequential:
    parts: list[nn.Module] = []
    for layer in range(layers):
        # The first bias keeps the input's size visible through the normalisation. Later ones would only cost time.
        linear = nn.Linear(width, width, bias=False) if layer else nn.Linear(inputs, width)
        parts += [linear, nn.LayerNorm(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*parts, _quiet(width, outputs))


def _quiet(inputs: int, outputs: int) -> nn.Linear:
    """A last layer whose outputs start near zero."""
    layer = nn.Linear(inputs, outputs)
    nn.init.uniform_(layer.weight, -0.1 / math.sqrt(inputs), 0.1 / math.sqrt(inputs))
    nn.init.zeros_(layer.bias)
    return layer
