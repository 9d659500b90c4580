"""A body's step in torch and in ONNX: from a change in its own axes to what that adds to its frame. See `Body`."""

import torch
from torch import Tensor, nn

from rhoplan.bundle.body import PUSHED, READ, WRITTEN, Body
from rhoplan_training.support.graphs import GraphBuilder


class Geometry(nn.Module):
    """The matrix's three rows and the velocity are four vectors, which all turn the other way from the body."""

    read: Tensor  # (frame, 12): to those vectors,
    offset: Tensor
    push: Tensor  # (frame, 12): from a change to what it adds to them, before the turn,
    move: Tensor  # (frame, 3): to its move,
    turn: Tensor  # (frame, 3): and to its turn.
    cross: Tensor  # (3, 9): from a vector to the matrix by which a row is crossed with it.
    write_move: Tensor  # (3, frame)
    write: Tensor  # (12, frame)

    def __init__(self, body: Body, frame: int) -> None:
        super().__init__()
        table = torch.eye(frame)[:, body.places] * torch.from_numpy(body.factors).float()
        pushed, written, eye = table[:, PUSHED], table[:, WRITTEN].T, torch.eye(3)
        buffers = {
            "read": table[:, READ],
            "offset": torch.from_numpy(body.offsets[READ]).float(),
            "push": torch.cat([torch.zeros(frame, 9), pushed[:, 3:6]], dim=1),
            "move": pushed[:, :3],
            "turn": pushed[:, 6:],
            "cross": torch.linalg.cross(eye[None], eye[:, None]).flatten(1),
            "write_move": written[:3],
            "write": torch.cat([written[6:], written[3:6]]),
        }
        for name, values in buffers.items():
            self.register_buffer(name, values.contiguous(), persistent=False)

    def forward(self, z: Tensor, change: Tensor) -> Tensor:
        """`change` is (rows, frame), or has one such for each exit."""
        vectors, pushed, turn = z[:, : len(self.read)] @ self.read + self.offset, change @ self.push, change @ self.turn
        crossing = (turn @ self.cross).unflatten(-1, (3, 3))
        once = _product((vectors + pushed).unflatten(-1, (4, 3)), crossing)
        turned = (once + _product(once, crossing) / 2).flatten(-2) * (4 / (4 + turn.square().sum(dim=-1, keepdim=True)))
        moved = (vectors[:, :9].unflatten(-1, (3, 3)) * (change @ self.move)[..., None, :]).sum(dim=-1)
        return moved @ self.write_move + (pushed + turned) @ self.write

    def add_to(self, graph: GraphBuilder, z: str, change: str, after: str, size: int) -> str:
        """`forward`, added to `after`. It and `z` have `size` numbers."""

        def times(value: str, weights: Tensor, *added: str) -> str:
            return graph.op("Gemm", value, graph.weight(weights), *added)

        def shaped(value: str, *shape: int) -> str:
            return graph.op("Reshape", value, graph.op("Constant", value_ints=[-1, *shape]))

        def widened(weights: Tensor) -> Tensor:
            return nn.functional.pad(weights, (0, size - len(self.read)))

        vectors = times(z, widened(self.read.T).T, graph.weight(self.offset))
        pushed, turn = times(change, self.push), times(change, self.turn)
        crossing = shaped(times(turn, self.cross), 3, 3)
        once = graph.op("MatMul", shaped(graph.op("Add", vectors, pushed), 4, 3), crossing)
        twice = graph.op("Mul", graph.op("MatMul", once, crossing), graph.op("Constant", value_float=0.5))
        divisor = times(graph.op("Mul", turn, turn), torch.full((3, 1), 0.25), graph.weight(torch.ones(1)))
        turned = graph.op("Div", shaped(graph.op("Add", once, twice), 12), divisor)
        moved = graph.op("MatMul", shaped(vectors, 4, 3), shaped(times(change, self.move), 3, 1))
        after = times(shaped(moved, 4), widened(nn.functional.pad(self.write_move, (0, 0, 0, 1))), after)
        return times(graph.op("Add", pushed, turned), widened(self.write), after)


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Of many tiny matrices, which `matmul` takes one at a time."""
    return (left[..., None] * right[..., None, :, :]).sum(dim=-2)
