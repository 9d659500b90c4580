"""What a controller records, as `build` and `inspect` then read it."""

import csv
import errno
import itertools
import os
import stat
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from rhoplan_client import RequestError, RhoplanError, recording
from rhoplan_client import controller as controller_module
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions
from scripted import ARM, DOWN, refused, scripted, searched
from servers import until

FIXTURE = Path(__file__).parents[1] / "fixtures/recording-v1"
TIMED = FIXTURE.with_name("recording-v2")


@pytest.fixture(autouse=True)
def _steady_clock(monkeypatch):
    """A real one would now and then look like a robot that keeps its period, and misses a beat."""
    ticks = itertools.count(50, 1e-5)
    monkeypatch.setattr(controller_module, "time", SimpleNamespace(perf_counter=lambda: next(ticks)))


def read(*paths, repeat=None, **options):
    return read_corpus(paths, LogOptions(**options), repeat)


def seen(step):
    return [step / 8, step, -step / 3]


def record_two_episodes(folder, model=ARM):
    client, _ = scripted(DOWN, searched(1, 2), DOWN, *[searched(3.5)] * 4, model=model)
    with client.controller(record=folder, fallback=[-1], delay=1, idle=[0]) as controller:
        for steps in (range(5), range(10, 12)):
            for step in steps:
                controller.act({"speed": seen(step)[1:], "angle": seen(step)[0]} if step % 2 else np.array(seen(step)))
                controller.earned(step / 2)
            controller.finish(seen(steps.stop), terminated=steps.start == 0)
    return folder


@pytest.mark.parametrize("stored", [None, FIXTURE, TIMED])
def test_a_folder_is_read_with_no_options_and_holds_what_really_ran(tmp_path, stored):
    corpus = read(stored or record_two_episodes(tmp_path))
    interface, (first, second) = corpus.interface, corpus.decisions
    assert (interface.columns, interface.kinds.angles) == (["angle", "speed[0]", "speed[1]"], (0,))
    assert (interface.action_low, interface.action_high) == ((-10,), (10,))
    assert (interface.period_s, interface.action_repeat) == (0.008, 4)
    assert first.observations.tolist() == [seen(step) for step in range(6)]
    assert (first.actions[:, 0].tolist(), second.actions[:, 0].tolist()) == ([0, -1, 1, 2, 3.5], [0, 3.5])
    assert (second.rewards.tolist(), first.terminated, second.terminated) == ([5, 5.5], True, False)


@pytest.mark.parametrize("stored", [FIXTURE, TIMED])
def test_a_file_that_is_cut_anywhere_in_its_rows_gives_whole_decisions(tmp_path, stored):
    content = min(stored.iterdir()).read_bytes()
    whole = read(min(stored.iterdir())).decisions[0]
    for size in range(content.index(b"fallback\n") + 9, len(content)):
        (tmp_path / "cut.csv").write_bytes(content[:size])
        (episode,) = read(tmp_path).decisions
        assert episode.observations.tolist() == whole.observations[: len(episode) + 1].tolist()
        assert episode.actions.tolist() == whole.actions[: len(episode)].tolist()
        assert len(episode) >= content[:size].count(b"\n") - 3


@pytest.mark.parametrize("wild", [np.nan, 1e38])
def test_rows_that_do_not_follow_each_other_are_not_joined(tmp_path, wild):
    client, _ = scripted(*[searched(1)] * 2, refused("no"), *[searched(1)] * 2, DOWN, *[searched(1)] * 2)
    with client.controller(record=tmp_path, fallback=[0]) as controller:
        for step in range(8):
            if step == 2:
                with pytest.raises(RequestError):
                    controller.act(seen(step))
            else:
                controller.act([wild] * 3 if step == 5 else seen(step))
    assert [episode.observations[:, 1].tolist() for episode in read(tmp_path).decisions] == [[0, 1, 2], [3, 4], [6, 7]]


def test_rows_reach_the_disk_unasked_and_a_hung_disk_does_not_hold_up_control(tmp_path, monkeypatch):
    hung, released = threading.Event(), threading.Event()
    with scripted(*[searched(1)] * 9)[0].controller(record=tmp_path) as controller:
        controller.act(seen(0))
        controller.act(seen(1))
        until(lambda: list(tmp_path.glob("[!.]*.csv")))
        monkeypatch.setattr(os, "fsync", lambda _: hung.set() or released.wait(60))
        controller.act(seen(2))
        until(hung.is_set)
        for step in range(3, 9):
            controller.act(seen(step))
        assert len(read(tmp_path).decisions[0]) == 2
        released.set()
    assert len(read(tmp_path).decisions[0]) == 8


def test_a_full_disk_warns_once_and_recording_resumes(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(recording, "_RETRY_AFTER_S", 0)
    with scripted(*[searched(1)] * 9)[0].controller(record=tmp_path) as controller:
        for episode in range(3):
            with monkeypatch.context() as patch:
                if episode < 2:
                    patch.setattr(Path, "open", full)
                assert [controller.act(seen(3 * episode + step))[0] for step in range(3)] == [1] * 3
                controller.reset()
    assert caplog.text.count("No space left") == 1
    assert [episode.observations[:, 1].tolist() for episode in read(tmp_path).decisions] == [[6, 7, 8]]


def test_what_cannot_be_recorded_is_said(tmp_path, caplog):
    (tmp_path / "file").touch()
    with pytest.raises(RhoplanError, match="cannot record in"):
        scripted()[0].controller(record=tmp_path / "file")
    with scripted(DOWN)[0].controller(record=tmp_path, fallback=[0]) as controller:
        controller.act(seen(0))
    assert "1 decisions were not recorded" in caplog.text


def test_recordings_must_agree_and_be_of_a_known_version(tmp_path):
    with pytest.raises(RhoplanError, match=r"4 steps in 20 ms, but .* 4 steps in 8 ms"):
        read(FIXTURE, record_two_episodes(tmp_path / "slow", ARM | {"period_s": 0.02}))
    (tmp_path / "new.csv").write_text(min(FIXTURE.iterdir()).read_text().replace('version": 1', 'version": 4'))
    with pytest.raises(RhoplanError, match="format_version 4; this release reads up to 3"):
        read(tmp_path / "new.csv")


def test_an_edited_recording_is_not_misread(tmp_path):
    text = min(FIXTURE.iterdir()).read_text()
    for edited in (text.replace("angle,speed[0]", "speed[0],angle"), f'"{text}'):
        (tmp_path / "edited.csv").write_text(edited)
        with pytest.raises(RhoplanError, match="delete that line and name the columns"):
            read(tmp_path)


def test_action_repeat_still_counts_the_robots_steps():
    corpus = read(FIXTURE, repeat=8)
    assert (corpus.interface.period_s, corpus.interface.action_repeat, len(corpus.decisions[0])) == (0.016, 8, 2)
    with pytest.raises(RhoplanError, match="multiple"):
        read(FIXTURE, repeat=6)


def test_each_row_has_its_time_since_the_episode_began(tmp_path, monkeypatch):
    now = [7.0]
    monkeypatch.setattr(controller_module, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    with scripted(*[searched(1)] * 6)[0].controller(record=tmp_path) as controller:
        for _ in range(2):
            for step, wait in enumerate([0.25, 0.5, 9]):
                controller.act(seen(step))
                now[0] += wait
            controller.reset()
    tables = [csv.DictReader(path.read_text().splitlines()[1:]) for path in sorted(tmp_path.iterdir())]
    assert [[float(row["time_s"]) for row in table] for table in tables] == [[0, 0.25, 0.75]] * 2


@pytest.mark.parametrize("time", ["0.0", "nan", "inf"])
def test_a_clock_that_does_not_rise_is_refused(tmp_path, time):
    (tmp_path / "edited.csv").write_text(min(TIMED.iterdir()).read_text().replace("0.016000000", time))
    with pytest.raises(RhoplanError, match="time_s does not rise"):
        read(tmp_path)


def test_the_folder_is_synced_once_a_file_has_its_name(tmp_path, monkeypatch):
    listings = []

    def fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            listings.append([path.name[0] != "." for path in tmp_path.iterdir()])

    monkeypatch.setattr(os, "fsync", fsync)
    record_two_episodes(tmp_path)
    assert listings == [[True], [True, True]]


@pytest.mark.parametrize(
    "name", ["=cmd", "+1", "-x", "@SUM(A1)", " =1", "a,=1", "a;=1", "a\t-1", 'a,"=1', "'=1", "a-b"]
)
def test_no_name_is_written_as_a_formula_and_each_is_read_back(tmp_path, name):
    model = ARM | {"observation": {name: [], "speed": [2]}, "action_names": [f"{name}!"], "angles": [name]}
    with scripted(*[searched(1)] * 3, model=model)[0].controller(record=tmp_path) as controller:
        for step in range(3):
            controller.act(seen(step))
    head = min(tmp_path.iterdir()).read_text().splitlines()[:2]
    cells = [cell for separator in ",;\t" for row in csv.reader(head, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip(' "').startswith(tuple("=+-@")) and "10.0" not in cell]
    interface = read(tmp_path).interface
    assert (interface.columns[0], interface.action_names, interface.kinds.angles) == (name, (f"{name}!",), (0,))
