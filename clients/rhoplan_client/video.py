"""An episode's frames as an animated image."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rhoplan_client.errors import RhoplanError

_SUFFIXES = (".gif", ".webp", ".png")


def check_video(path: Path) -> None:
    """Before the episode, so that a wrong name costs no run."""
    if path.suffix.lower() not in _SUFFIXES:
        raise RhoplanError(f"cannot write a video to {path.name}: the name must end in {', '.join(_SUFFIXES)}")
    if not path.parent.is_dir():
        raise RhoplanError(f"cannot write a video to {path}: {path.parent} is not a folder")


def write_video(path: Path, frames: Sequence[NDArray[np.uint8]], period_s: float) -> None:
    from PIL import Image

    first, *rest = (Image.fromarray(frame) for frame in frames)
    first.save(path, save_all=True, append_images=rest, duration=1000 * period_s, loop=0)
