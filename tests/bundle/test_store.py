import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rhoplan
from rhoplan.bundle.episodes import load_episodes
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.errors import BadBundle
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.support.checkpoint import load_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURES / "world-model-v1", tmp_path / "mine")


def edit(**changes):
    def apply(folder):
        path = folder / "manifest.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return apply


def swap_graphs(folder):
    bundle = read_bundle(folder)
    write_bundle(folder, seal("mine", bundle.manifest, {**bundle.files, "encoder.onnx": bundle.files["decoder.onnx"]}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "exit_06.onnx").unlink(), "exit_06.onnx: No such file"),
        (lambda folder: (folder / "weights.bin").write_bytes(b"version https://git-lfs"), "weights.bin does not match"),
        (lambda folder: (folder / "manifest.json").write_text("{"), "not JSON"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "not a JSON object"),
        (edit(format_version=99), "format_version is '99'"),
        (edit(kind="robot"), "kind is 'robot'"),
        (edit(files={}), "does not list"),
        (edit(files={"../outside": "0"}), "files"),
        (edit(depths=[12, 2]), "depths must rise"),
        (swap_graphs, "do not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_bundle_is_refused_by_name(folder, damage, cause):
    damage(folder)
    with pytest.raises(BadBundle, match=f"bundle 'mine' is refused: .*{cause}"):
        rhoplan.load(folder)


def test_a_loaded_bundle_does_not_depend_on_its_folder(folder):
    model = rhoplan.load(folder)
    shutil.rmtree(folder)
    assert model.diagnose().rho == rhoplan.load(FIXTURES / "world-model-v1").diagnose().rho


def test_a_version_1_data_set_opens_whole():
    dataset = Dataset.load(FIXTURES / "dataset-v1")
    (train,), (heldout,) = dataset.train, dataset.heldout
    assert (train.observations.tolist(), train.actions.tolist()) == ([[0], [1], [3]], [[1], [2]])
    assert (train.rewards.tolist(), train.terminated, heldout.terminated) == ([0.5, 1.5], True, False)
    assert (dataset.interface.kinds.angles, dataset.warnings) == ((0,), ("a warning",))


def test_a_version_1_checkpoint_opens_whole():
    layer = torch.nn.Linear(1, 1, bias=False)
    optimiser = torch.optim.Adam(layer.parameters())
    assert load_checkpoint(FIXTURES / "checkpoint-v1.safetensors", {"layer": layer, "adam": optimiser}) == {"step": 1}
    assert layer.weight.item() == pytest.approx(1.999)
    assert optimiser.state[layer.weight]["exp_avg"].item() == pytest.approx(0.3)


def test_angles_wrap_and_earlier_frames_enter_as_differences():
    entries = Entry(name="q"), Entry(name="x")
    interface = Interface(observation=entries, action_low=(0,), action_high=(1,), kinds={"angles": [0]}, frames=2)
    observations = np.array([[0, 1.0], [np.pi / 2 - 4 * np.pi, 3.0]])
    np.testing.assert_allclose(interface.features(observations), [[0, 1, 1, 0, 0, 0], [1, 3, 0, 1, 2, -1]], atol=1e-12)
    np.testing.assert_allclose(interface.unframe(interface.frame(observations)), [[0, 1], [np.pi / 2, 3]])


def test_a_constant_column_is_not_blown_up():
    scaling = Normalisation.of(np.full((1000, 1), 0.1))
    assert scaling.apply(np.array([[0.2]])) == pytest.approx(0.1)
    assert Normalisation.of(4e6 + np.linspace(0, 1, 1000)[:, None]).scale == pytest.approx([0.289], abs=1e-3)


@pytest.mark.parametrize(("kind", "following"), [("graph", [1.65, 2.2]), ("derivative", [1.645, 2.3])])
def test_a_version_2_import_opens_whole(kind, following):
    model = rhoplan.load(FIXTURES / f"imported-v2-{kind}")
    plan = model.plan([1, 2], goal=[0, 0], action_low=1, action_high=1, predict=True)
    assert plan.predicted_observations[0] == pytest.approx(following, abs=1e-4)


def test_a_version_3_import_keeps_its_invariant_column():
    plan = rhoplan.load(FIXTURES / "imported-v3-graph").plan(
        [7e6, 2], goal=[0, 0], action_low=1, action_high=1, predict=True
    )
    assert plan.predicted_observations[0] - [7e6, 0] == pytest.approx([0.65, 2.2], abs=1e-4)


def test_a_format_2_calibration_without_a_prior_is_not_claimed(tmp_path):
    folder = shutil.copytree(FIXTURES / "world-model-v3-state", tmp_path / "mine")
    assert rhoplan.load(folder).plan([0, 0, 0]).settings.calibrated
    edit(format_version=2)(folder)
    assert not rhoplan.load(folder).plan([0, 0, 0]).settings.calibrated


def test_format_1_is_migrated_in_memory_with_the_goal_units_that_it_had(folder):
    before = (folder / "manifest.json").read_bytes()
    manifest, heldout = read_bundle(folder).manifest, load_episodes(folder / "heldout.npz")
    standard = manifest.normalisation.apply(np.concatenate([episode.observations for episode in heldout]))
    units = np.maximum(np.ptp(standard, axis=0) / 2, 1) * manifest.normalisation.scale
    assert (manifest.format_version, manifest.search.smoothing, manifest.search.caution) == (4, 0, 0)
    assert manifest.goal_units == pytest.approx(units, rel=1e-5) and not manifest.calibration.outdated
    assert (folder / "manifest.json").read_bytes() == before


def test_a_format_1_calibration_without_a_prior_is_not_claimed(folder):
    assert rhoplan.load(folder).plan([1, 0, 0]).settings.calibrated
    edit(heads=["reward"])(folder)
    assert not rhoplan.load(folder).plan([1, 0, 0]).settings.calibrated
