import numpy as np
import pytest
import torch

from kills import Killed, kill_after
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan.runtime.exits import Exits
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.config import make_config
from rhoplan_training.models.latent import fit
from rhoplan_training.models.latent.export import export_graphs
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.windows import Windows
from rhoplan_training.support.graphs import count_macs

SMOKE = make_config("smoke", {"fit": {"steps": 8}})
WHOLE = SMOKE.model.model_copy(update={"exits": "whole"})
INTERFACE = Interface(observation=(Entry(name="x"),), action_low=(-1,), action_high=(1,))


def counting(first, length, terminated=False):
    """Observation, action and reward all tell which row they are."""
    rows = np.arange(first, first + length + 1, dtype=np.float32)
    return Episode(rows[:, None], rows[:-1, None], rows[:-1], terminated)


@pytest.fixture
def windows():
    return Windows([counting(0, 2), counting(10, 7)], INTERFACE, Normalisation(mean=(0,), scale=(1,)), "cpu")


def test_a_window_stays_inside_its_episode_with_actions_aligned(windows):
    batch = windows.batch(seed=0, step=0, size=200, k=4)
    valid = batch.valid.bool()
    assert torch.equal(batch.actions[valid], batch.features[:-1][valid])
    assert torch.equal(batch.features[1:][valid], batch.features[:-1][valid] + 1)
    assert set(batch.features[0, :, 0].tolist()) == {0, 1, *range(10, 17)}
    assert batch.valid[:, batch.features[0, :, 0] == 0].sum(dim=0).unique().tolist() == [2]


def test_twins_see_the_same_data_in_the_same_order(windows):
    for step in range(3):
        assert torch.equal(windows.batch(5, step, 16, k=1).features, windows.batch(5, step, 16, k=4).features[:2])
    assert not torch.equal(windows.batch(5, 0, 16, k=1).features, windows.batch(5, 1, 16, k=1).features)


def test_first_step_only_changes_the_shallow_terms_alone(windows):
    model = LatentNetwork(1, 1, SMOKE.model)
    for parameter in model.predictor.parameters():
        torch.nn.init.normal_(parameter, std=0.2)

    def terms(k, first_only):
        config = SMOKE.fit.model_copy(update={"k": k, "deep_sup_first_step_only": first_only})
        found = fit.loss_terms(
            model, torch.nn.ModuleDict(), windows.batch(0, 0, 16, k), fit.LossWeights.of(config, "cpu")
        )
        return {name: value.item() for name, value in found.items()}

    ablated, standard, single = terms(4, True), terms(4, False), terms(1, False)
    assert ablated["latent"] == pytest.approx(standard["latent"])
    for name in ("deep_supervision", "distillation"):
        assert ablated[name] == pytest.approx(single[name]) and ablated[name] != pytest.approx(standard[name])


def test_summing_makes_the_shallow_terms_five_times_as_large(windows):
    model, batch = LatentNetwork(1, 1, WHOLE), windows.batch(0, 0, 16, 4)
    averaged, summed = (
        fit.loss_terms(model, torch.nn.ModuleDict(), batch, fit.LossWeights.of(config, "cpu"))
        for config in (SMOKE.fit, SMOKE.fit.model_copy(update={"shallow_losses": "sum"}))
    )
    ratios = {name: (summed[name] / averaged[name]).item() for name in averaged}
    assert ratios == pytest.approx(dict.fromkeys(averaged, 1) | {"deep_supervision": 5, "distillation": 5})


def test_exits_that_predict_the_whole_latent_export_without_adding_z():
    model = LatentNetwork(1, 1, WHOLE).requires_grad_(False)
    for depth, each in zip(DEPTHS, model.predictor.exits, strict=True):
        each[1].weight.zero_()
        each[1].bias.fill_(depth)
    exits = Exits(export_graphs(model, {}, torch.randn(8, 1), torch.rand(8, 1)), RuntimeOptions())
    for depth in DEPTHS:
        assert (exits.step(np.ones((3, 8), "f4"), np.ones((3, 1), "f4"), depth) == depth).all()


def test_a_killed_fit_resumes_to_the_same_weights(windows, tmp_path, monkeypatch):
    unbroken = fit.fit(windows, SMOKE.model, SMOKE.fit, 0, tmp_path / "a")
    kill_after(monkeypatch, fit, saves=3)
    with pytest.raises(Killed):
        fit.fit(windows, SMOKE.model, SMOKE.fit, 0, tmp_path / "b")
    resumed = fit.fit(windows, SMOKE.model, SMOKE.fit, 0, tmp_path / "b")
    torch.testing.assert_close(resumed.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


def test_bfloat16_trains_to_nearly_the_same_error(windows):
    errors = []
    for bfloat16 in (False, True):
        fitter = fit.Fitter(windows, SMOKE.model, SMOKE.fit.model_copy(update={"bfloat16": bfloat16}), 0)
        errors.append([fitter.step(number) for number in range(8)][-1])
    assert errors[0] != errors[1] == pytest.approx(errors[0], rel=0.02)


def test_the_paper_profile_costs_what_the_paper_says():
    files = export_graphs(LatentNetwork(17, 6, make_config("paper").model), {}, torch.randn(8, 17), torch.rand(8, 6))
    assert count_macs(files["exit_02.onnx"]) == pytest.approx(0.57e6, rel=0.02)
    assert count_macs(files["exit_12.onnx"]) == pytest.approx(3.19e6, rel=0.02)
