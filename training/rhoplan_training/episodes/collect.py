"""Stage 1 for simulators: episodes from a random policy, or the whole replay of an explorer.

Neither depends on a world model, so twins trained on the result differ only in their loss.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode, load_episodes, save_episodes
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.errors import RhoplanError
from rhoplan_client.envs import Environment, EnvSpec, hold, make_env
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.explorer.config import CollectConfig
from rhoplan_training.explorer.network import Explorer, ExplorerTrainer
from rhoplan_training.explorer.replay import Replay
from rhoplan_training.support.checkpoint import Parts, resume, save_checkpoint
from rhoplan_training.support.device import quick_products
from rhoplan_training.support.files import replacing
from rhoplan_training.support.progress import progress
from rhoplan_training.support.seeds import collection_seed

EXPLORER_FILE = "explorer.safetensors"
_RELEARNED = 8  # After a restart, the explorer makes one in so many of its past updates again before it acts.

# Observation to action, with the action's bounds at ±1.
Policy = Callable[[NDArray[np.float64]], NDArray[np.floating]]


def interface_of(spec: EnvSpec, action_repeat: int) -> Interface:
    return Interface(
        observation=tuple(Entry(name=name, shape=shape) for name, shape in spec.observation.items()),
        action_low=spec.action_low,
        action_high=spec.action_high,
        action_repeat=action_repeat,
        period_s=None if spec.period_s is None else spec.period_s * action_repeat,
    )


def collect(source: str, action_repeat: int, config: CollectConfig, seed: int, folder: Path) -> Dataset:
    """The data set in `folder`, collected or finished first if need be."""
    if Dataset.exists(folder):
        return Dataset.load(folder)
    env = make_env(source)
    interface = interface_of(env.spec, action_repeat)
    dataset = split(source, interface, _gather(env, interface, config, seed, folder))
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
    env: Environment, interface: Interface, policy: Policy, seed: int, max_decisions: int | None = None
) -> Episode:
    observations, actions, rewards = [env.reset(seed)], [], []
    while True:
        actions.append(interface.robot_actions(policy(observations[-1])))
        step = hold(env, actions[-1], interface.action_repeat)
        if not np.isfinite([*step.observation, step.reward]).all():
            raise RhoplanError(f"the environment gave a non-finite observation or reward with seed {seed}")
        observations.append(step.observation)
        rewards.append(step.reward)
        if step.terminated or step.truncated or len(actions) == max_decisions:
            return Episode(
                np.array(observations, np.float32),
                np.array(actions, np.float32),
                np.array(rewards, np.float32),
                step.terminated,
            )


def _gather(env: Environment, interface: Interface, config: CollectConfig, seed: int, folder: Path) -> list[Episode]:
    settings = config.explorer
    torch.manual_seed(seed)
    explorer = Explorer(interface.observation_size, interface.action_size, settings)
    trainer, replay = ExplorerTrainer(explorer, settings), Replay(interface, settings)
    parts: Parts = {"explorer": explorer, "actor": trainer.actor_optimiser, "critic": trainer.critic_optimiser}
    checkpoint, replay_file = folder / EXPLORER_FILE, folder / "replay.npz"
    done, timer = resume(checkpoint, parts, "episodes")
    # The replay is saved first, so after a kill it may be ahead of the checkpoint.
    episodes = load_episodes(replay_file)[:done] if done else []
    for episode in episodes:
        replay.add(episode)

    def random(_: NDArray[np.float64]) -> NDArray[np.floating]:
        return torch.empty(interface.action_size).uniform_(-1, 1).numpy()

    @torch.no_grad()
    def explore(observation: NDArray[np.float64]) -> NDArray[np.floating]:
        return explorer.sample(explorer.standardise(torch.from_numpy(observation).float()))[0].numpy()

    with progress(f"collect ({config.policy})", config.decisions) as report:
        while replay.size < config.decisions:
            # Seeded by episode, so that a resumed run repeats an unbroken one.
            episode_seed = collection_seed(seed, len(episodes))
            torch.manual_seed(episode_seed)
            before = replay.size
            learning = config.policy == "explorer" and before >= settings.random_decisions
            episodes.append(run_episode(env, interface, explore if learning else random, episode_seed))
            replay.add(episodes[-1])
            if not learning or replay.size // 1000 > before // 1000:
                _rescale(explorer, replay, episodes if not learning else None)
                if settings.follow_reward_scale and (scale := replay.return_scale()):
                    # Before any learning there are no values to keep, and the critic's noise should shrink too.
                    (explorer.change_value_unit if learning else explorer.value_unit.fill_)(scale)
            if learning:
                first, last = (size // settings.decisions_per_update for size in (before, replay.size))
                if any(before <= restart < replay.size for restart in settings.restarts):
                    trainer.restart()
                    first -= first // _RELEARNED
                with quick_products():
                    for number in range(first, last):
                        trainer.update(replay.sample(), number)
            recent = np.mean([each.rewards.sum() for each in episodes[-10:] if each.rewards is not None])
            report(min(replay.size, config.decisions), f"return {recent:.0f}")
            if timer.due() or replay.size >= config.decisions:
                with replacing(replay_file) as partial:
                    save_episodes(partial, episodes)
                save_checkpoint(checkpoint, parts, {"episodes": len(episodes), "cpu_s": timer.cpu_s})
    return episodes


def _rescale(explorer: Explorer, replay: Replay, first_episodes: list[Episode] | None) -> None:
    normalisation = replay.normalisation()
    explorer.mean.copy_(torch.tensor(normalisation.mean))
    explorer.scale.copy_(torch.tensor(normalisation.scale))
    if first_episodes:
        # Fixed before learning starts: changing it later would change what the critic's outputs mean.
        largest = max(float(np.abs(each.rewards).max()) for each in first_episodes if each.rewards is not None)
        explorer.value_unit.fill_(max(largest, 1.0))
