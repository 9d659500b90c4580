"""Bundles that are added, replaced, damaged and removed while a server runs."""

import os
import shutil
from pathlib import Path

import pytest

import rhoplan_zoo
from rhoplan.bundle.interface import Entry, Normalisation
from rhoplan.bundle.kinds import Kinds
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.engine.catalog import Catalog
from rhoplan.engine.messages import Limits
from rhoplan.errors import UnknownModel
from rhoplan.runtime.graph import RuntimeOptions

MOONS, RINGS = (read_bundle(rhoplan_zoo.BUNDLES / name) for name in ("moons", "rings"))
CARTPOLE = read_bundle(rhoplan_zoo.BUNDLES / "cartpole-swingup")
PARTS, PERIOD_S = CARTPOLE.manifest.interface.observation, CARTPOLE.manifest.interface.period_s


def cartpole_with(manifest=None, **changes):
    interface = CARTPOLE.manifest.interface.model_copy(update=changes)
    fields = {"interface": interface, **(manifest or {})}
    return seal("robot", CARTPOLE.manifest.model_copy(update=fields), CARTPOLE.files)


@pytest.fixture
def catalog(tmp_path):
    """`toy` is in both parents, and the later one's is served."""
    write_bundle(tmp_path / "zoo/toy", RINGS)
    write_bundle(tmp_path / "own/toy", MOONS)
    return Catalog.of_folders([tmp_path / "zoo", tmp_path / "own"], RuntimeOptions(), Limits())


def test_only_what_changed_is_loaded(catalog, tmp_path):
    assert catalog.refresh() == []
    write_bundle(tmp_path / "own/new", RINGS)
    write_bundle(tmp_path / "own/.unfinished", RINGS)
    write_bundle(tmp_path / "own" / os.fsdecode(b"not-text-\xff"), RINGS)
    assert [engine.name for engine in catalog.refresh()] == ["new"]
    write_bundle(tmp_path / "own/toy", RINGS)
    assert [(engine.name, engine.version) for engine in catalog.refresh()] == [("toy", RINGS.version)]


def test_a_damaged_bundle_leaves_the_old_one_until_it_is_mended_in_place(catalog, tmp_path):
    write_bundle(tmp_path / "own/toy", RINGS)
    (tmp_path / "own/toy/weights.bin").write_bytes(b"half copied")
    assert catalog.refresh() == []
    assert catalog.get("toy").version == MOONS.version
    assert "weights.bin does not match" in catalog.refused["toy"]
    (tmp_path / "own/toy/weights.bin").write_bytes(RINGS.files["weights.bin"])
    catalog.refresh()
    assert (catalog.get("toy").version, catalog.refused) == (RINGS.version, {})


@pytest.mark.parametrize("missing", ["own/toy", "own"])
def test_a_folder_may_be_missing_for_an_instant(catalog, tmp_path, missing):
    (tmp_path / missing).rename(tmp_path / "aside")
    catalog.refresh()
    assert catalog.get("toy").version == MOONS.version


def test_a_folder_that_stays_missing_gives_way_to_its_namesake_and_then_to_nothing(catalog, tmp_path):
    shutil.rmtree(tmp_path / "own/toy")
    catalog.refresh(grace_s=0)
    assert catalog.get("toy").version == RINGS.version
    write_bundle(tmp_path / "own/toy", MOONS)
    catalog.refresh()
    assert catalog.get("toy").version == MOONS.version
    for parent in ("zoo", "own"):
        shutil.rmtree(tmp_path / parent / "toy")
    catalog.refresh(grace_s=0)
    with pytest.raises(UnknownModel, match="the models are none"):
        catalog.get("toy")


@pytest.mark.parametrize(
    ("successor", "cause"),
    [
        (cartpole_with(observation=PARTS[::-1]), "its observation is"),
        (cartpole_with(observation=(Entry(name="state", shape=(5,)),)), "its observation is"),
        (cartpole_with(period_s=2 * PERIOD_S), "its period_s is"),
        (cartpole_with(period_s=None), "its period_s is"),
        (cartpole_with(action_repeat=1), "its action_repeat is"),
        (cartpole_with(action_names=("pull",)), "its action_names is"),
        (cartpole_with(action_high=(200.0,)), "its action_high is"),
        (cartpole_with(action_low=(-0.5,)), "its action_low is"),
        (cartpole_with({"goal": (1.0, None, None, None, None)}), "its default task is"),
        (cartpole_with({"extent": None}), "it has no data"),
        (cartpole_with({"heads": ("reward", "value")}), "it has no preset 'policy'"),
        (MOONS, "its kind is"),
    ],
)
def test_a_bundle_that_running_robots_would_misread_is_refused(catalog, tmp_path, successor, cause):
    served = cartpole_with(action_names=("push",))
    write_bundle(tmp_path / "own/robot", served)
    catalog.refresh()
    write_bundle(tmp_path / "own/robot", successor)
    assert catalog.refresh() == []
    assert catalog.get("robot").version == served.version
    assert cause in catalog.refused["robot"]
    write_bundle(tmp_path / "own/robot", cartpole_with(period_s=1.001 * PERIOD_S, action_high=(1 + 1e-7,)))
    assert (len(catalog.refresh()), catalog.refused) == (1, {})


def test_a_bundle_in_which_a_column_has_become_an_angle_is_refused(catalog, tmp_path):
    cart = read_bundle(Path(__file__).parents[1] / "fixtures/imported-v2-graph")
    write_bundle(tmp_path / "own/robot", cart)
    catalog.refresh()
    changes = {
        "interface": cart.manifest.interface.model_copy(update={"kinds": Kinds(angles=(0,))}),
        "normalisation": Normalisation(mean=(0,) * 3, scale=(1,) * 3),
        "goal_units": (1.0,) * 3,
    }
    write_bundle(tmp_path / "own/robot", seal("robot", cart.manifest.model_copy(update=changes), cart.files))
    assert catalog.refresh() == []
    assert "its angles is" in catalog.refused["robot"]


def test_neither_an_absence_nor_small_steps_get_another_robots_bundle_in(catalog, tmp_path):
    for share, loaded in ((1, 1), (1.015, 1), (1.03, 0)):
        write_bundle(tmp_path / "own/robot", cartpole_with(period_s=share * PERIOD_S))
        assert len(catalog.refresh()) == loaded
    shutil.rmtree(tmp_path / "own/robot")
    catalog.refresh(grace_s=0)
    write_bundle(tmp_path / "own/robot", cartpole_with(action_high=(200.0,)))
    assert catalog.refresh() == []
    assert "its action_high is" in catalog.refused["robot"]


def test_a_volumes_own_folders_are_not_bundles(catalog, tmp_path):
    for name in ("lost+found", "@eaDir", "half-copied"):
        (tmp_path / "own" / name).mkdir()
    catalog.refresh()
    assert list(catalog.refused) == ["half-copied"]


def test_a_removed_bundle_is_dropped_even_if_its_namesake_cannot_take_over(catalog, tmp_path):
    write_bundle(tmp_path / "zoo/toy", CARTPOLE)
    shutil.rmtree(tmp_path / "own/toy")
    catalog.refresh(grace_s=0)
    with pytest.raises(UnknownModel, match="its kind is"):
        catalog.get("toy")
