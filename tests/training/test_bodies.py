"""Attitudes and bodies: frames, the three forms of a step, and plans at any heading. scipy is the oracle."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import rhoplan
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.kinds import Kinds
from rhoplan.bundle.store import read_bundle, write_bundle
from rhoplan.planning.signals import Signals
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan.runtime.jit import compile_kernels
from rhoplan.runtime.kinds import open_dynamics
from rhoplan.runtime.sessions import Sessions
from rhoplan_client import RequestError
from rhoplan_training.config import make_config
from rhoplan_training.episodes.analysis.tape import Tape
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.episodes.logs.split import hold_out
from rhoplan_training.models.state.network import StateNetwork
from rhoplan_training.models.state.structure import find_structure
from rhoplan_training.models.state.trainer import StateTrainer
from rhoplan_training.rounds.first import FirstRound, Source

NAMES = ["qw", "x", "y", "z", "vx", "vy", "vz", "qx", "qy", "qz"]
KINDS = {
    "space": Kinds(quaternion=(7, 8, 9, 0), position=(1, 2, 3), velocity=(4, 5, 6)),
    "attitude": Kinds(quaternion=(7, 8, 9, 0), angles=(3,)),
    "plane": Kinds(angles=(0, 9), degrees=(9,), heading=9, position=(1, 2), velocity=(4, 5)),
    "plane with height": Kinds(angles=(9,), heading=9, position=(1, 2, 3), velocity=(4, 5, 6)),
}
any_kinds = pytest.mark.parametrize("kinds", KINDS.values(), ids=KINDS)


def interface_of(kinds, actions=4):
    entries = [Entry(name=name) for name in NAMES]
    return Interface(observation=entries, action_low=[-1] * actions, action_high=[1] * actions, kinds=kinds)


def wandering(kinds, rows, seed=0):
    rng = np.random.default_rng(seed)
    values = np.cumsum(rng.normal(0, 0.2, (rows, 10)), axis=0) + rng.normal(0, 2, 10)
    values[:, kinds.degrees] *= 50
    if kinds.quaternion:
        values[:, kinds.quaternion] = Rotation.from_rotvec(values[:, 7:]).as_quat() * rng.choice([-1, 1], (rows, 1))
    return values


@any_kinds
def test_a_frame_loses_nothing_and_the_signals_agree_with_it(kinds):
    compile_kernels()
    observations, signals = wandering(kinds, 200), Signals.of(interface_of(kinds))
    frames = kinds.frame(observations)
    np.testing.assert_allclose(kinds.difference(kinds.unframe(frames), observations), 0, atol=1e-9)
    out, none = np.zeros((signals.size, 200, 1)), np.zeros(4)
    out[signals.observed, :, 0] = observations.T
    signals.complete(np.zeros((200, 1, 4), np.float32), none, none, none, -1, out)
    np.testing.assert_allclose(out[list(signals.frame), :, 0].T, frames, atol=1e-9)
    if kinds.quaternion:
        turns = Rotation.from_quat(observations[:, kinds.quaternion])
        expected = np.c_[turns.as_euler("xyz"), np.arccos(turns.as_matrix()[:, 2, 2])]
        np.testing.assert_allclose(signals.columns_of(observations)[:, 10:], expected, atol=1e-7)


@any_kinds
@given(changes=st.integers(0, 2), actions=st.integers(0, 2), fading=st.sampled_from([(), (0.5, 0.3)]))
def test_a_true_change_leads_to_the_true_next_state(kinds, changes, actions, fading):
    taken = np.random.default_rng(0).uniform(-1, 1, (79, 4))
    tape = Tape([Episode(wandering(kinds, 80), taken)], interface_of(kinds))
    layout = find_structure(tape, 0, 0, search=False).layout
    layout, rows = (
        layout.model_copy(update={"changes": changes, "actions": actions, "fading": fading}),
        np.arange(70, 79),
    )
    parts = tape.states(rows, layout), tape.actions[rows], tape.changes[rows] / layout.stride
    moved = StateNetwork(layout, tape.interface, 4).advance(
        *(torch.tensor(part, dtype=torch.float32) for part in parts)
    )
    np.testing.assert_allclose(moved, tape.states(rows + 1, layout), atol=2e-5)


def swim(state, action):
    """A neutrally buoyant body with a thruster along its nose, and three rates of turn."""
    turn = Rotation.from_quat(state[[7, 8, 9, 0]])
    velocity = 0.8 * state[4:7] + turn.apply([0.4 * action[0], 0, 0])
    quaternion = (turn * Rotation.from_rotvec(0.1 * np.array(action[1:]))).as_quat(canonical=True)
    return np.r_[quaternion[3], state[1:4] + 0.1 * state[4:7], velocity, quaternion[:3]]


def at(yaw=0.0, place=(0, 0, 0), pitch=0.0):
    quaternion = Rotation.from_euler("xyz", [0, pitch, yaw]).as_quat()
    return np.r_[quaternion[3], place, 0, 0, 0, quaternion[:3]]


@pytest.fixture(scope="module")
def swimmer(tmp_path_factory):
    """Its log never faces far from east. Its model is made to remember, and its blocks to matter."""
    folder, rng, states, actions = tmp_path_factory.mktemp("swimmer"), np.random.default_rng(0), [at()], []
    for noise in np.repeat(rng.uniform(-1, 1, (400, 4)), 3, axis=0):
        actions.append(np.clip(noise - np.r_[0, 2 * states[-1][7:]], -1, 1))
        states.append(swim(states[-1], actions[-1]))
    dataset = Dataset(interface_of(KINDS["space"]), *hold_out([Episode(np.array(states), np.array(actions))], 1))
    config = make_config("smoke", {"twin": False, "fit": {"steps": 2}}).for_state_model()
    build = FirstRound(StateTrainer, Source("log", dataset), config, folder / "run")
    write_bundle(folder / "swimmer", build.bundle("swimmer"))
    return rhoplan.load(folder / "swimmer")


@any_kinds
def test_the_kernel_the_graphs_and_torch_take_the_same_steps(kinds, tmp_path, monkeypatch):
    observations, taken = wandering(kinds, 120), np.random.default_rng(0).uniform(-1, 1, (119, 4))
    dataset = Dataset(interface_of(kinds), *[[Episode(observations, taken)]] * 2)
    config = make_config(
        "smoke", {"model": {"frames": 2}, "fit": {"steps": 1}, "heads": {"steps": 1}}
    ).for_state_model()
    build = FirstRound(StateTrainer, Source("log", dataset), config, tmp_path / "run")
    object.__setattr__(build.trainer, "layout", build.trainer.layout.model_copy(update={"fading": (0.5, 0.1)}))
    network = build.fitted.network
    for weights in (network.exits, network.shrink):
        weights.normal_(0, 0.1)
    write_bundle(tmp_path / "m", build.bundle("m"))
    bundle, inputs = read_bundle(tmp_path / "m"), taken.astype(np.float32)
    kernel, graphs = (open_dynamics(Sessions(bundle, RuntimeOptions(compiled=each))) for each in (True, False))
    z = kernel.encode(observations[:-1], inputs[:-1])
    known = Tape(dataset.train, dataset.interface).states(np.arange(119), network.layout)
    np.testing.assert_allclose(z, network.encoder(torch.from_numpy(known)), atol=1e-5)
    expected = network.predictor(torch.from_numpy(z), torch.from_numpy(inputs))[-1]
    for model in (kernel, graphs):
        np.testing.assert_allclose(model.step(z, inputs, 12), expected, atol=1e-4)
    path = np.empty((10, 119, 1))
    kernel.trajectory(z[:, None].copy(), observations[0], path)
    np.testing.assert_allclose(path[..., 0].T, kinds.unwrapped(observations[:-1]), atol=2e-3)


def test_the_stored_fixture_has_every_kind_of_column():
    """A boat: speed += 0.2 (engine + 0.3 tide - speed), and its bearing turns by 10 degrees times the rudder."""
    boat = rhoplan.load(Path(__file__).parents[1] / "fixtures/world-model-v4-state")
    (info,) = boat.models()
    assert (info.raw["degrees"], info.raw["action_levels"]) == (["bearing"], [[0, 1], None])
    fields = {"disturbances": {"tide": 1}, "costs": {"north": "cos(bearing)"}, "predict": True, "seed": 0}
    fields |= {"history": [[500, -80.26, 90, 1.3], [500, -80.13, 90, 1.3]], "past_actions": [[1, 0]] * 2}
    plan = boat.plan([500, -80, 90, 1.3], goal={"east": -70}, action_low=[1, 0], action_high=[1, 0], **fields)
    np.testing.assert_allclose(plan.predicted_observations[4], [500, -79.35, 90, 1.3], atol=0.03)
    assert abs(plan.costs["north"]) < 0.05
    assert boat.diagnose().raw["check"]["responses"]


@pytest.mark.parametrize("yaw", [0, 2, np.pi, -1.5])
def test_it_swims_to_a_goal_ahead_at_any_heading_and_place(swimmer, yaw):
    state, ahead = at(yaw, (5e5, 4e6, -30)), Rotation.from_euler("z", yaw).apply([1.5, 0.3, 0.2])
    controller = swimmer.controller(goal=dict(zip("xyz", state[1:4] + ahead, strict=True)), depth=2, seed=0)
    for _ in range(50):
        state = swim(state, controller.act(state))
    assert np.linalg.norm(state[1:4] - [5e5, 4e6, -30] - ahead) < 0.1 and controller.last_plan.warnings == {}


def test_the_sign_of_a_quaternion_changes_no_action(swimmer):
    def flown(signs):
        state, actions, goal = at(3.0), [], at(-2.9)
        goal = {name: signs[0] * goal[NAMES.index(name)] for name in ("qx", "qy", "qz", "qw")}
        controller = swimmer.controller(goal=goal, constraints={"small": "qz <= 2"}, depth=2, seed=0)
        for sign in signs:
            actions.append(controller.act(state * np.where([name[0] == "q" for name in NAMES], sign, 1)))
            state = swim(state, actions[-1])
        return np.array(actions)

    plain = flown([1] * 12)
    np.testing.assert_array_equal(flown([-1, 1, 1, -1, -1, 1] * 2), plain)
    assert plain[0, 3] > 0 and 0.1 * plain[:, 3].sum() == pytest.approx(2 * np.pi - 5.9, abs=0.05)  # The short way.


@pytest.mark.parametrize(("goal", "angles"), [({"yaw": -3}, [None, None, -3]), ({"tilt": 0, "yaw": 2.5}, [0, 0, 2.5])])
def test_a_goal_may_name_the_angles(swimmer, goal, angles):
    state, controller = at(2.8, pitch=0.2), swimmer.controller(goal=goal, depth=2, seed=0)
    for _ in range(30):
        state = swim(state, controller.act(state))
    found = Rotation.from_quat(state[[7, 8, 9, 0]]).as_euler("xyz")
    assert all(wanted is None or abs(angle - wanted) < 0.01 for angle, wanted in zip(found, angles, strict=True))


def test_expressions_have_the_angles(swimmer):
    names = ["roll", "pitch", "yaw", "tilt"]
    plan = swimmer.plan(
        at(2, pitch=0.2), goal={"x": 3, "roll": 0.3}, costs=dict(zip(names, names, strict=True)), predict=True
    )
    turns = Rotation.from_quat(plan.predicted_observations[:, [7, 8, 9, 0]])
    expected = np.c_[turns.as_euler("xyz"), np.arccos(turns.as_matrix()[:, 2, 2])].sum(axis=0)
    np.testing.assert_allclose([plan.costs[name] for name in names], expected, atol=1e-6)
    level = swimmer.plan(at(2), goal={"z": 5}, constraints={"level": "tilt <= 0.1"}, risk=0.5, seed=0)
    assert level.feasible and level.margins["level"] < 0.01


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"observation": np.zeros(10)}, "observation: the quaternion qx, qy, qz, qw has a length of 0; expected 1"),
        ({"history": [at(), 2 * at()]}, r"history\[1\]: the quaternion .* length of 2"),
        ({"goal": {"qx": 0, "qy": 0, "qz": 0, "qw": 0.5}}, "goal: the quaternion .* length of 0.5"),
        ({"goal": {"qw": 1}}, "gives part of the quaternion"),
        ({"goal": [0] * 11}, "goal has 11 numbers; this model expects 10"),
    ],
)
def test_what_is_no_attitude_is_refused(swimmer, fields, cause):
    with pytest.raises(RequestError, match=cause):
        swimmer.plan(**{"observation": at(), "goal": {"x": 1}} | fields)
