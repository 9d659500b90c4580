"""Recorded logs as a data set: `sources` reads each format, `corpus` merges them, `split` holds some back."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rhoplan_training.episodes.logs.options import LogOptions

if TYPE_CHECKING:
    from rhoplan_training.episodes.dataset import Dataset


def read_logs(sources: Sequence[Path], options: LogOptions, action_repeat: int | None = None) -> "Dataset":
    """Files or folders to a data set. A decision lasts `action_repeat` of the slowest samples."""
    # Imported here, so that a command can declare its flags without loading polars and h5py.
    from rhoplan_training.episodes.logs.corpus import read_corpus

    corpus = read_corpus(sources, options, action_repeat)
    corpus.check()
    return corpus.dataset()
