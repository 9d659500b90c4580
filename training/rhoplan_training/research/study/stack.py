"""Trains many models as one, because one alone leaves a GPU idle between its tiny kernels.

Every weight gains a leading axis of models, and `torch.vmap` carries the ordinary network and loss over it. The models
share no weight, gradient or clipping, so each ends where `fit` would take it alone, apart from rounding.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rhoplan_training.config import FitConfig, ModelConfig
from rhoplan_training.models.latent.fit import MAX_GRADIENT_NORM, LossWeights, kept_files, loss_terms
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.windows import BaseWindows, Batch, draw
from rhoplan_training.support.checkpoint import resume, save_checkpoint
from rhoplan_training.support.device import quick_products
from rhoplan_training.support.progress import progress

_BETAS, _EPSILON = (0.9, 0.999), 1e-8  # Those of torch's AdamW, which cannot give each model a rate of its own.
_STEPS_AT_ONCE = 100  # Whose windows are gathered together.
_ALIGNMENT = 8  # Columns. A GPU's matrix units need it.


class Member(NamedTuple):
    """The arguments of `fit`. Members of a stack must have the same `build`."""

    windows: BaseWindows
    shape: ModelConfig
    config: FitConfig
    seed: int
    checkpoint: Path

    def new_model(self) -> LatentNetwork:
        torch.manual_seed(self.seed)
        return LatentNetwork(self.windows.feature_size, self.windows.actions.shape[1], self.shape).requires_grad_(False)


def build(shape: ModelConfig, config: FitConfig) -> tuple[int | None, ...]:
    """What models must have in common to be stacked. Their data, seeds, rates and loss weights may all differ."""
    sizes = shape.width, shape.latent, shape.encoder_width, shape.action_embedding
    return *sizes, config.k, config.steps, config.batch, config.checkpoints, config.bfloat16


def fit_together(members: Sequence[Member], checkpoint: Path) -> None:
    """Writes each member's finished checkpoint, as `fit` would. `checkpoint` holds the whole stack until then.

    A member that diverges harms no other, and is written with weights that are not finite.
    """
    stack, config = Stack(members), members[0].config
    done, timer = resume(checkpoint, {"stack": stack}, "step")
    models = [member.new_model() for member in members]
    kept = [kept_files(member.checkpoint, member.config) for member in members]
    device = members[0].windows.actions.device
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    with progress(f"fit ({len(members)} models, K={config.k})", config.steps) as report, quick_products():
        for step in stack.run(done):
            report(step)
            if step in kept[0]:
                notes = {"step": step, "cpu_s": timer.cpu_s / len(members), "stacked_on": hardware}
                for index, (model, files) in enumerate(zip(models, kept, strict=True)):
                    stack.copy_out(index, model)
                    save_checkpoint(files[step], {"model": model}, notes)
            if step < config.steps and timer.due():
                save_checkpoint(checkpoint, {"stack": stack}, {"step": step, "cpu_s": timer.cpu_s})
    checkpoint.unlink(missing_ok=True)


class _Slab(nn.Module):
    """Some of each model's weights, end to end in one row, so that one kernel updates them all."""

    values: Tensor  # (models, numbers), like the others.
    rounded: Tensor | None  # The values in bfloat16, if the loss reads them so.
    mean: Tensor  # Adam's moments.
    square: Tensor

    def __init__(self, shapes: Mapping[str, torch.Size], models: int, bfloat16: bool = False) -> None:
        super().__init__()
        self._shapes, self._sizes = dict(shapes), [shape.numel() for shape in shapes.values()]
        for name in ("values", "mean", "square"):
            self.register_buffer(name, torch.zeros(models, sum(self._sizes)))
        self.register_buffer("rounded", self.values.bfloat16() if bfloat16 else None)

    def named(self, row: Tensor) -> dict[str, Tensor]:
        """Views of one model's row."""
        parts = zip(self._shapes.items(), row.split(self._sizes), strict=True)
        return {name: part.view(shape) for (name, shape), part in parts}


class _Loss(nn.Module):
    def __init__(self, model: LatentNetwork, bfloat16: bool) -> None:
        super().__init__()
        self.model, self._probes, self._bfloat16 = model, nn.ModuleDict(), bfloat16

    def forward(self, batch: Batch, weights: LossWeights) -> Tensor:
        return torch.stack(list(loss_terms(self.model, self._probes, batch, weights, self._bfloat16).values())).sum()


class Stack(nn.Module):
    """Narrower observations and actions are padded with zeros, so the weights that read the padding learn nothing."""

    def __init__(self, members: Sequence[Member]) -> None:
        super().__init__()
        self._members, self._config = members, members[0].config
        self._device = device = members[0].windows.actions.device
        self._features = _aligned(max(each.windows.feature_size for each in members))
        self._actions = _aligned(max(each.windows.actions.shape[1] for each in members))
        shape = members[0].shape.sized(members[0].windows.feature_size)
        # Kept out of this module's own parts: its weights are only placeholders.
        self._loss = (_Loss(LatentNetwork(self._features, self._actions, shape), self._config.bfloat16).to(device),)

        shapes = {name: each.shape for name, each in self._loss[0].model.named_parameters()}
        encoder = {name: each for name, each in shapes.items() if name.startswith("encoder.")}
        blocks = {name: each for name, each in shapes.items() if ".blocks." in name and len(each) == 2}
        rest = {name: each for name, each in shapes.items() if name.startswith("predictor.") and name not in blocks}
        self.encoder, self.rest = _Slab(encoder, len(members)), _Slab(rest, len(members))
        self.blocks = _Slab(blocks, len(members), self._config.bfloat16)
        self.target = _Slab({f"target_{name}": each for name, each in encoder.items()}, len(members))
        self.to(device)

        kept = []
        for index, member in enumerate(members):
            model = member.new_model()
            kept.append(model.predictor.kept)
            for own, stacked in self._pairs(index, model):
                stacked.copy_(own)
        if self.blocks.rounded is not None:
            self.blocks.rounded.copy_(self.blocks.values)
        self._kept = torch.stack(kept).to(device)
        weights = zip(*(LossWeights.of(each.config, device) for each in members), strict=True)
        self._weights = LossWeights(*map(torch.stack, weights))
        self._decay = torch.tensor([[each.config.weight_decay] for each in members], device=device)
        self._momentum = torch.tensor([[each.config.target_momentum] for each in members], device=device)

    def copy_out(self, index: int, model: LatentNetwork) -> None:
        for own, stacked in self._pairs(index, model):
            own.copy_(stacked)

    def run(self, done: int) -> Iterator[int]:
        """Takes the remaining steps, and after each gives how many are done."""
        on_gpu = self._device.type == "cuda"
        # Fusing cuts the traffic to a GPU's memory. On a CPU it would need a C++ compiler.
        gradients = torch.compile(self._gradients, fullgraph=True, dynamic=False, disable=not on_gpu)
        update = torch.compile(self._update, fullgraph=True, dynamic=False, disable=not on_gpu)

        def step(*inputs: Tensor) -> None:
            update(gradients(Batch(*inputs[:-1])), inputs[-1])

        advance = _replayed(step) if on_gpu else step
        for first in range(done, self._config.steps, _STEPS_AT_ONCE):
            numbers = range(first, min(first + _STEPS_AT_ONCE, self._config.steps))
            for number, *inputs in zip(numbers, *self._batches(numbers), self._schedule(numbers), strict=True):
                advance(*inputs)
                yield number + 1

    @property
    def _trained(self) -> tuple[_Slab, ...]:
        return self.encoder, self.blocks, self.rest

    def _gradients(self, batch: Batch) -> list[Tensor]:
        def loss(rows: list[Tensor], target: Tensor, kept: Tensor, batch: Batch, weights: LossWeights) -> Tensor:
            named = {"predictor.kept": kept, **self.target.named(target)}
            for slab, row in zip(self._trained, rows, strict=True):
                named.update(slab.named(row))
            named = {f"model.{name}": each for name, each in named.items()}
            return torch.func.functional_call(self._loss[0], named, (batch, weights), tie_weights=False)

        rows = [slab.values if slab.rounded is None else slab.rounded for slab in self._trained]
        return torch.vmap(torch.func.grad(loss))(rows, self.target.values, self._kept, batch, self._weights)

    def _update(self, gradients: Sequence[Tensor], schedule: Tensor) -> None:
        """Clipping, AdamW and the target encoder's move, as in `Fitter.step`."""
        rate, mean_bias, square_bias = schedule.split(1, dim=1)
        norm = torch.stack([each.float().square().sum(dim=1, keepdim=True) for each in gradients]).sum(dim=0).sqrt()
        clip = (MAX_GRADIENT_NORM / norm).clamp(max=1)
        for slab, unclipped in zip(self._trained, gradients, strict=True):
            gradient = unclipped.float() * clip
            slab.mean.lerp_(gradient, 1 - _BETAS[0])
            slab.square.lerp_(gradient.square(), 1 - _BETAS[1])
            direction = slab.mean / mean_bias / ((slab.square / square_bias).sqrt() + _EPSILON)
            slab.values.sub_(rate * (direction + self._decay * slab.values))
            if slab.rounded is not None:
                slab.rounded.copy_(slab.values)
        self.target.values.lerp_(self.encoder.values, 1 - self._momentum)

    def _schedule(self, numbers: range) -> Tensor:
        """(steps, models, 3): the rate, and Adam's two corrections."""
        rows = [
            [
                (member.config.rate_at(number), 1 - _BETAS[0] ** (number + 1), 1 - _BETAS[1] ** (number + 1))
                for member in self._members
            ]
            for number in numbers
        ]
        return torch.tensor(rows, device=self._device)

    def _batches(self, numbers: range) -> Batch:
        """Each part has two more leading axes: steps and models."""
        k, size = self._config.k, self._config.batch
        shapes = (k + 1, size, self._features), (k, size, self._actions), (k, size), (k, size)
        stacked = Batch(*(torch.zeros(len(numbers), len(self._members), *each, device=self._device) for each in shapes))

        @cache
        def picks(seed: int, starts: int) -> np.ndarray:
            return np.concatenate([draw(seed, number, size, starts) for number in numbers])

        @cache
        def gathered(windows: BaseWindows, seed: int) -> list[Tensor]:
            batch = windows.batch_at(picks(seed, len(windows.starts)), k)
            return [part.unflatten(1, (len(numbers), size)).transpose(0, 1) for part in batch]

        for index, member in enumerate(self._members):
            for whole, part in zip(stacked, gathered(member.windows, member.seed), strict=True):
                whole[:, index, ..., : part.shape[-1]] = part
        return stacked

    def _pairs(self, index: int, model: LatentNetwork) -> Iterator[tuple[Tensor, Tensor]]:
        """Each of a model's weights, and its place in the stack without the padding."""
        for slab in (*self._trained, self.target):
            for name, stacked in slab.named(slab.values[index]).items():
                own = model.get_parameter(name)
                yield own, stacked[..., : own.shape[-1]]


def _replayed(step: Callable[..., None]) -> Callable[..., None]:
    """The same step, recorded once as a CUDA graph: launching its thousand kernels singly takes longer than they do."""
    graph, held = torch.cuda.CUDAGraph(), list[Tensor]()

    def replay(*inputs: Tensor) -> None:
        if held:
            for place, each in zip(held, inputs, strict=True):
                place.copy_(each)
            graph.replay()
            return
        held.extend(each.clone() for each in inputs)
        step(*held)  # The first step compiles, and is taken for real. Recording takes none.
        with torch.cuda.graph(graph):
            step(*held)

    return replay


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
