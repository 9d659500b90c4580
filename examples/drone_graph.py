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
    torch.onnx.export(
        Dynamics().eval(),
        (torch.zeros(2, 7), torch.zeros(2, 2)),
        path,
        input_names=["observations", "actions"],
        dynamic_axes={"observations": {0: "rows"}, "actions": {0: "rows"}},
        dynamo=False,
    )


if __name__ == "__main__":
    export(sys.argv[1])
