"""D4RL's HDF5 files: flat arrays, in which a flag marks an episode's last row."""

from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.jumps import find_jumps, time_limit
from rhoplan_training.episodes.logs.log import Log, Values, flat, real_ends, require, spans

_ARRAYS = ("observations", "actions", "rewards", "terminals", "timeouts", "next_observations")
_FEWEST_STEPS, _SAMPLE = 50, 5000

Mask = NDArray[np.bool_]


def read_d4rl(path: Path, file: h5py.File) -> Log:
    require(path, file, ["observations", "actions", "terminals"], "a Minari or D4RL file")
    arrays = {name: flat(file[name]) for name in _ARRAYS if name in file}
    if len({len(values) for values in arrays.values()}) > 1:
        lengths = ", ".join(f"{name} {len(values)}" for name, values in arrays.items())
        raise RhoplanError(f"{path} has arrays of different lengths: {lengths}")
    observations, following = arrays["observations"], arrays.get("next_observations")
    if not len(observations):
        raise RhoplanError(f"{path} has no rows")
    warnings: list[str] = []
    terminal = arrays["terminals"][:, 0] != 0
    timeout = arrays["timeouts"][:, 0] != 0 if "timeouts" in arrays else np.zeros_like(terminal)
    if (false_ends := _false_ends(observations, following, terminal, timeout)).any():
        terminal &= ~false_ends
        warnings.append(
            f"{path}: `terminals` is set on {false_ends.sum()} rows from which the run goes on without a reset, as it "
            "is on AntMaze's rewarded steps. They are taken as ordinary steps."
        )
    last = terminal | timeout
    if following is not None:  # Shows a reset that no flag marks.
        last[:-1] |= ~_continues(observations, following)
    elif limit := _unmarked_limit(observations, arrays["actions"], last):
        for start, stop in spans(np.roll(last, 1)):
            last[start + limit - 1 : stop : limit] = True
        warnings.append(f"{path}: the observation jumps every {limit} rows, with no flag. Episodes are cut there.")

    rows = spans(np.roll(last, 1))
    ends = terminal[[stop - 1 for _, stop in rows]]
    if "timeouts" not in arrays:
        ends = real_ends([stop - start for start, stop in rows], ends, warnings)
    if following is None and ends.any():
        warnings.append(
            "There is no `next_observations`, so each episode's last action and reward are left out, "
            "and a termination is placed one step early."
        )
    earned = arrays["rewards"][:, 0] if "rewards" in arrays else None
    if following is None and earned is not None and earned[terminal].any() and not earned[~last].any():
        earned = earned + np.append((earned * terminal)[1:], 0)
        warnings.append("Only the last steps are rewarded, so their rewards are placed one step early too.")
    episodes = []
    for (start, stop), end in zip(rows, ends.tolist(), strict=True):
        seen = observations[start:stop]
        if following is not None:
            seen = np.concatenate([seen, following[stop - 1 : stop]])
        steps = slice(start, start + len(seen) - 1)
        rewards = None if earned is None else earned[steps]
        episodes.append(Episode(seen, arrays["actions"][steps], rewards, end))
    entry = Entry(name="observation", shape=file["observations"].shape[1:])
    return Log(path, (entry,), episodes, warnings=warnings)


def _continues(observations: Values, following: Values) -> Mask:
    """For each row but the last, whether the next starts where it ended."""
    return np.asarray(np.isclose(following[:-1], observations[1:], atol=1e-6).all(axis=1))


def _false_ends(observations: Values, following: Values | None, terminal: Mask, timeout: Mask) -> Mask:
    """The rows' `terminals`, if the file uses them to mark success and not a reset. Else none."""
    flagged = np.flatnonzero((terminal & ~timeout)[:-1])
    if not len(flagged):
        return np.zeros_like(terminal)
    goes_on = terminal[flagged + 1]  # No real episode ends on its first step, time after time.
    # Where the run does reset, `next_observations` may still be a shifted copy, so only the steps' sizes tell.
    usual = np.flatnonzero(~(terminal | timeout)[:-1])
    if len(usual) >= _FEWEST_STEPS:
        usual = np.random.default_rng(0).choice(usual, _SAMPLE)
        reach = 1.5 * np.quantile(np.abs(observations[usual + 1] - observations[usual]), 0.99, axis=0)

        def near(first: NDArray[np.intp], second: NDArray[np.intp]) -> Mask:
            return np.asarray((np.abs(observations[second] - observations[first]) <= reach).all(axis=1))

        if near(usual[1:], usual[:-1]).mean() < 0.2:  # Else any two rows are a step apart, and nearness shows nothing.
            goes_on |= near(flagged, flagged + 1)
    if following is not None:
        goes_on &= _continues(observations, following)[flagged]
    return terminal.copy() if goes_on.sum() >= max(2, 0.8 * len(flagged)) else np.zeros_like(terminal)


def _unmarked_limit(observations: Values, actions: Values, last: Mask) -> int | None:
    """The rows in an episode, where older files end them by a time limit that has no flag."""
    jumps = np.flatnonzero(find_jumps(observations, actions, np.append(~last[:-1], False)))
    starts, stops = np.array(spans(np.roll(last, 1))).T
    return time_limit(jumps + 1 - starts[np.searchsorted(starts, jumps, side="right") - 1], stops - starts)
