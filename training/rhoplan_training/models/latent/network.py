"""The encoder, its slow copy, and the predictor with an exit after every second block."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from rhoplan_training.config import ModelConfig
from rhoplan_training.models.network import DEPTHS, Network
from rhoplan_training.support.layers import mlp

MakeEncoder = Callable[[int, int], nn.Sequential]  # From its width and the latent's size.

_SHAPE = {"width", "latent", "encoder_width", "action_embedding", "exits"}


class Predictor(nn.Module):
    kept: Tensor  # How much of z is added to an exit's output: 1 or 0. A tensor, so that stacked models may differ.

    def __init__(self, latent: int, width: int, action_size: int, action_embedding: int, whole: bool = False) -> None:
        """With `whole`, an exit predicts the next latent itself, and otherwise the change in it."""
        super().__init__()
        self.register_buffer("kept", torch.tensor(float(not whole)), persistent=False)
        self.embed_action = nn.Linear(action_size, action_embedding)
        self.enter = nn.Linear(latent + action_embedding, width)
        # ReLU, because onnxruntime folds it into the matrix product before it.
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), _zeroed(2 * width, width))
            for _ in range(DEPTHS[-1])
        )
        # A change starts at none, so that an untrained model is the persistence baseline.
        read = nn.Linear if whole else _zeroed
        self.exits = nn.ModuleList(nn.Sequential(nn.LayerNorm(width), read(width, latent)) for _ in DEPTHS)

    def forward(self, z: Tensor, action: Tensor, *, shallow: bool = True, bfloat16: bool = False) -> Tensor:
        """The next latent from every exit, (exits, rows, latent), or from the deepest alone, (1, rows, latent)."""
        hidden = self.enter(torch.cat([z, self.embed_action(action)], dim=-1))
        outputs = []
        for depth, block in enumerate(self.blocks, start=1):
            # The sum stays in float32: rounding it would put a floor under the errors that ρ compares.
            with torch.autocast(z.device.type, torch.bfloat16, enabled=bfloat16):
                hidden = hidden + block(hidden)
            if depth == DEPTHS[-1] or (shallow and depth in DEPTHS):
                outputs.append(self.exits[DEPTHS.index(depth)](hidden))
        return self.kept * z + torch.stack(outputs)


class LatentNetwork(Network):
    keeps_frame = False
    encoder: nn.Sequential
    predictor: Predictor

    def __init__(
        self, features: int, action_size: int, config: ModelConfig, encoder: MakeEncoder | None = None
    ) -> None:
        """The encoder is an MLP, unless another is given."""
        super().__init__()
        config = config.sized(features)
        assert config.latent and config.width
        self.features, self.action_size, self.latent = features, action_size, config.latent
        self.width, self.shape = config.width, config.model_dump(include=_SHAPE)
        sizes = config.encoder_width, config.latent
        self.encoder = encoder(*sizes) if encoder else mlp(features, *sizes, layers=1)
        self.target_encoder = copy.deepcopy(self.encoder).requires_grad_(False)
        self.predictor = Predictor(
            config.latent, config.width, action_size, config.action_embedding, config.exits == "whole"
        )

    @property
    def encoders(self) -> dict[str, nn.Sequential]:
        """By the names of their graphs."""
        return {"encoder": self.encoder, "target_encoder": self.target_encoder}

    @torch.no_grad()
    def follow(self, momentum: float) -> None:
        """Move the target encoder towards the encoder."""
        for slow, fast in zip(self.target_encoder.parameters(), self.encoder.parameters(), strict=True):
            slow.lerp_(fast, 1 - momentum)


def _zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
