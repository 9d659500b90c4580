"""Stage 1 for simulators: episodes from a random policy, or the whole replay of an explorer.

Neither depends on a world model, so twins trained on the result differ only in their loss.
"""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, load_episodes, save_episodes
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.errors import RhoplanError
from rhoplan_client.envs import Environment, EnvSpec, make_env
from rhoplan_client.episode import Playing, Trajectory, play
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.explorer.config import CollectConfig
from rhoplan_training.explorer.learner import Learner, Policy, make_learner
from rhoplan_training.explorer.network import Explorer
from rhoplan_training.support.checkpoint import resume, save_checkpoint
from rhoplan_training.support.files import replacing
from rhoplan_training.support.progress import progress
from rhoplan_training.support.seeds import collection_seed

EXPLORER_FILE = "explorer.safetensors"

# Told, after each wave of episodes has been learned from, of the explorer and the decisions so far.
Watcher = Callable[[Explorer, int], None]


def interface_of(spec: EnvSpec, action_repeat: int) -> Interface:
    return Interface(
        observation=tuple(Entry(name=name, shape=shape) for name, shape in spec.observation.items()),
        action_low=spec.action_low,
        action_high=spec.action_high,
        action_levels=spec.action_levels,
        action_repeat=action_repeat,
        period_s=None if spec.period_s is None else spec.period_s * action_repeat,
    )


def collect(
    source: str, action_repeat: int, config: CollectConfig, seed: int, folder: Path, watch: Watcher | None = None
) -> Dataset:
    """The data set in `folder`, collected or finished first if need be."""
    if Dataset.exists(folder):
        return Dataset.load(folder)
    with ExitStack() as opened:
        envs = [opened.enter_context(closing(make_env(source)))]
        interface = interface_of(envs[0].spec, action_repeat)

        def copies(count: int) -> list[Environment]:
            envs.extend([opened.enter_context(closing(make_env(source))) for _ in range(len(envs), count)])
            return envs[:count]

        dataset = split(source, interface, _gather(copies, interface, config, seed, folder, watch))
    dataset.save(folder)
    return dataset


def split(source: str, interface: Interface, episodes: list[Episode], share: int = 20, fewest: int = 8) -> Dataset:
    """Holds out one episode in `share`, and at least `fewest`, but never over half."""
    if len(episodes) < 2:
        raise RhoplanError(
            f"{len(episodes[0])} decisions of {source} gave one episode, so none can be held out: "
            "raise collect.decisions"
        )
    # Spread over the run, so that both parts see the explorer's whole progress.
    count = min(max(fewest, len(episodes) // share), len(episodes) // 2)
    kept_back = set(np.linspace(0, len(episodes) - 1, count + 1).round().astype(int)[1:].tolist())
    return Dataset(
        interface,
        train=[episode for index, episode in enumerate(episodes) if index not in kept_back],
        heldout=[episode for index, episode in enumerate(episodes) if index in kept_back],
    )


def run_episode(
    env: Environment,
    interface: Interface,
    policy: Callable[[NDArray[np.float64]], NDArray[np.floating]],
    seed: int,
    max_decisions: int | None = None,
) -> Episode:
    """`policy` takes one observation, and gives an action with its bounds at ±1."""

    def act(observation: NDArray[np.float64]) -> NDArray[np.float64]:
        return interface.robot_actions(policy(observation))

    return _stored(play(env, act, seed, action_repeat=interface.action_repeat, max_decisions=max_decisions))


def run_wave(envs: Sequence[Environment], interface: Interface, policy: Policy, seeds: Sequence[int]) -> list[Episode]:
    """An episode in each environment, side by side. The policy keeps its rows: one that is over sees its last state."""
    wave = [Playing(env, seed) for env, seed in zip(envs, seeds, strict=True)]
    while not all(episode.over for episode in wave):
        actions = interface.robot_actions(policy(np.array([episode.observation for episode in wave])))
        for episode, action in zip(wave, actions, strict=True):
            if not episode.over:
                episode.advance(action, interface.action_repeat)
    return [_stored(episode.trajectory()) for episode in wave]


def _stored(trajectory: Trajectory) -> Episode:
    observations, actions, rewards = (part.astype(np.float32) for part in trajectory[:3])
    return Episode(observations, actions, rewards, trajectory.terminated)


def _gather(
    copies: Callable[[int], list[Environment]],
    interface: Interface,
    config: CollectConfig,
    seed: int,
    folder: Path,
    watch: Watcher | None,
) -> list[Episode]:
    torch.manual_seed(seed)
    learner = make_learner(interface, config)
    saved, timer = resume(folder / EXPLORER_FILE, learner.parts, "episodes")
    episodes = _load_replay(folder, saved)
    learner.remember(episodes)
    decisions = sum(map(len, episodes))
    with progress(f"collect ({config.policy})", config.decisions) as report:
        while decisions < config.decisions:
            # Seeded by wave, so that a resumed run repeats an unbroken one.
            torch.manual_seed(collection_seed(seed, len(episodes)))
            count, policy = learner.next_wave()
            seeds = [collection_seed(seed, len(episodes) + offset) for offset in range(count)]
            wave = run_wave(copies(count), interface, policy, seeds)
            learner.learn(wave)
            episodes += wave
            decisions += sum(map(len, wave))
            recent = np.mean([each.rewards.sum() for each in episodes[-10:] if each.rewards is not None])
            report(min(decisions, config.decisions), f"return {recent:.0f}")
            if timer.due() or decisions >= config.decisions:
                with replacing(_replay_file(folder, saved)) as partial:
                    save_episodes(partial, episodes[saved:])
                saved = len(episodes)
                save_checkpoint(folder / EXPLORER_FILE, learner.parts, {"episodes": saved, "cpu_s": timer.cpu_s})
            if watch and isinstance(learner, Learner):
                watch(learner.explorer, decisions)
    return episodes


def _replay_file(folder: Path, first: int) -> Path:
    """Each save holds the episodes since the last one, from number `first` on: a long run's replay is gigabytes."""
    return folder / (f"replay-{first}.npz" if first else "replay.npz")


def _load_replay(folder: Path, count: int) -> list[Episode]:
    """The first `count` episodes. They are saved before the checkpoint, so after a kill there may be more."""
    firsts = sorted(int(file.stem.removeprefix("replay-")) for file in folder.glob("replay-*.npz"))
    episodes: list[Episode] = []
    for first in (0, *firsts):
        if first < count and first <= len(episodes) and _replay_file(folder, first).exists():
            episodes[first:] = load_episodes(_replay_file(folder, first))
    if len(episodes) < count:
        raise RhoplanError(f"{folder} has lost some of its replay files; delete the folder to collect again")
    return episodes[:count]
