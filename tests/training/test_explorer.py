import hashlib
import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import rhoplan
from kills import Killed, kill_after
from rhoplan.bundle.episodes import Episode, load_episodes
from rhoplan.bundle.interface import Entry, Interface
from rhoplan_client.envs import make_env
from rhoplan_training.config import make_config
from rhoplan_training.episodes import collect
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.explorer.config import ExplorerConfig
from rhoplan_training.explorer.leaps import slope_to_leaps, take_leaps
from rhoplan_training.explorer.learner import Learner, discounted_returns
from rhoplan_training.explorer.network import Explorer, load_explorer
from rhoplan_training.explorer.replay import Replay
from rhoplan_training.support.checkpoint import load_checkpoint
from rhoplan_training.support.markdown import read_section

FIXTURES = Path(__file__).parents[1] / "fixtures"
INTERFACE = Interface(observation=(Entry(name="x"),), action_low=(-1,), action_high=(1,))
SMALL = {"actor_width": 16, "critic_width": 16, "batch": 32}
# The settings of the explorers among the fixtures.
TINY = {"actor_width": 4, "critic_width": 4, "random_decisions": 20}
CPU = torch.device("cpu")


def collecting(decisions, policy=None, **explorer):
    return make_config("smoke", {"collect": {"policy": policy, "decisions": decisions, "explorer": explorer}})


@pytest.fixture(autouse=True)
def _own_environments(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)


@pytest.mark.parametrize(
    ("offset", "unit", "critics", "normalisation"),
    [(0, 1e-4, 1, "batch"), (-5, 300, 1, "layer"), (2, 0.01, 2, "layer")],
)
def test_it_finds_the_best_action_and_its_value_in_any_reward_units(offset, unit, critics, normalisation):
    """The state never changes, and the best action is half of it. So the value is its best reward / (1 - discount)."""
    torch.manual_seed(0)
    kind = {"critics": critics, "entropy_bonus": critics == 2, "normalisation": normalisation}
    pace = {"decisions_per_update": 4, "actor_every": 1, "random_decisions": 1}
    config = ExplorerConfig(**SMALL, **kind, **pace, discount=0.5, entropy=-1.5, rate=5e-3, target_momentum=0.8)
    learner, rng = Learner(INTERFACE, config, 2560, CPU), np.random.default_rng(0)
    for _ in range(16):
        wave = []
        for x in rng.uniform(-1, 1, 20):
            actions = rng.uniform(-1, 1, (8, 1))
            wave.append(Episode(np.full((9, 1), x), actions, unit * (offset + x - (actions[:, 0] - x / 2) ** 2)))
        learner.learn(wave)
    states = torch.tensor([-0.6, 0.0, 0.6])
    actions, values = learner.explorer.teach(states[:, None])
    torch.testing.assert_close(actions[:, 0], states / 2, rtol=0, atol=0.15)
    torch.testing.assert_close(values / unit, 2 * (offset + states), rtol=0, atol=0.35)


def two_hills(pairs):
    """The low hill is at an action of -0.5 times the state, and the high one at the other bound."""
    along = pairs[:, 0] * pairs[:, 1]
    return torch.maximum(0.5 - (along + 0.5) ** 2, 1 - 4 * (along - 1) ** 2)


def test_leaps_lead_from_a_low_hill_to_a_high_one_and_only_blind_ones_lead_back():
    torch.manual_seed(0)
    states = torch.tensor([[1.0], [-1.0]]).repeat(1000, 1)
    low, high = -states / 2, states
    assert (take_leaps(two_hills, states, low) == high).float().mean() > 0.85
    assert 0.05 < (take_leaps(two_hills, states, high) != high).float().mean() < 0.1
    up = slope_to_leaps(two_hills, states, low, torch.full((2000,), 0.5)) * states
    assert up.min() == 0 and up.median().item() == pytest.approx(2 * 0.5 * 1.5 / (1.5**2 + 0.1))
    assert not slope_to_leaps(two_hills, states, high, torch.ones(2000)).any()


@pytest.mark.parametrize("leaps", [False, True])
def test_an_explorer_that_acted_with_leaps_teaches_with_them(leaps, monkeypatch):
    torch.manual_seed(0)
    explorer = Explorer(1, 1, ExplorerConfig(**SMALL, leaps=leaps))
    monkeypatch.setattr(explorer, "judge", two_hills)
    states, chance = torch.tensor([[1.0], [-1.0]]).repeat(1000, 1), torch.get_rng_state()
    actions, values = explorer.teach(states)
    # An untrained actor answers about 0, which is on the low hill.
    torch.testing.assert_close(actions, states * leaps, rtol=0, atol=0.2)
    torch.testing.assert_close(values, two_hills(torch.cat([states, actions], dim=1)))
    assert torch.equal(torch.get_rng_state(), chance)


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_share_of_episodes_is_hobbled_from_start_to_end_and_each_by_its_own_amount(share):
    torch.manual_seed(0)
    config = ExplorerConfig(**SMALL, hobbled=share, leaps=True, random_decisions=1, environments=200)
    learner = Learner(INTERFACE, config, 10**6, CPU)
    learner.remember([Episode(np.zeros((2, 1)), np.zeros((1, 1)), np.ones(1))] * 3200)
    count, act = learner.next_wave()
    actions = np.hstack([act(np.zeros((count, 1))) for _ in range(300)])
    reaches = actions.max(axis=1)  # Leaps go to both bounds, so in this long every episode meets its own.
    np.testing.assert_array_equal(actions.min(axis=1), -reaches)
    held = reaches[reaches < 1]
    assert len(held) / count == pytest.approx(share, rel=0.25)
    assert len(set(held)) == len(held) and ((held >= 0.25) & (held <= 0.85)).all()


def test_two_critics_differ_and_the_lower_one_is_taught():
    torch.manual_seed(0)
    explorer, states = Explorer(1, 1, ExplorerConfig(**SMALL)), torch.randn(50, 1)
    with torch.no_grad():
        explorer.critic.weights[-1].mul_(100)
        actions, values = explorer.teach(states)
        first, second = map(explorer.level, explorer.critic(torch.cat([states, actions], dim=1)))
    assert (first < second).any() and (second < first).any()
    torch.testing.assert_close(values, torch.minimum(first, second))


@pytest.mark.parametrize("critics", [1, 2])
def test_hidden_rows_are_held_at_unit_length_and_the_last_are_free(critics):
    critic = Learner(INTERFACE, ExplorerConfig(**SMALL, critics=critics), 20, CPU).explorer.critic
    *hidden, last = (
        each.norm(dim=-1) for name, each in critic.named_parameters() if "weight" in name and each.ndim > 1
    )
    assert [each.mean().item() for each in hidden] == pytest.approx([1, 1, 1]) and last.max() < 0.1


@pytest.mark.parametrize("critics", [1, 2])
@pytest.mark.parametrize("reward", [0.0, 7.0])
def test_rewards_that_never_vary_are_valued_rightly(reward, critics):
    learner = Learner(INTERFACE, ExplorerConfig(**SMALL, critics=critics, discount=0.9), 20, CPU)
    learner.learn([Episode(np.zeros((21, 1)), np.zeros((20, 1)), np.full(20, reward))])
    assert learner.explorer.teach(torch.zeros(1, 1))[1].item() == pytest.approx(10 * reward, rel=1e-3, abs=1e-6)


@given(st.floats(-2, 3))
def test_a_histogram_keeps_its_level_and_shows_the_nearest_end_for_one_outside(level):
    explorer = Explorer(1, 1, ExplorerConfig(**SMALL))
    shown = explorer.level(explorer.histogram(torch.tensor([level])).log()).item()
    assert shown == pytest.approx(np.clip(level, 0.024, 0.976), abs=1e-3)


@pytest.mark.parametrize(
    ("terminated", "last", "whole"), [(True, [0, 0, 0], [1.375, 3]), (False, [0.125, 0.25, 0.5], [1.6875, 5.5])]
)
def test_values_go_on_through_a_time_limit_but_not_a_termination(terminated, last, whole):
    replay, rows = Replay(INTERFACE, 3, 0.5), np.arange(5, dtype=np.float32)
    replay.add(Episode(rows[:2, None] + 10, rows[:1, None], rows[:1]))
    replay.add(episode := Episode(rows[:, None], rows[:-1, None], rows[:-1], terminated))
    batch = replay.sample(200)
    places = [batch.observations[:, 0].tolist().index(row) for row in range(4)]
    assert batch.bootstrap[places].tolist() == [0.125, *last]
    assert batch.returns[places].tolist() == [1.0, 2.75, 3.5, 3.0]
    assert batch.later[places, 0].tolist() == [3, 4, 4, 4]
    assert discounted_returns(episode, 0.5)[[0, -1]].tolist() == whole


@pytest.mark.parametrize(
    "config",
    [
        ExplorerConfig(**SMALL),
        ExplorerConfig(**SMALL, bfloat16=True, leaps=True),
        ExplorerConfig(**SMALL, bfloat16=True, critics=1, normalisation="batch"),
    ],
)
def test_an_update_stays_on_its_device_and_reads_nothing_back(config):
    """A tensor on the meta device has no values to read, and refuses to meet one on the CPU."""
    learner = Learner(INTERFACE, config, 8, torch.device("meta"))
    for network in (learner._actor, learner._critic):
        network.optimiser = torch.optim.SGD([network.weights])  # The fused Adam has no such kernel.
    learner.learn([Episode(np.zeros((9, 1)), np.zeros((8, 1)), np.ones(8))])
    assert learner.explorer.teach(torch.zeros(2, 1, device="meta"))[1].is_meta


def test_episodes_side_by_side_are_those_run_alone_though_they_end_at_different_times():
    envs = [make_env("gym:ledge:Ledge-v0") for _ in range(6)]
    interface = collect.interface_of(envs[0].spec, 1)
    together = collect.run_wave(envs, interface, np.cos, range(6))
    alone = [collect.run_episode(envs[0], interface, np.cos, seed) for seed in range(6)]
    assert len({(len(each), each.terminated) for each in together}) > 2
    for one, other in zip(together, alone, strict=True):
        np.testing.assert_equal(vars(one), vars(other))


@pytest.mark.parametrize(
    "options",
    [
        {"bfloat16": False},
        {"leaps": True, "hobbled": 0.5},
        {"critics": 1, "normalisation": "batch"},
        {"policy": "random"},
    ],
    ids=["default", "leaps", "batch", "random"],
)
def test_a_run_killed_twice_resumes_to_the_same_data(options, tmp_path, monkeypatch):
    config = collecting(400, **SMALL, random_decisions=50, decisions_per_update=16, **options).collect
    arguments = "gym:ledge:Ledge-v0", 1, config, 0
    unbroken = collect.collect(*arguments, tmp_path / "a")
    for saves in (12, 30):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_after(patch, collect, saves)
            collect.collect(*arguments, tmp_path / "b")
    damaged = shutil.copytree(tmp_path / "b", tmp_path / "c")
    assert collect.collect(*arguments, tmp_path / "b").digest() == unbroken.digest()
    (damaged / "replay-5.npz").unlink()
    with pytest.raises(rhoplan.RhoplanError, match="lost some of its replay"):
        collect.collect(*arguments, damaged)


def test_a_replay_that_is_ahead_of_its_checkpoint_is_cut_back(tmp_path, monkeypatch):
    arguments = "gym:Pendulum-v1", 20, collecting(60, **TINY).collect, 0
    unbroken = collect.collect(*arguments, tmp_path / "a")
    for saves in (2, 2):
        with monkeypatch.context() as patch, pytest.raises(Killed):
            kill_after(patch, collect, saves)
            collect.collect(*arguments, tmp_path / "b")
        shutil.copy(tmp_path / "a/replay.npz", tmp_path / "b")
    assert len(load_episodes(tmp_path / "b/replay.npz")) == 6
    assert collect.collect(*arguments, tmp_path / "b").digest() == unbroken.digest()


def test_writing_out_a_default_changes_nothing():
    for name, value in ExplorerConfig():
        assert make_config("compact", {"collect": {"explorer": {name: value}}}) == make_config("compact")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"kind": "classic"}, "collect.explorer.kind"),
        ({"critics": 3}, "collect.explorer.critics"),
        ({"normalisation": "batch"}, "needs critics = 1"),
        ({"batch": 0}, "collect.explorer.batch"),
        ({"entropy": 1}, "collect.explorer.entropy"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(rhoplan.RhoplanError, match=cause):
        make_config("compact", {"collect": {"explorer": settings}})


def test_the_files_of_a_released_run_folder_still_open():
    (collected,) = (FIXTURES / "run-v1").iterdir()
    data = Dataset.load(collected)
    sums = [[each.observations.sum(), each.actions.sum(), each.rewards.sum()] for each in (*data.train, *data.heldout)]
    assert np.sum(sums, axis=0) == pytest.approx([-23.39324, -9.87242, -4898.374], rel=1e-5)  # As its release read it.
    arrays = [part for each in (*data.train, *data.heldout) for part in (each.observations, each.actions, each.rewards)]
    assert hashlib.sha256(b"".join(each.tobytes() for each in arrays)).hexdigest().startswith("aa811dbcd9e68a19")
    saved = load_checkpoint(collected / collect.EXPLORER_FILE, {})["episodes"]
    assert len(load_episodes(collected / "replay.npz")) == saved > 0


@pytest.mark.parametrize("normalisation", ["layer", "batch"])
def test_a_stored_explorer_teaches_what_it_taught(normalisation):
    settings = ExplorerConfig(**TINY, critics=1, normalisation=normalisation)
    interface = collect.interface_of(make_env("gym:Pendulum-v1").spec, 20)
    teacher = load_explorer(FIXTURES / f"explorer-{normalisation}-v1.safetensors", interface, settings)
    taught = [part.item() for part in teacher.teach(torch.tensor([[0.0, 1, 2]]))]
    assert taught == pytest.approx(
        {"layer": [0.01261, -6125.295898], "batch": [-0.007729, -6228.709473]}[normalisation], rel=1e-4
    )


def test_the_page_shows_the_stored_results():
    root = FIXTURES.parents[1]
    table = runpy.run_path(str(root / "benchmarks/bench_explorer.py"))["table"]
    runs = json.loads((root / "docs/results/explorer.json").read_text())["runs"]
    assert table(runs) == read_section(root / "docs/results.md", "explorer")


def test_a_critic_is_taught_a_level_over_all_the_choices_that_round_to_it():
    replay = Replay(INTERFACE.model_copy(update={"action_levels": ((-1, 0, 1),)}), 1, 0.9)
    levels = np.array([[-1.0], [0.0], [1.0]])
    replay.add(Episode(np.vstack([levels, [[9]]]), levels, np.zeros(3)))
    torch.manual_seed(0)
    batch = replay.sample(2000)
    assert torch.equal(batch.actions.round(), batch.observations)
    assert torch.histc(batch.actions, 20, -1, 1).min() > 30
