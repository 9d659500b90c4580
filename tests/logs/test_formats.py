"""Each reader on a file from its format's own writer (see fixtures/logs/make.py), then on harder files."""

import json
import pickle
import shutil
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs import read_logs
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions

FIXTURES = Path(__file__).parents[1] / "fixtures/logs"
SHARED = Path(__file__).parents[3] / "shared/data"
COLUMNS = {"observation": ("e", "t"), "action": ("u",), "reward": "r"}


def read(*paths, **options):
    return read_corpus(paths, LogOptions(**options), 1)


@pytest.mark.parametrize(
    ("name", "options", "lengths", "terminated", "has_rewards", "period_s"),
    [
        ("minari/box-v0", {}, [4, 3, 4], [1], True, None),
        ("minari/dict-v0/data/main_data.hdf5", {}, [4, 3, 4], [1], True, None),
        ("d4rl.hdf5", {}, [3, 2, 3], [1], True, None),
        ("imitation.npz", {}, [4, 3, 4], [1], True, None),
        ("imitation_arrow", {}, [4, 3, 4], [1], True, None),
        ("lerobot_v2", {}, [4, 3, 4], [], False, 1 / 30),
        ("lerobot_v3", {}, [4, 3, 4], [], False, 1 / 30),
        *[
            (name, COLUMNS, [4, 3, 4], [], True, 0.05)
            for name in ("pandas.csv", "pandas_german.csv", "pandas.tsv", "pandas.parquet")
        ],
    ],
)
def test_every_format_yields_the_same_episodes(name, options, lengths, terminated, has_rewards, period_s):
    corpus = read(FIXTURES / name, **options)
    assert [len(episode) for episode in corpus.samples] == lengths
    assert corpus.interface.period_s == (period_s and pytest.approx(period_s, rel=1e-3))
    for number, episode in enumerate(corpus.samples):
        steps = range(len(episode))
        assert episode.observations.tolist() == [[number, step] for step in range(len(episode) + 1)]
        assert episode.actions.tolist() == [[step / 8] for step in steps]
        assert episode.terminated == (number in terminated)
        if has_rewards:
            assert episode.rewards.tolist() == [10 * number + step for step in steps]
        else:
            assert episode.rewards is None


def test_minari_gives_names_and_declared_bounds():
    interface = read(FIXTURES / "minari/dict-v0").interface
    assert interface.columns == ["arm.angle[0]", "clock[0]"]
    assert (interface.action_low, interface.action_high) == ((-0.25,), (0.5,))
    assert read(FIXTURES / "minari/dict-v0", observation=["Clock"]).interface.columns == ["clock[0]"]


def test_minari_sorts_numerically_and_accepts_a_missing_last_observation(tmp_path):
    path = shutil.copy(FIXTURES / "minari/box-v0/data/main_data.hdf5", tmp_path)
    with h5py.File(path, "a") as file:
        file.move("episode_0", "episode_10")
        file["episode_2/observations"].resize(4, axis=0)
    corpus = read(Path(path))
    assert [(episode.observations[0, 0], len(episode)) for episode in corpus.samples] == [
        (1, 3),
        (2, 3),
        (0, 4),
    ]
    assert "1 episodes lack a last observation" in corpus.warnings[0]


def test_a_discrete_space_gives_the_levels_that_were_taken(tmp_path):
    observations, actions = np.arange(6.0)[:, None], np.array([0, 2, 2, 1, 0])
    np.savez(tmp_path / "imitation.npz", obs=observations, acts=actions, indices=np.array([], int))
    with h5py.File(tmp_path / "minari.hdf5", "w") as file:
        parts = {"observations": observations, "actions": actions, "rewards": np.ones(5), "terminations": np.zeros(5)}
        file.create_group("episode_0").update(parts)
    (tmp_path / "metadata.json").write_text(json.dumps({"action_space": '{"type": "Discrete"}'}))
    for name in ("imitation.npz", "minari.hdf5"):
        assert read(tmp_path / name).interface.action_levels == ((0, 1, 2),)


def test_d4rl_keeps_time_limits_apart_and_finds_unflagged_resets(tmp_path):
    seen = np.array([0, 1, 10, 11, 20, 30, 31.0])[:, None]
    with h5py.File(tmp_path / "d.h5", "w") as file:
        file.update(observations=seen, next_observations=seen + 1, actions=seen / 100, rewards=0 * seen)
        file.update(terminals=[0, 1, 0, 0, 0, 0, 0], timeouts=[0, 0, 0, 1, 0, 0, 0])
    corpus = read(tmp_path)
    assert [(episode.observations[:, 0].tolist(), episode.terminated) for episode in corpus.samples] == [
        ([0, 1, 2], True),
        ([10, 11, 12], False),
        ([20, 21], False),
        ([30, 31, 32], False),
    ]
    assert corpus.samples[0].rewards is None
    assert "Every reward is zero" in corpus.warnings[0]


def test_lerobot_splits_where_frames_are_missing(tmp_path):
    shutil.copytree(FIXTURES / "lerobot_v3", tmp_path / "set")
    (path,) = (tmp_path / "set/data").rglob("*.parquet")
    frame = pl.read_parquet(path.read_bytes())
    frame.with_columns(pl.col.frame_index + 9 * (pl.col.index > 11)).write_parquet(path)
    assert [len(episode) for episode in read(tmp_path).samples] == [4, 3, 2, 1]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    arrays = {"obs": np.arange(4.0)[:, None], "acts": np.ones((3, 1)), "indices": np.array([], int)}
    np.savez(tmp_path / "infos.npz", **arrays, infos=np.array([trap]))
    assert len(read(tmp_path / "infos.npz").samples[0]) == 3
    np.savez(tmp_path / "obs.npz", **arrays | {"obs": np.array([trap])})
    for name in ("old.npz", "old.pkl"):
        (tmp_path / name).write_bytes(pickle.dumps(trap))
    for name in ("obs.npz", "old.npz", "old.pkl"):
        with pytest.raises(RhoplanError, match=name):
            read(tmp_path / name)
    assert not trap.path.exists()


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize(
    "name", ["d4rl.hdf5", "imitation.npz", "pandas.parquet", "imitation_arrow/data-00000-of-00001.arrow"]
)
def test_a_file_that_is_cut_short_is_named(tmp_path, name, kept):
    content, path = (FIXTURES / name).read_bytes(), tmp_path / Path(name).name
    path.write_bytes(content[: int(kept * len(content))])
    with pytest.raises(RhoplanError, match=path.name):
        read(path, **COLUMNS)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"obs": np.zeros((3, 1))}, "3 observations and 3 actions"),
        ({"obs": np.array([[0], [1], [np.nan], [3]])}, "episode 0, step 2: the observation holds nan"),
        ({"rews": np.ones(2)}, "2 rewards do not fit 3 actions"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(tmp_path, changes, message):
    arrays = {"obs": np.zeros((4, 1)), "acts": np.ones((3, 1)), "indices": np.array([], int)}
    np.savez(tmp_path / "a.npz", **arrays | changes)
    with pytest.raises(RhoplanError, match=message):
        read(tmp_path / "a.npz")


def test_several_sources_merge_once_each_and_must_agree(tmp_path):
    (tmp_path / "notes.txt").touch()
    path = Path(shutil.copy(FIXTURES / "imitation.npz", tmp_path))
    corpus = read(tmp_path, path, FIXTURES / "d4rl.hdf5")
    assert len(corpus.samples) == 6
    assert "'notes.txt'" in corpus.warnings[0]
    assert "copies of others (3 in all)" in " ".join(read(path, FIXTURES / "imitation_arrow").warnings)
    assert "do not apply" in " ".join(read(path, observation=["x"]).warnings)
    with pytest.raises(RhoplanError, match=r"observes arm\.angle.*but.*observes observation"):
        read(path, FIXTURES / "minari/dict-v0")
    with pytest.raises(RhoplanError, match="does not exist"):
        read(tmp_path / "absent.csv")


@pytest.mark.skipif(not SHARED.exists(), reason="other people's logs are not part of the project")
def test_real_logs():
    pendulum = read_logs([SHARED / "imitation_pendulum"], LogOptions())
    episodes = [*pendulum.train, *pendulum.heldout]
    assert [(len(episode), episode.terminated) for episode in episodes] == [(200, False)] * 56
    assert round(np.mean([episode.rewards.sum() for episode in episodes])) == -189
    assert (pendulum.interface.frames, len(pendulum.heldout)) == (1, 8)

    options = LogOptions(observation=("position", "velocity"), action=("torque",), angle=("position",))
    dfki = read_logs([SHARED / "dfki_pendulum"], options)
    assert (dfki.interface.period_s, dfki.interface.action_repeat, dfki.interface.frames) == (0.02, 4, 1)
    assert [len(episode) for episode in dfki.heldout] == [60] * 8
    undeclared = read_logs([SHARED / "dfki_pendulum"], options.model_copy(update={"angle": ()}))
    assert "'position' acts like an angle" in " ".join(undeclared.warnings)
