"""Noticing that the robot is not the model's: unfamiliar, surprise, adapt, and POST /diagnose."""

import io
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from examples.drone_tasks import TASKS, figures, fly

import rhoplan
from plants import A, B, imported, linear_graph
from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.extent import Extent, goal_units
from rhoplan.bundle.interface import Entry, Interface, Normalisation
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan_client import RequestError

NOISE, PUSH = 0.01, np.array([0.0, 0.08])


def episode(seed, push=0.0, length=200):
    rng, states, actions = np.random.default_rng(seed), [np.zeros(2)], []
    for _ in range(length):
        actions.append(np.clip([-states[-1].sum() + rng.normal(0, 0.3)], -2, 2))
        states.append(A @ states[-1] + B @ actions[-1] + push + rng.normal(0, NOISE, 2))
    return Episode(np.array(states), np.array(actions))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The linear plant, with data but no calibration."""
    folder = tmp_path_factory.mktemp("watched")
    bundle, episodes = read_bundle(imported(folder / "m", linear_graph(folder / "g.onnx"))), [episode(0), episode(1)]
    save_episodes(heldout := io.BytesIO(), episodes)
    manifest = bundle.manifest.model_copy(update={"extent": Extent.of(episodes, bundle.manifest.interface)})
    write_bundle(folder / "m", seal("m", manifest, {**bundle.files, "heldout.npz": heldout.getvalue()}))
    return rhoplan.load(folder / "m")


def hold(model, push, decisions=150, tamper=lambda step, observation, fields: observation, **fields):
    """Each x while the goal is 0, and each reply."""
    rng, state, xs, replies, carried = np.random.default_rng(5), np.zeros(2), [], [], {}
    for step in range(decisions):
        observation = tamper(step, state.copy(), carried)
        plan = model.plan(
            observation, goal={"x": 0}, horizon=6, candidates=24, iterations=1, seed=step, **carried, **fields
        )
        carried = {"history": [observation], "past_actions": [plan.action], "adaptation": plan.raw.get("adaptation")}
        state = A @ state + B @ plan.action + push + rng.normal(0, NOISE, 2)
        xs.append(state[0])
        replies.append(plan.raw)
    return np.array(xs), replies


def test_surprise_is_about_1_until_the_robot_changes(model):
    same, changed = ([reply["surprise"] for reply in hold(model, push)[1]] for push in (0, PUSH))
    assert same[0] is None and 0.7 < np.median(same[1:]) < 1.3
    assert np.median(changed[1:]) == pytest.approx(np.sqrt((1 + 8**2 + 1) / 2), rel=0.15)


@pytest.mark.parametrize("depth", [2, 4, 12])
def test_adapting_cancels_a_wind_at_any_exit(depth):
    task = replace(TASKS["point"], wind=3.0)
    flight = fly(rhoplan.load("drone"), "drone", task, 4_000_000, adapt=True, depth=depth)
    assert figures(task, flight)["final_error"] < 0.015


@pytest.mark.parametrize(("depth", "watched"), [(2, 2), (4, 12), ("corrected", 12)])
def test_each_exit_that_is_watched_has_its_own_usual_error(walker, depth, watched):
    flown = walker._catalog.world_model(None).heldout
    fields = {"depth": depth, "candidates": 2, "iterations": 1, "horizon": 1, "seed": 0}
    surprises = []
    for each, now in product(flown, range(0, 240, 8)):
        past = {"history": each.observations[now : now + 1], "past_actions": each.actions[now : now + 1]}
        plan = walker.plan(each.observations[now + 1], **fields, **past)
        surprises.append(plan.surprise)
    assert np.sqrt(np.mean(np.square(surprises))) == pytest.approx(1, abs=0.15)
    assert plan.compute.blocks - walker.plan(each.observations[now + 1], **fields).compute.blocks == watched


def test_previous_action_stands_in_only_when_nothing_is_pending(model):
    fields = {"goal": [0, 0], "history": [[0, 0]], "previous_action": [1]}
    assert model.plan(B[:, 0], **fields).raw["surprise"] < 0.01
    assert model.plan(B[:, 0], **fields, pending_actions=[[0]]).raw["surprise"] is None


def test_adapt_removes_a_steady_error_and_leaves_the_surprise(model):
    (plain, _), (adapted, replies) = hold(model, PUSH), hold(model, PUSH, adapt=True)
    assert abs(adapted[75:].mean()) < 0.15 * abs(plain[75:].mean())
    assert replies[-1]["surprise"] > 3 and not replies[-1]["settings"]["calibrated"]
    np.testing.assert_allclose(replies[-1]["adaptation"]["bias"][:2], PUSH, atol=0.006)


def test_noise_is_not_taken_for_a_bias(model):
    (plain, _), (adapted, _) = hold(model, 0), hold(model, 0, adapt=True)
    assert np.abs(adapted - plain).max() < 0.1 * NOISE


def test_one_wild_reading_hardly_moves_the_correction(model):
    _, replies = hold(model, 0, 25, lambda step, observation, _: observation + 1e6 * (step == 20), adapt=True)
    assert replies[20]["unfamiliar"] == ["x", "v"]
    assert np.abs([reply["adaptation"]["bias"][:2] for reply in replies]).max() < 0.03


def test_a_forged_correction_cannot_throw_the_robot(model):
    def forge(step, observation, fields):
        if step:
            fields["adaptation"] = {**fields["adaptation"], "bias": [1e30] * len(fields["adaptation"]["bias"])}
        return observation

    assert np.abs(hold(model, 0, 60, forge, adapt=True)[0]).max() < 0.15


@pytest.mark.parametrize("adaptation", [{"version": "other", "bias": [0.05, 0.05]}, {"bias": [0.05]}], ids=str)
def test_a_correction_for_another_model_is_ignored(model, adaptation):
    fields = {"goal": [0, 0], "adapt": True, "seed": 0}
    sent = model.plan([1, 0], adaptation={"version": model.models()[0].version} | adaptation, **fields)
    np.testing.assert_array_equal(sent.actions, model.plan([1, 0], **fields).actions)


def test_without_data_nothing_is_claimed(linear):
    reply = linear.plan([1e6, 0], goal=[0, 0], history=[[0, 0]], past_actions=[[0]]).raw
    assert (reply["surprise"], reply["unfamiliar"], reply["settings"]["calibrated"]) == (None, [], False)
    with pytest.raises(RequestError, match="with --data"):
        linear.plan([0, 0], goal=[0, 0], adapt=True)


@pytest.mark.parametrize(("push", "fits"), [(0.0, True), (PUSH, False)])
def test_diagnose_sets_the_caller_s_errors_against_the_held_out_ones(model, push, fits):
    flown = episode(9, push)
    found = model.diagnose(episodes=[(flown.observations, flown.actions)], horizon=1).raw
    assert found["fits"] == fits and ("no longer fits this robot: its error in v" in found["advice"]) != fits
    assert found["error_ratios"] == pytest.approx({"x": 1, "v": 1 if fits else 8}, rel=0.2)


def test_caution_keeps_a_plan_near_the_data(model):
    def fastest(caution):
        return np.max(
            model.plan([0, 0], goal={"x": 9}, caution=caution, predict=True, seed=0).raw["predicted_observations"], 0
        )[1]

    seen = model._catalog.world_model(None).bundle.manifest.extent.high[1]
    assert fastest(0) > 4 * seen and fastest(1e4) < 1.2 * seen


def test_walker_in_degrees_is_unfamiliar_by_column(walker):
    observation = np.array(walker.models()[0].raw["example_observation"])
    assert walker.plan(observation).raw["unfamiliar"] == []
    observation[[0, 14]] = 57.3
    assert walker.plan(observation).raw["unfamiliar"] == ["orientations[0]", "height"]


def test_angles_wrap_and_invariant_columns_have_no_limit():
    entries = Entry(name="x"), Entry(name="heading"), Entry(name="speed")
    interface = Interface(observation=entries, action_low=(0,), action_high=(1,), kinds={"angles": [1]})
    extent = Extent.of([Episode(np.array([[0, -0.3, 0], [1, 0, 2], [1, 0.3, 2.0]]), np.zeros((2, 1)))], interface, [0])
    assert extent.unfamiliar(np.array([500, 2 * np.pi, 2.9]), interface) == []
    assert extent.unfamiliar(np.array([500, np.pi, 3.1]), interface) == ["heading", "speed"]


def test_a_goal_is_weighed_by_range_however_long_the_log_rests_at_it():
    observations = np.vstack([[[1.0, 8, 5], [-1, -8, 5]], np.tile([0, 0, 5], (998, 1))])
    interface = Interface(observation=(Entry(name="q", shape=(3,)),), action_low=(0,), action_high=(1,))
    assert goal_units([Episode(observations, np.zeros((999, 1)))], interface, Normalisation.of(observations)) == (
        1,
        8,
        5,
    )
