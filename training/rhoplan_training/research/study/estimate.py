"""What a study will cost, from a few real steps of each kind of run on this machine."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.errors import RhoplanError
from rhoplan_client.envs import make_env
from rhoplan_training.episodes.collect import interface_of
from rhoplan_training.models.latent.fit import Fitter
from rhoplan_training.models.windows import BaseWindows, Windows
from rhoplan_training.research.study import pixels, planning
from rhoplan_training.research.study.config import Run
from rhoplan_training.support.device import quick_products, training_device


def estimate(runs: Sequence[Run]) -> list[float]:
    """Seconds of one core for each run's training and planning. It opens every task, so a wrong name fails here."""
    interfaces = {env: interface_of(make_env(env).spec, 1) for env in dict.fromkeys(run.env for run in runs)}
    timed: dict[object, tuple[float, float]] = {}
    seconds = []
    for run in runs:
        if run.arm == "pixels" and not run.env.startswith("dmc:"):
            raise RhoplanError(f"the pixel arm needs dm_control, which renders at a chosen size, not {run.env}")
        config, interface, plans = run.settings, interfaces[run.env], run.planning_settings
        kind = run.arm, config.model.sized(interface.observation_size), config.fit.model_copy(update={"steps": 1})
        if kind not in timed:
            timed[kind] = _time(run, interface)
        step_s, call_s = timed[kind]
        seconds.append(step_s * config.fit.steps)
        if plans:
            calls = plans.decisions * plans.candidates * planning.HORIZON * planning.ITERATIONS
            seconds[-1] += call_s * calls * planning.deep_episodes(plans)
    return seconds


def _time(run: Run, interface: Interface) -> tuple[float, float]:
    """Seconds for a training step, and for one row's pass through the whole predictor."""
    rng, device, config = np.random.default_rng(0), training_device(), run.settings
    actions = rng.uniform(interface.action_low, interface.action_high, (16, interface.action_size))
    windows: BaseWindows
    if run.arm == "pixels":
        pictures: NDArray[Any] = rng.integers(256, size=(17, pixels.PICTURE.size), dtype="u1")
        windows = pixels.PixelWindows([Episode(pictures, actions)], interface, device)
    else:
        observations = rng.normal(size=(17, interface.observation_size))
        windows = Windows([Episode(observations, actions)], interface, Normalisation.of(observations), device)
    harmless = config.fit.model_copy(update={"rate": 1e-9})  # A rate that diverges must fail its own run, not all.
    fitter = Fitter(windows, config.model, harmless, 0, pixels.cnn if run.arm == "pixels" else None)
    z, action = (torch.zeros(256, size, device=device) for size in (fitter.model.latent, interface.action_size))
    step_s = _median_s(lambda: fitter.step(0))
    with torch.no_grad(), quick_products():
        return step_s, _median_s(lambda: fitter.model.predictor(z, action, shallow=False).cpu()) / len(z)


def _median_s(work: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)
