"""The shallow penalty ρ: the rollout error of the shallowest exit over that of the deepest."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rhoplan.errors import InvalidRequest

Array = NDArray[Any]
Encode = Callable[[Array], Array]
Step = Callable[[Array, Array, int], Array]
Trajectory = tuple[Array, Array]  # Observations and actions; action t is taken from observation t.

AUDIT_WINDOWS = 256
AUDIT_SEED = 456
_CHUNK = 512  # Windows rolled out at once, which bounds memory and the length of any one call.
_MIN_SPREAD = 1e-3  # Of the latents, relative to their size: under it they have collapsed.


@dataclass(frozen=True)
class Rho:
    """`errors` maps each depth to its mean squared rollout error, and `curve` to that over the deepest's."""

    rho: float
    errors: dict[int, float]
    curve: dict[int, float]
    rho_ci: tuple[float, float] | None  # 95%, by resampling episodes; None under five.
    persistence_error: float  # Of predicting that nothing changes.
    collapsed: bool

    @property
    def fault(self) -> str | None:
        """Why this model's ρ means nothing, or None."""
        if not all(map(math.isfinite, self.errors.values())):
            return "its rollout errors are not finite"
        if self.collapsed:
            return "its latents have collapsed to a point"
        if not self.errors[max(self.errors)] < 0.9 * self.persistence_error:
            return "it predicts no better than assuming that nothing changes"
        return None

    @property
    def healthy(self) -> bool:
        return self.fault is None


def rho(
    encode: Encode,
    step: Step,
    depths: Sequence[int],
    episodes: Sequence[tuple[ArrayLike, ArrayLike]],
    horizon: int = 10,
    *,
    encode_target: Encode | None = None,
) -> Rho:
    """Audit any latent model on every window of `horizon` decisions.

    `encode(observations)` and `step(z, actions, depth)` take and return numpy batches. `encode_target` encodes
    the true future, and is `encode` by default. An episode is T + 1 observations and T actions; an extra last
    action is left unused.
    """
    trajectories = [(np.asarray(observations), np.asarray(actions)) for observations, actions in episodes]
    return measure(encode, step, depths, trajectories, every_window(trajectories, horizon), horizon, encode_target)


def every_window(episodes: Sequence[Trajectory], horizon: int) -> NDArray[np.intp]:
    """(windows, 2): the episode and the first decision of each."""
    if horizon < 1:
        raise InvalidRequest(f"horizon is {horizon}; expected 1 or more")
    for index, (observations, actions) in enumerate(episodes):
        if len(observations) - len(actions) not in (0, 1):
            raise InvalidRequest(
                f"episodes[{index}] has {len(observations)} observations and {len(actions)} actions; "
                "expected T + 1 and T"
            )
    lengths = [len(observations) - 1 for observations, _ in episodes]
    windows = [(index, start) for index, length in enumerate(lengths) for start in range(length - horizon + 1)]
    if not windows:
        longest = max(0, max(lengths, default=0))
        raise InvalidRequest(f"no episode covers a horizon of {horizon}: the longest has {longest} decisions")
    return np.array(windows)


def audit_windows(episodes: Sequence[Trajectory], horizon: int) -> NDArray[np.intp]:
    """A fixed sample of `every_window`."""
    windows = every_window(episodes, horizon)
    return windows[np.sort(np.random.default_rng(AUDIT_SEED).permutation(len(windows))[:AUDIT_WINDOWS])]


@np.errstate(all="ignore")  # A diverging model is a result to report.
def measure(
    encode: Encode,
    step: Step,
    depths: Sequence[int],
    episodes: Sequence[Trajectory],
    windows: NDArray[np.intp],
    horizon: int,
    encode_target: Encode | None = None,
    read: Encode = lambda z: z,
) -> Rho:
    """Errors are between `read(predicted latent)` and `encode_target(true observation)`."""
    if not len(depths):
        raise InvalidRequest("depths is empty; expected the exits to compare, such as [2, 12]")
    depths = sorted(set(depths))
    used, owner = np.unique(windows[:, 0], return_inverse=True)
    observations = [episodes[index][0] for index in used]
    latents = np.concatenate([encode(each) for each in observations])
    truth = latents if encode_target is None else np.concatenate([encode_target(each) for each in observations])
    truth = truth.reshape(len(truth), -1).astype(np.float64)
    actions = np.concatenate([episodes[index][1] for index in used])
    first_row = np.cumsum([0, *map(len, observations)])[owner] + windows[:, 1]
    first_action = np.cumsum([0, *(len(episodes[index][1]) for index in used)])[owner] + windows[:, 1]

    def window_errors(depth: int | None) -> NDArray[np.float64]:
        errors = np.zeros(len(windows))
        for start in range(0, len(windows), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            z = latents[first_row[chunk]]
            for ahead in range(horizon):
                if depth is None:
                    predicted = truth[first_row[chunk]]
                else:
                    z = step(z, actions[first_action[chunk] + ahead], depth)
                    predicted = read(z).reshape(len(z), -1)
                errors[chunk] += np.square(predicted - truth[first_row[chunk] + ahead + 1]).mean(axis=1)
        return errors / horizon

    by_window = {int(depth): window_errors(depth) for depth in depths}
    full = by_window[depths[-1]]
    curve = {depth: float(errors.mean() / full.mean()) for depth, errors in by_window.items()}
    size = np.sqrt(np.square(latents, dtype=np.float64).mean())
    return Rho(
        rho=curve[depths[0]],
        errors={depth: float(errors.mean()) for depth, errors in by_window.items()},
        curve=curve,
        rho_ci=_interval(np.bincount(owner, by_window[depths[0]]), np.bincount(owner, full)),
        persistence_error=float(window_errors(None).mean()),
        collapsed=bool(latents.std(axis=0, dtype=np.float64).mean() <= _MIN_SPREAD * size),
    )


def _interval(shallow: Array, full: Array) -> tuple[float, float] | None:
    """From each episode's summed errors. Windows overlap, so only whole episodes are independent."""
    if len(full) < 5:
        return None
    rng = np.random.default_rng(AUDIT_SEED)
    draws = (rng.integers(len(full), size=len(full)) for _ in range(1000))
    low, high = np.quantile([shallow[draw].sum() / full[draw].sum() for draw in draws], [0.025, 0.975])
    return (float(low), float(high)) if np.isfinite([low, high]).all() else None
