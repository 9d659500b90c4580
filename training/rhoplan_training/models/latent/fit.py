"""The encoder and predictor, by the loss of arXiv 2607.10203, sections 3 and 13."""

from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rhoplan.errors import RhoplanError
from rhoplan_training.config import FitConfig, ModelConfig
from rhoplan_training.models.latent.network import LatentNetwork, MakeEncoder, Predictor
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.windows import BaseWindows, Batch
from rhoplan_training.support.checkpoint import Parts, resume, save_checkpoint
from rhoplan_training.support.device import quick_products
from rhoplan_training.support.layers import mlp
from rhoplan_training.support.progress import progress

MAX_GRADIENT_NORM = 1.0


class LossWeights(NamedTuple):
    """Tensors, so that models which train in one stack can each have their own."""

    shallow: Tensor  # (K,): of the shallow exits' mean error, at each step of the rollout.
    distillation: Tensor
    variance: Tensor
    covariance: Tensor
    decoder: Tensor
    reward: Tensor

    @classmethod
    def of(cls, config: FitConfig, device: torch.device) -> Self:
        steps = 1 if config.deep_sup_first_step_only else config.k
        exits = len(DEPTHS) - 1 if config.shallow_losses == "sum" else 1
        weights = (
            [exits / steps] * steps + [0] * (config.k - steps),
            config.distillation_weight,
            config.variance_weight,
            config.covariance_weight,
            config.decoder_weight,
            config.reward_weight,
        )
        return cls(*(torch.tensor(each, dtype=torch.float32, device=device) for each in weights))


def loss_terms(
    model: LatentNetwork, probes: nn.ModuleDict, batch: Batch, weights: LossWeights, bfloat16: bool = False
) -> dict[str, Tensor]:
    """The weighted terms, which add up to the loss. `probes` make the latent keep what planning needs."""

    def mse(predicted: Tensor, wanted: Tensor, valid: Tensor) -> Tensor:
        return ((predicted - wanted).square().mean(dim=-1) * valid).mean()

    with torch.no_grad():
        targets = model.target_encoder(batch.features[1:].flatten(0, 1)).unflatten(0, batch.valid.shape)
    latents, shallow = [model.encoder(batch.features[0])], []
    for action in batch.actions:
        exits = model.predictor(latents[-1], action, bfloat16=bfloat16)
        latents.append(exits[-1])  # Overshooting: the rollout, and its gradient, go on at full depth.
        shallow.append(exits[:-1])
    rollout, early = torch.stack(latents), torch.stack(shallow, dim=1)  # early: (exits, steps, rows, latent)
    supervised = batch.valid * weights.shallow[:, None] * len(shallow)

    centred = latents[0] - latents[0].mean(dim=0)
    covariance = centred.T @ centred / (len(centred) - 1)
    variance = covariance.diagonal()
    terms = {
        "latent": mse(rollout[1:], targets, batch.valid),
        "deep_supervision": mse(early, targets, supervised),
        "distillation": weights.distillation * mse(early, rollout[1:].detach(), supervised),
        "variance": weights.variance * torch.relu(1 - (variance + 1e-4).sqrt()).mean(),
        "covariance": weights.covariance * (covariance.square().sum() - variance.square().sum()) / model.latent,
    }
    if "decoder" in probes:
        seen = torch.cat([torch.ones_like(batch.valid[:1]), batch.valid])
        terms["decoder"] = weights.decoder * mse(probes["decoder"](rollout), batch.features, seen)
    if "reward" in probes:
        rewards = probes["reward"](torch.cat([rollout[:-1], batch.actions, rollout[1:]], dim=-1))
        terms["reward"] = weights.reward * mse(rewards, batch.rewards[..., None], batch.valid)
    return terms


def kept_files(checkpoint: Path, config: FitConfig) -> dict[int, Path]:
    """Where the weights are kept, by the steps done. The last is `checkpoint` itself."""
    apart = max(1, config.steps // 50)
    earlier = range(config.steps - apart, 0, -apart)[: config.checkpoints - 1]
    files = {step: checkpoint.with_stem(f"{checkpoint.stem}-step{step}") for step in reversed(earlier)}
    return files | {config.steps: checkpoint}


class Fitter:
    """A new model, and all that trains it."""

    def __init__(
        self, windows: BaseWindows, shape: ModelConfig, config: FitConfig, seed: int, encoder: MakeEncoder | None = None
    ) -> None:
        self._windows, self._config, self._seed = windows, config, seed
        self._weights = LossWeights.of(config, windows.actions.device)
        torch.manual_seed(seed)
        self.model = model = LatentNetwork(windows.feature_size, windows.actions.shape[1], shape, encoder)
        self._probes = nn.ModuleDict()
        if config.decoder_weight:
            self._probes["decoder"] = mlp(model.latent, shape.encoder_width, model.features, layers=1)
        if config.reward_weight and windows.has_rewards:
            self._probes["reward"] = mlp(2 * model.latent + model.action_size, shape.encoder_width, 1, layers=1)
        networks = nn.ModuleList([model, self._probes]).to(windows.actions.device)
        self._parameters = [parameter for parameter in networks.parameters() if parameter.requires_grad]
        self._optimiser = torch.optim.AdamW(self._parameters, weight_decay=config.weight_decay, fused=True)
        self.parts: Parts = {"model": model, "probes": self._probes, "optimiser": self._optimiser}

    @quick_products()
    def step(self, number: int) -> float:
        """Gives the latent error."""
        config = self._config
        batch = self._windows.batch(self._seed, number, config.batch, config.k)
        # This casts nothing. It makes the blocks' own autocast keep its bfloat16 weights for the whole rollout.
        with torch.autocast(batch.actions.device.type, enabled=False):
            terms = loss_terms(self.model, self._probes, batch, self._weights, config.bfloat16)
        self._optimiser.param_groups[0]["lr"] = config.rate_at(number)
        self._optimiser.zero_grad()
        torch.stack(list(terms.values())).sum().backward()
        norm = nn.utils.get_total_norm([each.grad for each in self._parameters if each.grad is not None], foreach=True)
        if not norm.isfinite():
            raise RhoplanError(f"training diverged at step {number}: lower fit.rate in a recipe")
        if norm > MAX_GRADIENT_NORM:
            nn.utils.clip_grads_with_norm_(self._parameters, MAX_GRADIENT_NORM, norm, foreach=True)
        self._optimiser.step()
        self.model.follow(config.target_momentum)
        return terms["latent"].item()


def fit(
    windows: BaseWindows,
    shape: ModelConfig,
    config: FitConfig,
    seed: int,
    checkpoint: Path,
    encoder: MakeEncoder | None = None,
    start: Predictor | None = None,
) -> LatentNetwork:
    """The model in `checkpoint`, trained or finished first if need be. Its predictor begins as `start`, if given."""
    fitter = Fitter(windows, shape, config, seed, encoder)
    if start is not None:
        fitter.model.predictor.load_state_dict(start.state_dict())
    done, timer = resume(checkpoint, fitter.parts, "step")
    kept = kept_files(checkpoint, config)
    with progress(f"fit (K={config.k}, seed {seed})", config.steps) as report:
        for step in range(done, config.steps):
            report(step + 1, f"latent error {fitter.step(step):.4f}")
            if step + 1 in kept and step + 1 < config.steps:
                save_checkpoint(kept[step + 1], {"model": fitter.model}, {"step": step + 1})
            if timer.due() or step + 1 == config.steps:
                save_checkpoint(checkpoint, fitter.parts, {"step": step + 1, "cpu_s": timer.cpu_s})
    return fitter.model.requires_grad_(False)
