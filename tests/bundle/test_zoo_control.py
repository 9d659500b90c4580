"""Each of the zoo's nine dm_control models, in closed loop with its default planner."""

import numpy as np
import pytest

import rhoplan
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env
from rhoplan_client.episode import play
from rhoplan_training.research.study.claims import NINE

SEEDS, DECISIONS = range(3), 200
SETTLING = 50  # Decisions to swing up, stand or get going.
# The least mean reward of a simulator's step, which is at most 1. The loops are chaotic, and processors round
# differently, so the three tasks that are not mastered get about half of what they earn.
FLOORS = dict.fromkeys(NINE, 0.85) | {"acrobot-swingup": 0.25, "hopper-hop": 0.15, "humanoid-walk": 0.27}


@pytest.mark.parametrize("task", NINE)
def test_it_earns_what_random_actions_do_not(task):
    model, env, rng = rhoplan.load(task), make_env(f"dmc:{task}"), np.random.default_rng(0)
    repeat = model.models()[0].raw["action_repeat"]

    def at_random(_):
        return rng.uniform(env.spec.action_low, env.spec.action_high)

    def earned(episodes):
        return np.mean([each.rewards[SETTLING:] for each in episodes]) / repeat

    planned = earned(run_episode(model, env, seed, max_decisions=DECISIONS).trajectory for seed in SEEDS)
    aimless = earned(play(env, at_random, seed, action_repeat=repeat, max_decisions=DECISIONS) for seed in SEEDS)
    assert planned > FLOORS[task] > 2 * aimless
