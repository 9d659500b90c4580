import numpy as np
import pytest
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan_training.config import make_config
from rhoplan_training.models.heads import reward_r2, ridge_reward
from rhoplan_training.models.latent.export import export_graphs
from rhoplan_training.models.latent.network import LatentNetwork
from rhoplan_training.models.network import DEPTHS
from rhoplan_training.models.windows import Windows
from rhoplan_training.research.study import pixels, stability

SHAPE = make_config("smoke").model
INTERFACE = Interface(observation=(Entry(name="x", shape=(2,)),), action_low=(-1,), action_high=(1,))
RNG = np.random.default_rng(0)
OBSERVATIONS, ACTIONS = RNG.normal(size=(301, 2)).astype("f4"), RNG.uniform(-1, 1, (300, 1)).astype("f4")


@pytest.fixture
def model():
    torch.manual_seed(0)
    return LatentNetwork(2, 1, SHAPE).requires_grad_(False)


def test_an_untrained_model_is_the_identity_so_both_norms_are_one(model):
    files = export_graphs(model, {}, torch.randn(8, 2), torch.rand(8, 1))
    ones = pytest.approx(dict.fromkeys(DEPTHS, 1.0))
    assert stability.jacobian_norms(model, [(OBSERVATIONS, ACTIONS)]) == ones
    assert stability.latent_norms(files, [(OBSERVATIONS, ACTIONS)]) == ones


def test_jacobian_norms_match_finite_differences(model):
    for parameter in model.predictor.parameters():
        parameter.normal_(std=0.2)
    found = stability.jacobian_norms(model, [(OBSERVATIONS[:2], ACTIONS[:1])])
    z, action = model.encoder(torch.tensor(OBSERVATIONS[:1])).double(), torch.tensor(ACTIONS[:1]).double()
    predictor = model.predictor.double()
    slopes = (predictor(z + 1e-7 * torch.eye(8), action.expand(8, 1)) - predictor(z, action)) / 1e-7
    assert list(found.values()) == pytest.approx(torch.linalg.matrix_norm(slopes, 2).tolist(), rel=1e-3)


def test_the_ridge_head_explains_a_linear_reward_and_not_noise(model):
    def r2(rewards):
        train, heldout = (
            Windows(
                [
                    Episode(
                        OBSERVATIONS[start : start + 151], ACTIONS[start : start + 150], rewards[start : start + 150]
                    )
                ],
                INTERFACE,
                Normalisation.of(OBSERVATIONS),
                "cpu",
            )
            for start in (0, 150)
        )
        return reward_r2(model, ridge_reward(model, train), heldout)

    assert r2(3 * ACTIONS[:, 0] + 1) == pytest.approx(1, abs=1e-4)
    assert r2(np.random.default_rng(1).normal(size=300)) < 0.05


def test_training_and_the_audit_stack_the_same_pictures_within_an_episode():
    def episode(*shades):
        return Episode(np.array(shades, "u1")[:, None].repeat(pixels.PICTURE.size, 1), ACTIONS[: len(shades) - 1])

    first, second = episode(1, 2), episode(10, 20, 30, 40)
    features = pixels.PixelWindows([first, second], INTERFACE, "cpu").features_at(torch.arange(2, 6)).numpy()
    assert (255 * features[:, :: pixels.PICTURE.size]).round().tolist() == [
        [10, 10, 10],
        [20, 10, 10],
        [30, 20, 10],
        [40, 30, 20],
    ]
    assert np.array_equal(features, pixels.features_of(second.observations))
