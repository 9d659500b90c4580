"""The stack of residual blocks, with its gradient written out.

The matrices are so small that autograd's own bookkeeping takes longer than their products. Written out, the gradients
of all twelve blocks' weights are two batched products.
"""

from typing import Any

import torch
from torch import Tensor


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, first: Tensor, expand: Tensor, bias: Tensor, shrink: Tensor) -> Tensor:
        hidden = first.new_empty(len(expand) + 1, *first.shape)
        expanded = first.new_empty(len(expand), len(first), expand.shape[2])
        hidden[0] = first
        states = hidden.unbind()
        for index, (up, offset, down, wide) in enumerate(zip(expand, bias, shrink, expanded, strict=True)):
            torch.addmm(offset, states[index], up, out=wide).relu_()
            torch.addmm(states[index], wide, down, out=states[index + 1])
        context.save_for_backward(hidden, expanded, expand, shrink)
        return hidden

    @staticmethod
    def backward(context: Any, *given: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        hidden, expanded, expand, shrink = context.saved_tensors
        by_hidden, by_expanded = given[0].clone(memory_format=torch.contiguous_format), expanded.sign()
        states = by_hidden.unbind()
        for index, up, down, wide in reversed(
            [*zip(range(len(expand)), expand.mT, shrink.mT, by_expanded, strict=True)]
        ):
            wide.mul_(states[index + 1] @ down)
            states[index].add_(states[index + 1]).addmm_(wide, up)
        return states[0], hidden[:-1].mT @ by_expanded, by_expanded.sum(dim=1), expanded.mT @ by_hidden[1:]


def run_blocks(first: Tensor, expand: Tensor, bias: Tensor, shrink: Tensor) -> Tensor:
    """The hidden state before any block and after each, (blocks + 1, rows, width).

    Block i adds relu(hidden @ expand[i] + bias[i]) @ shrink[i]. With no normalisation and no second bias, it runs as
    two nodes of a graph.
    """
    return _Blocks.apply(first, expand, bias, shrink)  # type: ignore[no-untyped-call]
