"""Writes the drone's true dynamics as an ONNX graph, for `rhoplan-train import`.

python -m examples.drone_graph drone.onnx
"""

import sys

import torch

from examples.drone import advance


class Dynamics(torch.nn.Module):
    def forward(self, observations: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
        """(rows, 7) and (rows, 2), in the drone's own units, to the next observations."""
        return torch.stack(advance(observations.unbind(1), actions.unbind(1), maths=torch), dim=1)


def export(path: str) -> None:
    examples, rows = (torch.zeros(2, 7), torch.zeros(2, 2)), {0: "rows"}
    torch.onnx.export(Dynamics().eval(), examples, path, dynamic_shapes=(rows, rows), dynamo=True, verbose=False)


if __name__ == "__main__":
    export(sys.argv[1])
