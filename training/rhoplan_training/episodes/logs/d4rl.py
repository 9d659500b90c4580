"""D4RL's HDF5 files: flat arrays, in which a flag marks an episode's last row."""

from pathlib import Path

import h5py
import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.log import Log, flat, real_ends, require, spans

_ARRAYS = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")


def read_d4rl(path: Path, file: h5py.File) -> Log:
    require(path, file, ["observations", "actions", "terminals"], "a Minari or D4RL file")
    arrays = {name: flat(file[name]) for name in _ARRAYS if name in file}
    if len({len(values) for values in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} {len(values)}" for name, values in arrays.items())
        raise RhoplanError(f"{path} has arrays of different lengths: {lengths}")
    observations, following = arrays["observations"], arrays.get("next_observations")
    terminal = arrays["terminals"][:, 0] != 0
    last = terminal | (arrays["timeouts"][:, 0] != 0) if "timeouts" in arrays else terminal.copy()
    if following is not None:  # Shows a reset that no flag marks.
        last[:-1] |= ~np.isclose(following[:-1], observations[1:], atol=1e-6).all(axis=1)

    warnings: list[str] = []
    rows = spans(np.roll(last, 1))
    ends = terminal[[stop - 1 for _, stop in rows]]
    if "timeouts" not in arrays:
        ends = real_ends([stop - start for start, stop in rows], ends, warnings)
    if following is None and ends.any():
        warnings.append(
            "There is no `next_observations`, so each episode's last action and reward are left out, "
            "and a termination is placed one step early."
        )
    episodes = []
    for (start, stop), end in zip(rows, ends.tolist(), strict=True):
        seen = observations[start:stop]
        if following is not None:
            seen = np.concatenate([seen, following[stop - 1 : stop]])
        steps = slice(start, start + len(seen) - 1)
        rewards = arrays["rewards"][steps, 0] if "rewards" in arrays else None
        episodes.append(Episode(seen, arrays["actions"][steps], rewards, end))
    entry = Entry(name="observation", shape=file["observations"].shape[1:])
    return Log(path, (entry,), episodes, warnings=warnings)
