"""What the networks of the latent and the state model have in common."""

from collections.abc import Callable

from torch import Tensor, nn

DEPTHS = (2, 4, 6, 8, 10, 12)  # The blocks after which there is an exit.


class Network(nn.Module):
    """An encoder, and a predictor with exits. z is the model's own state, and actions have their bounds at ±1."""

    latent: int  # Numbers in z.
    action_size: int
    width: int  # Of the blocks.
    shape: dict[str, int | str]  # The settings of `[model]` that its weights depend on.
    keeps_frame: bool  # Whether z begins with the newest observation. If not, a decoder must read it out.
    encoder: Callable[[Tensor], Tensor]  # From features to z.
    predictor: Callable[..., Tensor]  # From z and actions to each exit's next z, (exits, rows, size).
