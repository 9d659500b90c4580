"""The planning arm: section 9's protocol, on the server's planner."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import nn

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Episode
from rhoplan.diagnosis.audit import finite
from rhoplan.engine.local import Local
from rhoplan.engine.messages import Limits
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_client.controller import Controller
from rhoplan_client.envs import make_env
from rhoplan_client.episode import play
from rhoplan_training.checks.calibration.ladder import THRESHOLDS
from rhoplan_training.models.heads import reward_r2, ridge_reward
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.research.study.config import Planning
from rhoplan_training.research.study.gates import DEFAULT_THRESHOLD, keeps, viable
from rhoplan_training.research.study.records import Plans, Routed
from rhoplan_training.rounds.first import FirstRound
from rhoplan_training.support import seeds

HORIZON, ITERATIONS = 10, 2  # Of the `paper` preset.
_SHALLOW, _DEEP = Planner(depth=DEPTHS[0]), Planner(depth=DEPTHS[-1])


class _Played(NamedTuple):
    episodes: list[Episode]
    mean_depth: float

    @property
    def returns(self) -> tuple[float, ...]:
        return tuple(float(each.rewards.sum(dtype=np.float64)) for each in self.episodes if each.rewards is not None)


class _Arena:
    """One model with one reward head, in closed loop."""

    def __init__(self, build: FirstRound[LatentNetwork], reward: nn.Sequential, settings: Planning) -> None:
        bundle = build.bundle("study", heads={"reward": reward})
        limits = Limits(max_predictor_calls=settings.candidates * HORIZON * ITERATIONS)
        self._model = Local(WorldModelEngine(bundle, RuntimeOptions(), limits))
        self._env, self._interface, self._settings = make_env(build.source.name), bundle.manifest.interface, settings

    def play(self, planner: Planner | None, episode_seeds: Sequence[int]) -> _Played:
        """None is the random policy."""
        depths: list[float] = []
        episodes = [self._episode(planner, seed, depths) for seed in episode_seeds]
        return _Played(episodes, float(np.mean(depths or [0])))

    def routed(self, threshold: float, episode_seeds: Sequence[int]) -> Routed:
        played = self.play(Planner(depth="routed", threshold=threshold), episode_seeds)
        return Routed(threshold=threshold, returns=played.returns, saved=1 - played.mean_depth / DEPTHS[-1])

    def _episode(self, planner: Planner | None, seed: int, depths: list[float]) -> Episode:
        rng, interface = np.random.default_rng(seed), self._interface
        fields = planner.model_dump(include={"depth", "threshold"}, exclude_none=True) if planner else {}
        controller = Controller(
            self._model, seed=seed * 2**20, preset="paper", candidates=self._settings.candidates, **fields
        )

        def policy(observation: NDArray[np.float64]) -> NDArray[np.floating]:
            if planner is None:
                return interface.robot_actions(rng.uniform(-1, 1, interface.action_size))
            action = controller.act(observation)
            assert controller.last_plan is not None
            depths.append(controller.last_plan.compute.blocks / controller.last_plan.compute.predictor_calls)
            return action

        repeat, decisions = interface.action_repeat, self._settings.decisions
        return Episode(*play(self._env, policy, seed, action_repeat=repeat, max_decisions=decisions))


def measure_planning(build: FirstRound[LatentNetwork], settings: Planning) -> Plans:
    model, dataset = build.fitted.network, build.source.dataset
    # They follow on from the data set's seeds.
    collected = len(dataset.train) + len(dataset.heldout)
    round_seeds = [seeds.collection_seed(build.config.seed, collected + i) for i in range(settings.onpolicy_episodes)]
    onpolicy = _Arena(build, build.heads["reward"], settings).play(_DEEP, round_seeds).episodes
    reward = ridge_reward(model, build.trainer.windows([*dataset.train, *onpolicy]))

    arena, evaluation = _Arena(build, reward, settings), range(settings.episodes)
    deep = arena.play(_DEEP, evaluation)
    plans = Plans(
        reward_r2=finite(reward_r2(model, reward, build.trainer.windows([*dataset.heldout, *deep.episodes]))),
        random=arena.play(None, evaluation).returns,
        shallow=arena.play(_SHALLOW, evaluation).returns,
        deep=deep.returns,
    )
    if not viable(plans):
        return plans

    # P2′: the threshold is frozen on episodes of its own. If none keeps the return, 0 sends every call to full depth.
    choosing = range(seeds.CHOOSING, seeds.CHOOSING + settings.calibration_episodes)
    full = arena.play(_DEEP, choosing).returns
    threshold = next((each for each in THRESHOLDS if keeps(arena.routed(each, choosing).returns, full)), 0.0)
    routings = {"routed": DEFAULT_THRESHOLD, "calibrated": threshold}
    return plans.model_copy(update={name: arena.routed(each, evaluation) for name, each in routings.items()})


def deep_episodes(settings: Planning) -> float:
    """About how many full-depth episodes a viable model costs: two thresholds tried, and routed plans at half."""
    return settings.onpolicy_episodes + 2 * settings.calibration_episodes + 2.2 * settings.episodes
