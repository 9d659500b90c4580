"""Models that train in a stack, against the ordinary trainer."""

import numpy as np
import pytest
import torch

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan_training.config import make_config
from rhoplan_training.models.latent.fit import fit, kept_files
from rhoplan_training.models.windows import Windows
from rhoplan_training.research.study import stack
from rhoplan_training.support import checkpoint

SHARED = {"steps": 7, "warmup": 2, "checkpoints": 2, "decoder_weight": 0, "reward_weight": 0}
UNLIKE = (
    {},
    {"model": {"exits": "whole"}, "fit": {"anneal": False, "shallow_losses": "sum", "weight_decay": 0.5}},
    {"fit": {"deep_sup_first_step_only": True, "variance_weight": 1, "covariance_weight": 0.04, "rate": 1e-3}},
)


def member(folder, seed, settings, **shared):
    """Its observation has 2 + 4 × seed numbers, and its episodes are short enough for windows to run past them."""
    rng, features, actions = np.random.default_rng(seed), 2 + 4 * seed, 1 + seed
    episodes = [Episode(rng.normal(size=(9, features)), rng.uniform(-1, 1, (8, actions))) for _ in range(3 + seed)]
    interface = Interface(
        observation=(Entry(name="x", shape=(features,)),), action_low=(-1,) * actions, action_high=(1,) * actions
    )
    windows = Windows(episodes, interface, Normalisation.of(episodes[0].observations), "cpu")
    config = make_config("smoke", {"fit": SHARED | shared}, settings)
    return stack.Member(windows, config.model, config.fit, seed, folder / f"{seed}.safetensors")


def members(folder, **shared):
    return [member(folder, seed, settings, **shared) for seed, settings in enumerate(UNLIKE)]


def moves(each):
    """How far every weight has gone from its start, at each step that was kept."""
    model, found = each.new_model(), []
    start = torch.nn.utils.parameters_to_vector(model.parameters())
    for file in kept_files(each.checkpoint, each.config).values():
        checkpoint.load_checkpoint(file, {"model": model})
        found.append(torch.nn.utils.parameters_to_vector(model.parameters()) - start)
    return torch.stack(found)


@pytest.mark.parametrize(("k", "bfloat16", "within"), [(4, False, 1e-3), (1, True, 0.1)])
def test_each_model_of_a_stack_ends_where_it_would_alone(tmp_path, monkeypatch, k, bfloat16, within):
    monkeypatch.setattr(stack, "_STEPS_AT_ONCE", 3)
    together, alone = (members(tmp_path / name, k=k, bfloat16=bfloat16) for name in "ab")
    stack.fit_together(together, tmp_path / "stack")
    for stacked, single in zip(together, alone, strict=True):
        fit(*single)
        assert len(moves(single)) == 2
        assert (moves(stacked) - moves(single)).norm() < within * moves(single).norm()


def test_a_stopped_stack_resumes_to_the_same_weights_beside_one_that_diverges(tmp_path, monkeypatch):
    unbroken, stopped = (members(tmp_path / name, k=1) for name in "ab")
    stopped[2] = member(tmp_path / "b", 2, {"fit": {"rate": 1e30}}, k=1)
    stack.fit_together(unbroken, tmp_path / "stack")

    def stop(*arguments):
        checkpoint.save_checkpoint(*arguments)
        if arguments[2]["step"] == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(checkpoint.SaveTimer, "due", lambda _: True)
    monkeypatch.setattr(stack, "save_checkpoint", stop)
    with pytest.raises(KeyboardInterrupt):
        stack.fit_together(stopped, tmp_path / "stack")
    stack.fit_together(stopped, tmp_path / "stack")  # Starting over would be stopped again.
    assert torch.equal(moves(stopped[0]), moves(unbroken[0])) and torch.equal(moves(stopped[1]), moves(unbroken[1]))
    assert not moves(stopped[2]).isfinite().all() and not (tmp_path / "stack").exists()
