"""The one kind of small network that every head and the encoder are made of."""

from torch import nn


def mlp(inputs: int, hidden: int, outputs: int, layers: int = 2) -> nn.Sequential:
    """`layers` hidden layers. The first is normalised: that bounds the output far from the data."""
    parts: list[nn.Module] = [nn.Linear(inputs, hidden), nn.LayerNorm(hidden), nn.ReLU()]
    for _ in range(layers - 1):
        parts += [nn.Linear(hidden, hidden), nn.ReLU()]
    return nn.Sequential(*parts, nn.Linear(hidden, outputs))
