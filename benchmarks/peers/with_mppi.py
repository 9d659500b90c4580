"""pytorch-mppi on a 2 × 64 MLP, which is trained on the log that the zoo's drone was built from."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars
import torch
from examples.drone import ACTION_HIGH, ACTION_LOW, ACTIONS, GRAVITY, MOST_THRUST
from examples.record import record
from pytorch_mppi import KMPPI, MPPI
from torch import Tensor, nn

from benchmarks.harness import DEVELOPMENT
from benchmarks.peers.course import PATH, Outcome, Pilot, trial

COLUMNS = ["x", "z", "pitch", "vx", "vz", "q"]
HOVER = torch.tensor([GRAVITY / MOST_THRUST, 0])


class Settings(NamedTuple):
    samples: int
    horizon: int
    sigma: float  # As a share of each action's range.
    temperature: float
    knots: int  # For KMPPI, its smoothed variant; 0 is plain MPPI.


def fit() -> Callable[[Tensor, Tensor], Tensor]:
    """The state is the observation and the last action. It is told that x and z do not affect the motion."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        record("drone", log := Path(folder, "flight.csv"))
        table = polars.read_csv(log)
    seen, acted = (torch.tensor(table[list(names)].to_numpy(), dtype=torch.float32) for names in (COLUMNS, ACTIONS))
    episode = table["episode"].to_numpy()
    whole = torch.from_numpy(episode[:-2] == episode[2:])
    inputs, changes = torch.cat([seen[1:-1, 2:], acted[:-2], acted[1:-1]], 1)[whole], (seen[2:] - seen[1:-1])[whole]
    mean, spread, scale = inputs.mean(0), inputs.std(0), changes.std(0)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 6))
    optimiser, steps = torch.optim.Adam(network.parameters(), fused=True), 5000
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 3e-3 * (1 - step / steps)
        rows = torch.randint(len(inputs), (256,))
        optimiser.zero_grad()
        (network((inputs[rows] - mean) / spread) - changes[rows] / scale).square().mean().backward()
        optimiser.step()
    network.requires_grad_(False)
    # The scaling is folded into the weights, so that it costs the peer no time.
    network[0].weight /= spread
    network[0].bias -= network[0].weight @ mean
    network[-1].weight *= scale[:, None]
    network[-1].bias *= scale
    return lambda state, action: torch.cat([state[:, :6] + network(torch.cat([state[:, 2:], action], 1)), action], 1)


def pilot(step: Callable[[Tensor, Tensor], Tensor], settings: Settings, seed: int) -> Pilot:
    torch.manual_seed(seed)
    path, now, last = torch.tensor(PATH, dtype=torch.float32), 0, HOVER
    low, high, nothing = torch.tensor(ACTION_LOW), torch.tensor(ACTION_HIGH), torch.zeros(settings.samples)
    # Actions are counted from a hover, since MPPI's own charge pulls them toward zero.
    planner = (KMPPI if settings.knots else MPPI)(
        lambda state, action: step(state, action + HOVER),
        lambda *_: nothing,
        8,
        torch.diag((settings.sigma * (high - low)) ** 2),
        num_samples=settings.samples,
        horizon=settings.horizon,
        lambda_=settings.temperature,
        terminal_state_cost=lambda states, _: (
            (states[..., :2] - path[now : now + settings.horizon]).square().sum((-2, -1))
        ),
        u_min=low - HOVER,
        u_max=high - HOVER,
        U_init=torch.zeros(settings.horizon, 2),
        **({"num_support_pts": settings.knots} if settings.knots else {}),
    )

    @torch.inference_mode()
    def act(observation: np.ndarray) -> np.ndarray:
        nonlocal now, last
        last = planner.command(torch.cat([torch.from_numpy(observation).float(), last])) + HOVER
        now += 1
        return last.numpy()

    return act


def most_accurate(tried: dict[Any, Outcome]) -> Any:
    return min(tried, key=tried.__getitem__)


def quickest(tried: dict[Any, Outcome], within_cm: float = 1) -> Any:
    return min(tried, key=lambda each: (tried[each].rms_cm > within_cm, tried[each].ms))


def search(step: Callable[[Tensor, Tensor], Tensor], tries: int) -> dict[Settings, Outcome]:
    """A third at random. The rest change one setting of the most accurate so far, or of the quickest within 1 cm."""
    rng = np.random.default_rng(0)
    # Good settings to start from. Without them the search settles on a worse optimum, at two knots.
    known = Settings(4096, 8, 0.4, 1e-3, 4), Settings(256, 6, 0.4, 1e-3, 4), Settings(256, 5, 0.6, 1e-5, 2)
    tried = {each: trial(partial(pilot, step, each), DEVELOPMENT, min) for each in known}
    options = {
        "samples": [32, 64, 128, 256, 512, 1024, 2048, 4096, 8192],
        "horizon": [3, 4, 5, 6, 8, 10, 13, 16, 20],
        "sigma": [0.04, 0.08, 0.15, 0.25, 0.4, 0.6, 1.0],
        "temperature": [1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2, 0.1],
        "knots": [0, 0, 2, 3, 4, 6],
    }
    while len(tried) < tries:
        settings = Settings(**{name: values[rng.integers(len(values))] for name, values in options.items()})
        if len(tried) >= tries // 3 and rng.random() < 0.95:
            name = rng.choice(list(options))
            leader = quickest(tried) if rng.random() < 0.5 else most_accurate(tried)
            settings = leader._replace(**{name: getattr(settings, name)})
        if settings not in tried and settings.knots <= settings.horizon:
            tried[settings] = trial(partial(pilot, step, settings), DEVELOPMENT, min)
    return tried
