"""What a bundle remembers of its data, so that no round trains on what an earlier one held out.

Episodes are known by their numbers, and not by a file's name: a recording may be copied, renamed or grown.
"""

import hashlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, load_episodes
from rhoplan.bundle.store import Bundle
from rhoplan.bundle.world_model import HELDOUT_FILE, WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.split import cut, hold_out

LEDGER_FILE = "ledger.npz"
FORMAT_VERSION = 1

_RUN = 8  # Decisions in a fingerprint. With fewer, a coarse sensor would repeat them by chance.
_WINDOW = 10  # Decisions. Holding out a part takes four such windows, with their history.
_FRESH, _TRAINED, _BORDER, _HELD = range(4)

Prints = NDArray[np.uint64]


class Split(NamedTuple):
    train: list[Episode]
    heldout: list[Episode]
    earlier: list[Episode]  # Trained on in an earlier round, and given again beside new ones.


@dataclass(frozen=True)
class Ledger:
    held: Prints
    trained: Prints
    collected: int = 0  # Episodes that rounds have run in an environment. The next one gets a new seed.

    @classmethod
    def of(cls, bundle: Bundle[WorldModelManifest]) -> Self:
        ledger = cls(np.empty(0, np.uint64), np.empty(0, np.uint64))
        if LEDGER_FILE in bundle.files:
            with np.load(io.BytesIO(bundle.files[LEDGER_FILE]), allow_pickle=False) as file:
                if (found := file["format_version"]) != FORMAT_VERSION:
                    raise RhoplanError(f"{LEDGER_FILE} has format_version {found}; this release reads {FORMAT_VERSION}")
                ledger = cls(file["held"], file["trained"], int(file["collected"]))
        return ledger.noting([], heldout_of(bundle))

    def file(self) -> bytes:
        file = io.BytesIO()
        np.savez(file, format_version=FORMAT_VERSION, held=self.held, trained=self.trained, collected=self.collected)
        return file.getvalue()

    def noting(self, train: Sequence[Episode], heldout: Sequence[Episode]) -> Self:
        # Runs that only touch are enough to know a whole episode again, at a byte a decision.
        sparse = [np.append(prints[::_RUN], prints[-1:]) for prints in map(_fingerprints, train)]
        held = np.unique(np.concatenate([self.held, *map(_fingerprints, heldout)]))
        return replace(self, held=held, trained=np.unique(np.concatenate([self.trained, *sparse])))

    def split(self, episodes: Sequence[Episode], frames: int) -> Split:
        """Holds out a part of what is new. If nothing is, the episodes are split as they were before."""
        fresh, trained, held = self._sorted(episodes)
        if (held or trained) and sum(map(len, fresh)) < 4 * (_WINDOW + frames):
            if not (held and trained):
                used = "held out" if held else "trained on"
                raise RhoplanError(f"this bundle has {used} all of these episodes before: record new ones")
            return Split([*trained, *fresh], held, [])
        train, heldout = hold_out(fresh, frames)
        # Again, since the same episode may be there twice.
        train, _, _ = replace(self.noting([], heldout), trained=self.trained[:0])._sorted(train)
        return Split(train, heldout, trained)

    def _sorted(self, episodes: Sequence[Episode]) -> tuple[list[Episode], list[Episode], list[Episode]]:
        """The pieces that are new, trained on, and held out. The last share no observation with the others."""
        pieces: dict[int, list[Episode]] = {kind: [] for kind in (_FRESH, _TRAINED, _BORDER, _HELD)}
        held_prints, trained_prints = set(self.held.tolist()), set(self.trained.tolist())
        for episode in episodes:
            prints, kinds = _fingerprints(episode).tolist(), np.full(len(episode), _FRESH)
            held = [start for start, each in enumerate(prints) if each in held_prints]
            for start in (start for start, each in enumerate(prints) if each in trained_prints):
                kinds[start : start + _RUN] = _TRAINED
            for start in held:
                kinds[max(0, start - 1) : start + _RUN + 1] = _BORDER
            for start in held:
                kinds[start : start + _RUN] = _HELD
            for kind, start, stop in _runs(kinds.tolist()):
                pieces[kind].append(cut(episode, start, stop))
        return pieces[_FRESH], pieces[_TRAINED], pieces[_HELD]


def heldout_of(bundle: Bundle[WorldModelManifest]) -> list[Episode]:
    return load_episodes(io.BytesIO(bundle.files[HELDOUT_FILE]))


def _fingerprints(episode: Episode) -> Prints:
    """One for each run of decisions, or for the whole of a shorter episode."""
    parts = episode.observations[:-1], episode.actions, episode.observations[1:]
    rows = np.hstack(parts).astype("<f4") + 0  # The sum makes a negative zero positive.
    starts = range(max(1, len(rows) - _RUN + 1))
    digests = (hashlib.blake2b(rows[start : start + _RUN].tobytes(), digest_size=8).digest() for start in starts)
    return np.frombuffer(b"".join(digests), "<u8")


def _runs(kinds: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    start = 0
    for kind, run in groupby(kinds):
        stop = start + len(list(run))
        yield kind, start, stop
        start = stop
