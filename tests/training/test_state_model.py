"""The state model: what it finds in a log, its graphs, and rounds of training. The plants' answers are known."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch

import rhoplan
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.store import read_bundle, write_bundle
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions
from rhoplan_training.config import make_config
from rhoplan_training.episodes.analysis.exogenous import exogenous_columns
from rhoplan_training.episodes.analysis.feedback import _answers_readings
from rhoplan_training.episodes.analysis.tape import Tape
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.episodes.logs.split import hold_out
from rhoplan_training.models.experience import Experience
from rhoplan_training.models.heads import train_heads
from rhoplan_training.models.refit import _descend
from rhoplan_training.models.state import fit as fitting
from rhoplan_training.models.state import trainer as training
from rhoplan_training.models.state.blocks import run_blocks
from rhoplan_training.models.state.sampler import Sampler, clearly_worse
from rhoplan_training.models.state.search import dead_time
from rhoplan_training.models.state.structure import find_structure
from rhoplan_training.models.state.trainer import StateTrainer
from rhoplan_training.models.trainer import Declared
from rhoplan_training.rounds.first import FirstRound, Source
from rhoplan_training.support.checkpoint import SaveTimer

DEAD_TIME = 7


def logged(advance, state, observed, noise=0.0, decisions=3000, seed=0, **fields):
    """A data set of one run under random held actions. `advance` takes the state and all the actions so far."""
    rng = np.random.default_rng(seed)
    actions = np.repeat(rng.uniform(-1, 1, decisions), rng.integers(1, 12, decisions))[:decisions]
    states = [state]
    for at in range(decisions):
        states.append(advance(states[-1], np.r_[np.zeros(30), actions[max(0, at - 30) : at + 1]]))
    seen = np.array(states, float)[:, : len(observed)] + noise * rng.normal(size=(decisions + 1, len(observed)))
    interface = Interface(
        observation=[Entry(name=name) for name in observed], action_low=[-1], action_high=[1], **fields
    )
    return Dataset(interface, *hold_out([Episode(seen, actions[:, None])], 1))


def cart(state, actions, gain=0.3):
    """Free to roll, with a drag that is not linear. Its command arrives late."""
    x, v = state
    v += gain * actions[-1 - DEAD_TIME] - 0.1 * v - 0.1 * v * abs(v)
    return x + 0.1 * v, v


def pendulum(state, actions):
    angle, speed = state
    speed += 0.3 * actions[-1] - 0.2 * np.sin(angle) - 0.02 * speed
    return angle + 0.1 * speed, speed


def tank(state, actions):
    return (0.96 * state[0] + 0.1 * actions[-1 - 18],)


def structure_of(dataset):
    return find_structure(Tape(dataset.train, dataset.interface), 48)


def test_a_state_that_is_observed_whole_needs_no_past():
    found = structure_of(logged(pendulum, (0, 0), ["angle", "speed"], kinds={"angles": [0]}))
    assert (found.layout.history, found.invariant) == (0, ())


def test_a_speed_that_is_not_observed_needs_past_changes():
    assert structure_of(logged(pendulum, (0, 0), ["angle"], kinds={"angles": [0]})).layout.changes >= 1


def test_a_long_dead_time_is_found_through_noise_and_a_level_that_drains_is_not_invariant():
    found = structure_of(logged(tank, (0,), ["level"], noise=0.05))
    assert found.layout.dead in ((17,), (18,))
    assert 18 <= found.layout.actions <= 24 and found.layout.changes >= 1 and found.invariant == ()


@pytest.mark.parametrize(
    ("slopes", "expected"), [([0] * 6 + [1] * 15, 6), ([0] * 6 + [1] + [0] * 14, 6), ([1] * 19 + [3, 1], 0)]
)
def test_a_late_kink_in_a_step_response_is_no_dead_time(slopes, expected):
    model = SimpleNamespace(  # Its state is the time.
        layout=SimpleNamespace(actions=10),
        encoder=lambda known: known,
        changes=lambda z, action: [slopes[int(z[0])] * action],
        advance=lambda z, *_: z + 1,
    )
    assert dead_time(model, torch.zeros(1, 1), torch.ones(1, 1), 1) == pytest.approx(expected, abs=1)


def test_a_position_is_invariant_but_not_its_speed_a_constant_or_one_of_two_copies():
    assert structure_of(logged(cart, (0, 0), ["x", "v"], noise=0.002)).invariant == (0,)
    copied = logged(lambda state, actions: (*tank(state, actions) * 2, 5), (0, 0, 5), ["level", "again", "constant"])
    assert structure_of(copied).invariant == ()


@pytest.mark.parametrize(
    ("advance", "invariant"),
    [
        (lambda state, actions: (state[0] + 0.1 * state[1], state[1] + 0.1 * (actions[-1] - 0.5 * state[1])), (0,)),
        (lambda state, actions: state + 0.02 * (np.r_[1 + 0.8 * actions[-1], state[0] ** 0.5] - np.sqrt(state)), ()),
    ],
    ids=["a rover's slow speed", "two slow tanks"],
)
def test_a_level_that_drains_slowly_is_not_invariant(advance, invariant):
    assert structure_of(logged(advance, np.ones(2), ["first", "second"], 1e-4)).invariant == invariant


def test_an_observation_that_no_action_reaches_looks_like_a_disturbance():
    rng = np.random.default_rng(1)

    def room(state, actions):
        return 0.9 * state[0] + 0.1 * (state[1] + actions[-1]), 0.98 * state[1] + rng.normal(0, 0.1)

    weather, swing = logged(room, (0, 0), ["inside", "outside"], 0.002), logged(pendulum, (0, 0), ["angle", "speed"])
    assert [exogenous_columns(Tape(each.train, each.interface)) for each in (weather, swing)] == [[1], []]


def test_a_linear_plant_is_served_its_linear_model(tmp_path):
    dataset = logged(lambda state, actions: (0.9 * state[0] + 0.1 * actions[-1],), (0,), ["y"], 0.01, decisions=600)
    build = FirstRound(StateTrainer, Source("log", dataset), config(steps=30), tmp_path)
    assert not build.fitted.network.exits.any()


def test_the_written_out_gradient_is_the_numerical_one():
    torch.manual_seed(0)
    shapes = (3, 2), (3, 2, 4), (3, 4), (3, 4, 2)
    assert torch.autograd.gradcheck(
        run_blocks, [torch.randn(each, dtype=torch.float64).requires_grad_() for each in shapes]
    )


def config(**fit):
    settings = {"k": 3, "steps": 200, "batch": 64, "rate": 8e-3} | fit
    return make_config("smoke", {"twin": False, "fit": settings}).for_state_model()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("state")
    build = FirstRound(StateTrainer, Source("cart", logged(cart, (0, 0), ["x", "v"], 0.002)), config(), folder / "run")
    write_bundle(folder / "cart", build.audited("cart"))
    return folder / "cart", build


def drive(folder, start, goal, decisions=70, **fields):
    controller, state, actions = rhoplan.load(folder).controller(seed=0, depth=2, **fields), (start, 0), [0.0] * 30
    for _ in range(decisions):
        actions.append(controller.act(state, {"x": goal})[0])
        state = cart(state, actions)
    return state, controller.last_plan


def test_it_plans_past_the_dead_time_and_settles_far_outside_the_log(built):
    assert read_bundle(built[0]).manifest.search.horizon - 20 in range(DEAD_TIME - 1, DEAD_TIME + 2)
    (x, v), plan = drive(built[0], 1000, 1002)
    assert abs(x - 1002) < 0.05 and abs(v) < 0.05 and plan.unfamiliar == []
    assert rhoplan.load(built[0]).plan([1000, 30], goal={"x": 0}).unfamiliar == ["v"]


def test_no_action_shows_in_a_prediction_before_its_dead_time(built):
    model = rhoplan.load(built[0])
    low, high = (
        model.plan([0, 0], goal={"x": 0}, action_low=held, action_high=held, predict=True).predicted_observations
        for held in (-1, 1)
    )
    np.testing.assert_allclose(low[: DEAD_TIME - 1], high[: DEAD_TIME - 1], atol=1e-6)
    assert high[DEAD_TIME, 1] - low[DEAD_TIME, 1] == pytest.approx(0.6, abs=0.1)


def test_the_served_graphs_are_the_stored_network_whatever_is_known_of_the_past(built):
    bundle = read_bundle(built[0])
    model, served = StateTrainer.load(bundle)[1], open_dynamics(Sessions(bundle, RuntimeOptions()))
    episode = built[1].heldout[0]
    actions = episode.actions.astype(np.float32)
    actions[20:25] = np.nan
    tape = Tape([replace(episode, actions=actions)], bundle.manifest.interface)
    z = served.encode(episode.observations, actions)
    expected = model.encoder(torch.from_numpy(tape.states(np.arange(len(z)), model.layout)))
    np.testing.assert_allclose(z, expected, atol=1e-5)
    np.testing.assert_allclose(served.observe(z), episode.observations, atol=1e-4)
    z, actions = z * np.linspace(1, 5, len(z), dtype=np.float32)[:, None], np.ones((len(z), 1), np.float32)
    for depth, predicted in zip(
        served.depths, model.predictor(torch.from_numpy(z), torch.from_numpy(actions)), strict=True
    ):
        np.testing.assert_allclose(served.step(z, actions, depth), predicted, atol=1e-4)
    assert len(onnx.load(built[0] / "exit_02.onnx").graph.node) <= 21


def test_a_missing_past_is_filled_in_better_than_by_zeros(built):
    model = built[1].fitted.network
    tape = Tape(built[1].heldout, built[1].trainer.interface)
    whole = torch.from_numpy(tape.states(tape.starts(model.layout.history, 1), model.layout))
    known = whole.clone()
    known[:, 1 - model.layout.actions :] = torch.nan  # All but the last action.
    assert (model.encoder(known) - whole).square().mean() < 0.7 * (known.nan_to_num() - whole).square().mean()


def test_a_taught_prior_and_value_ignore_the_past_even_when_trained_on(built, tmp_path):
    class Homing(torch.nn.Module):
        def teach(self, observations):
            return -observations[:, :1].tanh(), -observations[:, 0].abs()

    trainer, model, _ = StateTrainer.load(read_bundle(built[0]))
    paid = [replace(each, rewards=each.actions[:, 0]) for each in built[1].source.dataset.train]
    heads = train_heads(model, trainer.windows(paid), Homing(), config().heads, 0, tmp_path)
    states = torch.rand(50, model.latent)
    other_past = torch.cat([states[:, : model.frame_size], -states[:, model.frame_size :]], dim=1)
    _descend(heads["prior"], states, states[:, -1:], states, steps=30)
    for name in ("prior", "value"):
        assert torch.equal(heads[name](states), heads[name](other_past)) and heads[name](states).std() > 0
    assert model.layout.history > 0


@pytest.mark.parametrize(("flag", "history"), [(None, 0), (3, 2)])
def test_a_recipe_fixes_the_past_unless_a_flag_does(built, flag, history):
    recipe = make_config("smoke", {"model": {"frames": 1}})
    assert StateTrainer.start(built[1].source.dataset, recipe, Declared(frames=flag)).layout.history == history


def test_a_round_from_the_bundle_alone_follows_the_episodes_that_weigh_most(built, tmp_path):
    bundle = read_bundle(built[0])
    (trainer, model, heads), old = StateTrainer.load(bundle), built[1].source.dataset.train
    changed = logged(lambda state, actions: cart(state, actions, 0.15), (0, 0), ["x", "v"], 0.002, 800, seed=1)
    weights = [0.01] * len(old) + [1.0] * len(changed.train)
    new = trainer.fit(Experience([*old, *changed.train], weights=weights), config(steps=100), tmp_path, model).network
    judge = Sampler(Tape(changed.heldout, trainer.interface), model, None)
    assert judge.check(new) < 0.1 * judge.check(model)
    assert torch.equal(new.gain, model.gain) and new.layout == model.layout
    assert trainer.export(model, heads, config().heads, trainer.windows(old)).items() <= bundle.files.items()


def test_training_stops_early_for_a_loss_on_every_stretch_but_not_on_one():
    assert clearly_worse([0.1, 0.2] * 4, [0] * 8)
    assert not clearly_worse([3] + [0] * 7, [0] * 8)
    assert not clearly_worse([0.01] * 8, [0] * 8)


def test_a_killed_fit_resumes_to_the_same_weights(built, tmp_path, monkeypatch):
    start, tape = built[1].fitted.network, Tape(built[1].source.dataset.train, built[1].trainer.interface)
    settings, batch, sampler = config(steps=12).fit, Sampler.batch, Sampler(tape, start, None)
    unbroken = fitting.fit(start, sampler, settings, 0, tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(SaveTimer, "due", lambda self: True)
        patch.setattr(
            Sampler, "batch", lambda self, seed, step, *rest: 1 / (step - 7) and batch(self, seed, step, *rest)
        )
        fitting.fit(start, sampler, settings, 0, tmp_path / "broken")
    resumed = fitting.fit(start, sampler, settings, 0, tmp_path / "broken")
    assert resumed.error == unbroken.error
    torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("errors", "width"),
    [([0.005], 32), ([0.95], 32), ([0.1, 0.09], 32), ([0.1, 0.05, 0.05], 64), ([0.8, 0.5, 0.1], 128)],
)
def test_the_width_doubles_only_while_that_clearly_pays(built, tmp_path, monkeypatch, errors, width):
    errors = list(errors)
    monkeypatch.setattr(training, "fit", lambda model, *_: fitting.Validated(model, errors.pop(0), 1.0))
    monkeypatch.setattr(training, "clearly_worse", lambda *_: True)
    monkeypatch.setattr(training, "refitted", lambda model, *_: model)
    monkeypatch.setattr(training, "_FEW_ROWS", 0)
    found = built[1].trainer.fit(built[1].experience, make_config("compact").for_state_model(), tmp_path)
    assert found.network.width == width and not errors


@pytest.mark.parametrize("decisions", [45, 300])
@pytest.mark.parametrize("advance", [lambda state, actions: (7, 0), lambda state, actions: (7, state[1] + actions[-1])])
def test_short_logs_and_constant_columns_build_and_stay_constant(tmp_path, advance, decisions):
    dataset = logged(advance, (7, 0), ["constant", "x"], decisions=decisions)
    build = FirstRound(StateTrainer, Source("log", dataset), config(steps=5), tmp_path / "run")
    write_bundle(tmp_path / "m", build.audited("m"))
    plan = rhoplan.load(tmp_path / "m").plan([7, 0], goal={"x": 1}, predict=True, seed=0)
    assert np.isfinite(plan.actions).all()
    np.testing.assert_allclose(plan.predicted_observations[:, 0], 7, atol=1e-5)


def test_the_stored_fixture_still_plans_and_can_be_trained_further():
    folder = Path(__file__).parents[1] / "fixtures/world-model-v2-state"
    assert abs(drive(folder, 0, 2)[0][0] - 2) < 0.05
    assert StateTrainer.load(read_bundle(folder))[1].layout.actions >= DEAD_TIME


@pytest.mark.parametrize("gain", [0, 2])
def test_a_controller_is_seen_in_a_log_with_no_noise(gain):
    states, actions = [(0.0, 0.0)], []
    for shake in np.random.default_rng(0).uniform(-0.3, 0.3, 400).repeat(5):
        actions.append(shake - gain * states[-1][1])
        states.append(pendulum(states[-1], actions))
    interface = Interface(observation=[Entry(name="angle"), Entry(name="speed")], action_low=[-1], action_high=[1])
    assert _answers_readings(Tape([Episode(np.array(states), np.array(actions)[:, None])], interface)) == bool(gain)
