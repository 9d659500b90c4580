"""Bundles whose files are huge, endless or packed. Huge files are sparse, so they cost no disk."""

import io
import os
import shutil
import tracemalloc
import zipfile
from pathlib import Path

import pytest

import rhoplan_zoo
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.engine.catalog import Catalog
from rhoplan.engine.messages import Limits
from rhoplan.errors import BadBundle, RhoplanError
from rhoplan.runtime.graph import RuntimeOptions

MOONS = read_bundle(rhoplan_zoo.BUNDLES / "moons")


@pytest.mark.parametrize(
    ("file", "size", "cause"),
    [
        ("weights.bin", 1_500_000_000, "most in weights.bin, and the limit is 536,870,912"),
        ("weights.bin", 50_000_000, "weights.bin does not match its hash"),
        ("manifest.json", 50_000_000, "manifest.json has 50,000,000 bytes, and the limit is"),
    ],
)
def test_a_huge_damaged_file_is_never_held_and_the_good_bundles_start(tmp_path, file, size, cause):
    for name in ("damaged", "good"):
        write_bundle(tmp_path / name, MOONS)
    os.truncate(tmp_path / "damaged" / file, size)
    tracemalloc.start()
    try:
        catalog = Catalog.of_folders([tmp_path], RuntimeOptions(), Limits())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 25_000_000
    assert list(catalog.engines) == ["good"] and cause in catalog.refused["damaged"]


@pytest.mark.parametrize("step", ["rhoplan.bundle.store.migrate", "rhoplan.engine.catalog.WorldModelEngine.__init__"])
def test_a_bundle_that_does_not_fit_in_memory_stops_no_other(tmp_path, monkeypatch, step):
    def exhausted(first, *_):
        if not isinstance(first, dict) or first["kind"] == "world_model":
            raise MemoryError
        return first

    shutil.copytree(Path(__file__).parents[1] / "fixtures/imported-v2-graph", tmp_path / "big")
    write_bundle(tmp_path / "good", MOONS)
    monkeypatch.setattr(step, exhausted)
    catalog = Catalog.of_folders([tmp_path], RuntimeOptions(), Limits())
    assert list(catalog.engines) == ["good"] and "does not fit in memory" in catalog.refused["big"]


def test_a_device_in_place_of_a_file_is_refused(tmp_path):
    write_bundle(tmp_path / "out", MOONS)
    (tmp_path / "out/weights.bin").unlink()
    (tmp_path / "out/weights.bin").symlink_to(os.devnull)
    with pytest.raises(BadBundle, match=r"weights\.bin is not a regular file"):
        read_bundle(tmp_path / "out")


def test_an_archive_counts_as_it_unpacks_and_nothing_unreadable_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr("rhoplan.bundle.sizes.MAX_BYTES", 10**6)
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("observations.npy", bytes(2 * 10**6))
    write_bundle(tmp_path / "out", seal("out", MOONS.manifest, {**MOONS.files, "heldout.npz": packed.getvalue()}))
    with pytest.raises(BadBundle, match="unpacks to 2,000,000 bytes"):
        read_bundle(tmp_path / "out")
    for extra in ({"more.bin": bytes(10**6)}, {f"f{number}": b"" for number in range(256)}):
        with pytest.raises(RhoplanError, match=r"left as it was: .* and the limit is"):
            write_bundle(tmp_path / "out", seal("out", MOONS.manifest, {**MOONS.files, **extra}))
