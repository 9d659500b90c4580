"""A study's results with figures that a test chooses."""

from rhoplan_training.config import make_config
from rhoplan_training.research.study.records import Result, Rollout

SETTINGS = make_config("paper-v1")


def rollout(rho, healthy=True):
    errors = {2: rho, **dict.fromkeys((4, 6, 8, 10, 12), 1.0)}
    return Rollout(rho=rho, errors=errors, persistence_error=9.0, healthy=healthy)


def run(task, k, rho, seed=0, arm="standard", healthy=True, observed=None, size=5, planning=None):
    return Result(
        **vars(rollout(rho, healthy)),
        task=task,
        arm=arm,
        k=k,
        seed=seed,
        settings=SETTINGS,
        planning_settings=None,
        observation_size=size,
        action_size=1,
        horizons={1: rollout(rho)},
        observation_space=rollout(observed or rho),
        planning=planning,
        steps=1,
        cpu_s=1,
        commit=None,
    )
