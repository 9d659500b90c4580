"""What writing a bundle replaces, what it keeps, and what a kill or a power cut leaves."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rhoplan_zoo
from commands import refusal
from plants import import_arguments, imported, linear_graph
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.errors import RhoplanError
from rhoplan_training.support.destination import locked, reserved
from rhoplan_training.support.files import replacing

MOONS, RINGS, DRONE = (read_bundle(rhoplan_zoo.BUNDLES / name) for name in ("moons", "rings", "drone"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("text", ['{"name": "My app", "icons": []}', '{"kind": "flow"}', "[]", "{", ""])
def test_another_programs_manifest_is_not_replaced(tmp_path, text):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/manifest.json").write_text(text)
    message = refusal("rhoplan-train", *import_arguments(tmp_path / "app", linear_graph(tmp_path / "g.onnx")))
    assert "is not a bundle" in message
    with pytest.raises(RhoplanError, match="is not a bundle"):
        write_bundle(tmp_path / "app", MOONS)
    assert contents(tmp_path / "app") == {"manifest.json": text.encode()}


def test_the_older_bundles_files_go_and_the_users_own_stay(tmp_path):
    out, own = tmp_path / "out", {"notes.txt": b"1", "logs/step.onnx": b"2", "report.html": b"3", "mine.onnx": b"4"}
    write_bundle(out, DRONE)
    (out / "logs").mkdir()
    for name, content in {**own, "force.onnx": b"5"}.items():
        (out / name).write_bytes(content)
    write_bundle(out, MOONS)
    found = contents(out)
    assert found == {**MOONS.files, **own, "force.onnx.1.orig": b"5", "manifest.json": found["manifest.json"]}


def test_a_build_report_stays_only_with_its_model(smoke, tmp_path):
    out = shutil.copytree(smoke[0], tmp_path / "out")
    built = read_bundle(out)
    write_bundle(out, seal("out", built.manifest.model_copy(update={"calibration": None}), built.files))
    assert (out / "report.html").exists()
    write_bundle(out, DRONE)
    assert not (out / "report.html").exists()


KILLED = """
import os, pathlib, sys
import rhoplan_zoo
from rhoplan.bundle.store import read_bundle, write_bundle
rename = pathlib.Path.rename
def dying(path, target):
    if (path.name, "before") == tuple(sys.argv[2:]): os._exit(9)
    rename(path, target)
    if (path.name, "after") == tuple(sys.argv[2:]): os._exit(9)
pathlib.Path.rename = dying
write_bundle(pathlib.Path(sys.argv[1]), read_bundle(rhoplan_zoo.BUNDLES / "rings"))
"""


@pytest.mark.parametrize(
    ("moment", "survivor"),
    [("out before", MOONS), ("out after", MOONS), ("new after", RINGS)],
    ids=["unmoved", "between", "swapped"],
)
def test_the_next_command_clears_up_after_a_killed_write_and_loses_nothing(tmp_path, moment, survivor):
    models = tmp_path / "models"
    write_bundle(models / "out", MOONS)
    (models / "out/notes.txt").write_text("mine")
    (models / ".out.settings/mine").mkdir(parents=True)
    assert subprocess.run([sys.executable, "-c", KILLED, models / "out", *moment.split()]).returncode == 9
    left = set(models.iterdir())
    with locked(models / "out"), reserved(models / "other"):  # As if that write were still alive.
        assert left <= set(models.iterdir())
    again = shutil.copytree(models, tmp_path / "again")
    imported(models / "other", linear_graph(tmp_path / "g.onnx"))
    assert sorted(path.name for path in models.iterdir()) == [".out.settings", "other", "out"]
    assert read_bundle(models / "out").files == survivor.files
    write_bundle(again / "out", RINGS)
    assert sorted(path.name for path in again.iterdir()) == [".out.settings", "out"]
    assert (models / "out/notes.txt").read_text() == (again / "out/notes.txt").read_text() == "mine"


@pytest.fixture
def events(monkeypatch):
    """The inode of each sync, and the name of each rename's target, in order."""
    found = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: found.append(os.fstat(descriptor).st_ino))
    for name in ("rename", "replace"):
        monkeypatch.setattr(Path, name, lambda path, target: found.append(target.name) or os.rename(path, target))  # noqa: PTH104
    return found


def test_every_file_is_synced_before_the_old_bundle_moves_and_the_parent_after(tmp_path, events):
    out = tmp_path / "out"
    write_bundle(out, MOONS)
    (out / "notes.txt").write_text("mine")
    events.clear()
    write_bundle(out, RINGS)
    assert {path.stat().st_ino for path in (out, *out.iterdir())} <= set(events[: events.index("old")])
    assert events[-2:] == ["out", tmp_path.stat().st_ino]


def test_a_single_file_is_synced_in_the_same_way(tmp_path, events):
    with replacing(tmp_path / "checkpoint") as partial:
        partial.write_text("whole")
    assert events == [(tmp_path / "checkpoint").stat().st_ino, "checkpoint", tmp_path.stat().st_ino]
