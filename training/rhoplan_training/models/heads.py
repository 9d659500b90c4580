"""Small networks on a frozen model's z. Each is saved when done, so a killed run loses one at most."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from rhoplan_training.config import HeadsConfig
from rhoplan_training.explorer.network import Explorer
from rhoplan_training.models.network import DEPTHS, Network
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.checkpoint import SaveTimer, load_checkpoint, save_checkpoint
from rhoplan_training.support.layers import mlp
from rhoplan_training.support.progress import progress

Heads = dict[str, nn.Sequential]

_ROUTER_WIDTH = 32  # It runs at every step of a routed plan, so it must cost a small part of one block.
_ROUTER_ROWS = 40_000
_ROUTER_ACTION_NOISE = 0.3  # About what the planner adds to a good action.


def new_head(name: str, model: Network, frame_size: int, config: HeadsConfig) -> nn.Sequential:
    latent, actions, narrow = model.latent, model.action_size, max(1, config.width // 2)
    match name:
        case "probe":
            return nn.Sequential(nn.Linear(latent, frame_size))
        case "decoder":
            return mlp(latent, narrow, frame_size, layers=1)
        case "reward" if config.reward == "ridge":
            return nn.Sequential(nn.Linear(2 * latent + actions, 1))
        case "reward":
            return mlp(2 * latent + actions, narrow, 1)
        case "termination":
            return mlp(latent, narrow, 1, layers=1).append(nn.Sigmoid())
        case "value":
            return mlp(latent, config.width, 1)
        case "prior":
            return mlp(latent, config.prior_width or config.width, actions, config.prior_layers).append(nn.Tanh())
    assert name == "router"
    router = [nn.Linear(latent + actions, _ROUTER_WIDTH), nn.ReLU(), nn.Linear(_ROUTER_WIDTH, len(DEPTHS) - 1)]
    return nn.Sequential(*router, nn.Sigmoid())


def train_heads(
    model: Network, windows: Windows, explorer: Explorer | None, config: HeadsConfig, seed: int, folder: Path
) -> Heads:
    """Every head that the data allow, by name."""
    fitter = _HeadFitter(model, windows, explorer, config)
    names = [
        *([] if model.keeps_frame else ["probe", "decoder"]),
        *(["reward"] if windows.has_rewards else []),
        *(["termination"] if windows.terminal.any() else []),
        *(["value", "prior"] if explorer else []),
        "router",
    ]
    torch.manual_seed(seed)
    jobs = {name: (new_head(name, model, windows.frame_size, config), getattr(fitter, name)) for name in names}

    with progress("heads", len(jobs)) as report:
        for done, (name, (head, train)) in enumerate(jobs.items(), start=1):
            checkpoint = folder / f"{name}.safetensors"
            head.to(windows.features.device)
            if checkpoint.exists():
                load_checkpoint(checkpoint, {"head": head})
            else:
                timer = SaveTimer()
                torch.manual_seed(seed + done)
                train(head)
                save_checkpoint(checkpoint, {"head": head}, {"cpu_s": timer.cpu_s})
            fitter.heads[name] = head.requires_grad_(False)
            report(done, name)
    return fitter.heads


def new_router(model: Network, windows: Windows, heads: Heads, config: HeadsConfig) -> nn.Sequential:
    """For a model whose other `heads` are trained already. The features of `windows` are z."""
    head = new_head("router", model, windows.frame_size, config).to(windows.features.device)
    fitter = _HeadFitter(model, windows, None, config, windows.features)
    fitter.heads.update(heads)
    fitter.router(head)
    return head.requires_grad_(False)


def ridge_probe(model: Network, windows: Windows) -> nn.Sequential:
    head = nn.Sequential(nn.Linear(model.latent, windows.frame_size)).to(windows.features.device)
    _HeadFitter(model, windows, None, HeadsConfig()).probe(head)
    return head.requires_grad_(False)


def ridge_reward(model: Network, windows: Windows) -> nn.Sequential:
    head = nn.Sequential(nn.Linear(2 * model.latent + model.action_size, 1)).to(windows.features.device)
    _HeadFitter(model, windows, None, HeadsConfig(reward="ridge")).reward(head)
    return head.requires_grad_(False)


def reward_r2(model: Network, head: nn.Sequential, windows: Windows) -> float:
    """On encoded states. It is not finite where the reward never changes."""
    z, now = model.encoder(windows.features), windows.starts
    predicted, earned = head(torch.cat([z[now], windows.actions[now], z[now + 1]], dim=1))[:, 0], windows.rewards[now]
    return float(1 - (predicted - earned).square().mean() / earned.var(correction=0))


class _HeadFitter:
    """The planner shows a head predicted latents, so heads learn from those as well as from encoded ones."""

    def __init__(
        self, model: Network, windows: Windows, explorer: Explorer | None, config: HeadsConfig, z: Tensor | None = None
    ) -> None:
        self.heads: Heads = {}
        self._model, self._windows, self._explorer, self._config = model, windows, explorer, config
        self._now, self._next = windows.starts, windows.starts + 1
        self._encoded = model.encoder(windows.features) if z is None else z
        self._predicted: Tensor | None = None

    def probe(self, head: nn.Sequential) -> None:
        _ridge(head, self._encoded, self._windows.features[:, : self._windows.frame_size])

    def decoder(self, head: nn.Sequential) -> None:
        self._regress(head, *self._both(self._windows.features[:, : self._windows.frame_size]))

    def reward(self, head: nn.Sequential) -> None:
        before = torch.cat([self._encoded, self._windows.actions], dim=1)[self._now]
        inputs = torch.cat([torch.cat([before, after], dim=1) for after in (self._encoded[self._next], self._ahead())])
        rewards = self._windows.rewards[self._now, None].repeat(2, 1)
        (_ridge if self._config.reward == "ridge" else self._regress)(head, inputs, rewards)

    def termination(self, head: nn.Sequential) -> None:
        self._descend(
            head[:-1], *self._both(self._windows.terminal[:, None]), functional.binary_cross_entropy_with_logits
        )

    def value(self, head: nn.Sequential) -> None:
        self._regress(head, *self._distilled(head, self._taught[1][:, None]))

    def prior(self, head: nn.Sequential) -> None:
        self._descend(head, *self._distilled(head, self._taught[0]), functional.mse_loss)

    def router(self, head: nn.Sequential) -> None:
        """Learns the log of each shallow exit's error, then spreads its outputs evenly over 0 to 1."""
        rows = self._now[torch.randint(len(self._now), (min(_ROUTER_ROWS, 4 * len(self._now)),))]
        z, actions = self._encoded[rows], self._windows.actions[rows]
        actions = (actions + _ROUTER_ACTION_NOISE * torch.randn_like(actions)).clamp(-1, 1)
        errors = torch.cat([self._exit_errors(*part) for part in zip(z.split(2048), actions.split(2048), strict=True)])
        inputs, logit = torch.cat([z, actions], dim=1), nn.Sequential(*list(head)[:-1])
        self._regress(logit, inputs, (errors + 0.01 * errors.mean() + 1e-12).log())
        with torch.no_grad():
            # The logistic function of 1.7 standard deviations is close to the normal distribution's.
            predicted = logit(inputs)
            gain = 1.7 / predicted.std().clamp(min=1e-6)
            _rescale_output(logit, gain, -gain * predicted.mean())

    def _exit_errors(self, z: Tensor, actions: Tensor) -> Tensor:
        """How far each shallow exit lands from the deepest, (rows, exits - 1).

        With a value, the distance is in the planner's score: an error that changes no ranking needs no depth.
        """
        exits = self._model.predictor(z, actions)
        if "value" in self.heads:
            before = torch.cat([z, actions], dim=1).expand(len(exits), -1, -1)
            exits = self.heads["reward"](torch.cat([before, exits], dim=-1)) + self.heads["value"](exits)
        return (exits[:-1] - exits[-1]).square().mean(dim=-1).T

    def _ahead(self) -> Tensor:
        """The deepest exit's prediction for each transition."""
        if self._predicted is None:
            z, actions = self._encoded, self._windows.actions
            parts = [self._model.predictor(z[rows], actions[rows], shallow=False)[0] for rows in self._now.split(512)]
            self._predicted = torch.cat(parts)
        return self._predicted

    def _both(self, by_row: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([self._encoded, self._ahead()]), torch.cat([by_row, by_row[self._next]])

    def _distilled(self, head: nn.Sequential, taught: Tensor) -> tuple[Tensor, Tensor]:
        """As `_both`, and it blinds `head` to the past that a state model keeps, which the explorer never saw.

        A prior that saw earlier actions would learn to repeat them, and fail in a request without `history`.
        """
        inputs, wanted = self._both(taught)
        if self._model.keeps_frame:
            past = slice(self._windows.frame_size, None)
            inputs[:, past] = head.get_parameter("0.weight").data[:, past] = 0
        return inputs, wanted

    @cached_property
    def _taught(self) -> tuple[Tensor, Tensor]:
        assert self._explorer is not None
        return self._explorer.to(self._encoded.device).teach(self._windows.observations)

    def _regress(self, head: nn.Sequential, inputs: Tensor, wanted: Tensor) -> None:
        """Trains on a standardised target, and leaves the head answering in the target's own units."""
        mean, spread = wanted.mean(), wanted.std().clamp(min=1e-6)
        self._descend(head, inputs, (wanted - mean) / spread, functional.mse_loss)
        _rescale_output(head, spread, mean)

    def _descend(
        self, head: nn.Module, inputs: Tensor, wanted: Tensor, loss: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        config = self._config
        optimiser = torch.optim.Adam(head.parameters(), config.rate, fused=True)
        for step in range(config.steps):
            optimiser.param_groups[0]["lr"] = config.rate * (1 - step / config.steps)
            rows = torch.randint(len(inputs), (config.batch,), device=inputs.device)
            optimiser.zero_grad()
            loss(head(inputs[rows]), wanted[rows]).backward()
            optimiser.step()


@torch.no_grad()
def _ridge(head: nn.Sequential, inputs: Tensor, wanted: Tensor) -> None:
    mean_in, mean_out = inputs.double().mean(dim=0), wanted.double().mean(dim=0)
    centred = inputs - mean_in
    gram = centred.T @ centred
    gram.diagonal().add_(1e-4 * gram.diagonal().mean() + 1e-12)
    weight = torch.linalg.solve(gram, centred.T @ (wanted - mean_out)).T
    head.load_state_dict({"0.weight": weight, "0.bias": mean_out - weight @ mean_in})


@torch.no_grad()
def _rescale_output(head: nn.Sequential, gain: Tensor, offset: Tensor) -> None:
    last = head[-1]
    assert isinstance(last, nn.Linear)
    last.weight.mul_(gain)
    last.bias.mul_(gain).add_(offset)
