"""An output folder that is read-only, full, or being written by another command."""

import errno
import os
import shutil
from pathlib import Path

import pytest

import rhoplan_zoo
from commands import refusal, train
from plants import import_arguments, linear_graph
from rhoplan.bundle.store import read_bundle, write_bundle
from rhoplan.errors import RhoplanError
from rhoplan_training.support.destination import reserved

MOONS, RINGS = (read_bundle(rhoplan_zoo.BUNDLES / name) for name in ("moons", "rings"))


@pytest.fixture(params=["build", "flow", "import", "calibrate"])
def command(request, tmp_path):
    """Each would train for long, or fail otherwise, if it got past its check of `models/out`."""
    out = tmp_path / "models/out"
    write_bundle(out, read_bundle(rhoplan_zoo.BUNDLES / "cartpole-swingup"))
    return {
        "build": ["build", tmp_path / "missing.csv", "--out", out],
        "flow": ["flow", "missing.csv", "--out", out],
        "import": import_arguments(out, tmp_path / "missing.onnx"),
        "calibrate": ["calibrate", out, "--env", "gym:Missing-v0"],
    }[request.param]


def failing(number):
    """Tests may run as root, whom no permission stops."""

    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


def test_a_read_only_folder_is_refused_before_any_work(command, monkeypatch):
    monkeypatch.setattr(Path, "touch", failing(errno.EROFS))
    assert refusal("rhoplan-train", *command).endswith("models/out: Read-only file system")
    monkeypatch.setattr(os, "access", lambda _, mode, **__: mode != os.W_OK)
    assert refusal("rhoplan-train", *command).endswith("models/out: it is read-only")


def test_a_second_command_into_one_folder_is_refused(command, tmp_path):
    with reserved(tmp_path / "models/out"):
        assert "another command is writing" in refusal("rhoplan-train", *command)
        assert "another command is writing" in refusal("rhoplan-train", *command)  # A refusal leaves the lock alone.


def test_a_finished_command_leaves_only_its_bundle(tmp_path):
    for _ in range(2):
        train(*import_arguments(tmp_path / "models/out", linear_graph(tmp_path / "plant.onnx")))
    assert [path.name for path in (tmp_path / "models").iterdir()] == ["out"]


@pytest.mark.parametrize(("owner", "step"), [(Path, "write_bytes"), (shutil, "copyfile")])
def test_a_full_disk_gets_one_line_and_leaves_the_old_bundle_alone(tmp_path, monkeypatch, owner, step):
    write_bundle(tmp_path / "out", MOONS)
    for index in range(20):
        (tmp_path / f"out/notes-{index}.txt").write_text("mine")
    monkeypatch.setattr(owner, step, failing(errno.ENOSPC))
    with pytest.raises(RhoplanError, match=r"out, which is left as it was: (\[Errno 28] )?No space left on device$"):
        write_bundle(tmp_path / "out", RINGS)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert read_bundle(tmp_path / "out").files == MOONS.files


def test_an_interruption_between_the_two_renames_keeps_the_old_bundle(tmp_path, monkeypatch):
    def rename(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return path.replace(target)

    write_bundle(tmp_path / "out", MOONS)
    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        write_bundle(tmp_path / "out", RINGS)
    assert read_bundle(tmp_path / "out").files == MOONS.files
