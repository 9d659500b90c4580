"""Gradient descent on a small network, where the number of calls into torch costs as much as the arithmetic."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

_RENORMALISE_EVERY = 16  # Steps. A row's length changes little in so few.


class Mirrored:
    """A network whose float32 weights are one vector, and a copy of it in the type that the arithmetic is done in.

    Run `quick`, and call `refresh` whenever `weights` have changed. Small steps would be lost in bfloat16's eight
    bits, so they add up in `weights`.
    """

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        self.network, self.quick = network, copy.deepcopy(network).to(dtype)
        # Batch normalisation takes float32 whatever its input is, and its running statistics need it. So it is shared.
        shared: list[Tensor] = []
        for name, layer in network.named_modules():
            if isinstance(layer, nn.BatchNorm1d):
                self.quick.set_submodule(name, layer)
                shared += layer.parameters()
        own, copied = (
            [each for each in module.parameters() if not any(each is other for other in shared)]
            for module in (network, self.quick)
        )
        self.weights, self._copied = _as_one_vector([*own, *shared]), _as_one_vector(copied)
        self._source, self._leaves = self.weights[: len(self._copied)], [*copied, *shared]

    def refresh(self) -> None:
        self._copied.copy_(self._source)


class Descent(Mirrored):
    """Adam, with the hidden layers' rows held at unit length.

    A normalised layer ignores its weights' size, so growing weights would only lower the rate unasked, until the
    network stopped learning.
    """

    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__(network, dtype)
        self.optimiser = torch.optim.Adam([self.weights], fused=True)
        self.weights.grad = torch.zeros_like(self.weights)
        parts = self.weights.grad.split([leaf.numel() for leaf in self._leaves])
        self._slopes = [part.view_as(leaf) for part, leaf in zip(parts, self._leaves, strict=True)]
        matrices = [each for name, each in network.named_parameters() if "weight" in name and each.ndim > 1]
        self._hidden = [each.detach() for each in matrices[:-1]]
        self._renormalise()
        self.refresh()

    def step(self, outputs: Tensor, slope: Tensor | None, rate: float, number: int) -> None:
        """`outputs` came from `quick`. `slope` is the loss's gradient at them, or None if they are the loss."""
        torch._foreach_copy_(self._slopes, torch.autograd.grad(outputs, self._leaves, slope))
        self.optimiser.param_groups[0]["lr"] = rate
        self.optimiser.step()
        if number % _RENORMALISE_EVERY == 0:
            self._renormalise()
        self.refresh()

    def _renormalise(self) -> None:
        for rows in self._hidden:
            rows /= rows.norm(dim=-1, keepdim=True)


def _as_one_vector(parameters: Sequence[Tensor]) -> Tensor:
    """From here on the parameters are views of the vector."""
    vector = parameters_to_vector(parameters).detach()
    vector_to_parameters(vector, parameters)
    return vector
