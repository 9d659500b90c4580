"""`stale`, `surprised` and `unfamiliar`, on released bundles and on a cart whose data are known."""

import io
import math

import numpy as np
import pytest
from examples import drone

import rhoplan
from plants import imported, linear_graph
from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.extent import Extent
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan_client import RequestError, RhoplanError

QUICK = {"preset": "full", "horizon": 6, "candidates": 16, "iterations": 1, "seed": 0}
HOVER = [drone.GRAVITY / drone.MOST_THRUST, 0]
CART = np.array([[1, 0.1], [0, 0.8]]), np.array([[0.02], [0.2]])


@pytest.fixture(scope="module")
def zoo_drone():
    return rhoplan.load("drone")


def fly(model, sense, decisions, goal=(0, 2), seed=0, mass=1.0, **options):
    """Each decision's status and reply. `sense` gets the decision's number and the flat reading."""
    robot, controller = (
        drone.Drone(mass=mass),
        model.controller(goal=dict(zip("xz", goal, strict=True)), seed=seed, **options),
    )
    seen, found = robot.reset(seed=seed)[0], []
    for decision in range(decisions):
        seen = robot.step(controller.act(sense(decision, np.hstack(list(seen.values())))))[0]
        found.append((controller.status, controller.last_plan))
    return found


def frozen(columns, start, stop=math.inf):
    held = {}

    def sense(decision, reading):
        if start <= decision < stop:
            reading[columns] = held.setdefault("values", reading[columns])
        return reading

    return sense


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("goal", [(0, 2), (6, 4)], ids=["hovering", "moving"])
@pytest.mark.parametrize(("columns", "name"), [([0], "x"), ([1], "z"), (list(range(6)), "z")])
def test_a_frozen_position_is_caught_within_ten_decisions(zoo_drone, columns, name, goal, seed):
    flight = fly(zoo_drone, frozen(columns, 18), 29, goal, seed)
    assert {status for status, _ in flight[:19]} == {"planned"}
    assert flight[-1][0] == "doubtful" and name in flight[-1][1].raw["warnings"]["stale"]


def test_the_fallback_holds_for_as_long_as_the_sensor_is_frozen_and_needs_no_long_history(zoo_drone):
    flight = fly(zoo_drone, frozen([1], 18, 110), 112, fallback=HOVER, **QUICK)
    assert {status for status, _ in flight[36:110]} == {"fallback"}
    assert {plan.history_wanted - plan.history for _, plan in flight[:18] + flight[30:]} == {1}
    assert "stale" not in flight[-1][1].warnings and flight[-1][0] in ("planned", "doubtful")


@pytest.mark.parametrize("step", [0.001, 0.01, 0.05])
def test_a_sensor_that_is_coarser_than_in_the_data_is_not_stale(zoo_drone, step):
    def coarse(_, reading):
        return np.r_[np.round(reading[:2] / step) * step, reading[2:]]

    assert not any("stale" in plan.raw["warnings"] for _, plan in fly(zoo_drone, coarse, 80, (1, 2)))


def test_a_simulator_at_rest_with_no_noise_raises_nothing(zoo_drone, cartpole):
    for model, rest, action in ((zoo_drone, [0, 2, 0, 0, 0, 0], HOVER), (cartpole, [0, -1, 0, 0, 0], [0])):
        controller = model.controller(goal=rest, action_low=action, action_high=action, **QUICK)
        for _ in range(70):
            controller.act(rest)
            assert not {"stale", "surprised", "unfamiliar"} & controller.last_plan.raw["warnings"].keys()


def test_a_model_that_keeps_missing_is_doubtful_and_logged(zoo_drone, caplog):
    status, plan = fly(zoo_drone, lambda _, reading: reading, 20, mass=2.0, adapt=False)[-1]
    assert status == "doubtful" and "vz" in plan.raw["warnings"]["surprised"]
    assert caplog.text.count("surprised") == 1


def cart_episode(seed, sense, decisions=300):
    rng, states = np.random.default_rng(seed), [np.zeros(2)]
    actions = np.repeat(rng.uniform(-2, 2, (decisions, 1)), 3, axis=0)[:decisions]
    for action in actions:
        action -= np.clip(states[-1][0] / 2, action - 2, action + 2)
        states.append(CART[0] @ states[-1] + CART[1] @ action)
    return Episode(sense(np.array(states), rng), actions)


def noisy(states, rng):
    return states + rng.normal(0, 0.003, states.shape)


def encoded(states, rng):
    return np.round(noisy(states, rng) / [0.02, 1e-4]) * [0.02, 1e-4]


@pytest.fixture(scope="module")
def cart(tmp_path_factory):
    """`cart(sense)` is the true model, with data through that sensor."""
    folder = tmp_path_factory.mktemp("cart")
    bundle = read_bundle(imported(folder / "m", linear_graph(folder / "g.onnx", *CART)))

    def make(sense, invariant=()):
        episodes = [cart_episode(seed, sense) for seed in range(3)]
        save_episodes(heldout := io.BytesIO(), episodes)
        extent = Extent.of(episodes, bundle.manifest.interface, invariant)
        manifest = bundle.manifest.model_copy(update={"extent": extent})
        write_bundle(folder / "m", seal("m", manifest, {**bundle.files, "heldout.npz": heldout.getvalue()}))
        return rhoplan.load(folder / "m"), extent

    return make


def replay(model, observations, actions, **options):
    """The warnings of a controller that sees these, and is told that those ran."""
    controller, found = model.controller(goal={"x": 0}, **QUICK, **options), []
    for at, observation in enumerate(observations):
        controller.act(observation, previous_action=actions[at - 1] if at else None)
        found.append(controller.last_plan.raw["warnings"])
    return found


@pytest.mark.parametrize("sense", [noisy, encoded, lambda states, _: states.astype(np.float32)])
def test_a_cart_that_halts_is_not_stale_and_one_whose_position_freezes_is(cart, sense):
    model, rng = cart(sense)[0], np.random.default_rng(9)
    actions = np.r_[np.ones(15), -np.ones(10), np.zeros(150), np.full(30, 0.5)][:, None]
    states = [np.array([-1.0, 0])]
    for action in actions:
        states.append(CART[0] @ states[-1] + CART[1] @ action)
    seen = sense(np.array(states), rng)
    assert not any("stale" in each for each in replay(model, seen, actions))
    seen[175:, 0] = seen[175, 0]
    assert replay(model, seen, actions)[-1]["stale"] == ["x"]


def test_a_reading_that_dithers_in_its_last_digits_and_then_rests_is_not_stale(cart):
    places = 0.5 + 1e-7 * np.r_[np.random.default_rng(0).integers(-20, 20, 20), np.zeros(20)]
    found = replay(cart(noisy)[0], np.column_stack([places, np.random.default_rng(1).normal(0, 0.003, 40)]), [[0]] * 40)
    assert not any("stale" in each for each in found)


def test_a_steady_coarse_reading_is_not_stale_where_the_model_was_off_before_it(cart):
    """A slope that the data never had holds the speed at 1, where the model expects it to fall by 0.2 a decision."""
    speeds = np.r_[np.round((1 - 0.7 ** np.arange(10)) / 0.05) * 0.05, np.ones(12)]
    found = replay(cart(noisy)[0], np.column_stack([0.1 * np.cumsum(speeds) - 1, speeds]), [[0]] * len(speeds))
    assert "v" in found[-1]["surprised"] and not any("stale" in each for each in found)


def test_a_column_that_never_changed_in_the_data_asks_for_no_history(cart):
    model = cart(lambda states, rng: noisy(states, rng) * [0, 1])[0]
    plan = model.plan([0, 1], history=[[0, 1 + at / 99] for at in range(1, 65)], past_actions=[[1]] * 64, goal={"v": 0})
    assert "stale" not in plan.raw["warnings"] and plan.history_wanted == 1


def test_a_request_with_its_own_history_needs_no_adaptation(cart):
    seen = cart_episode(7, noisy, 40)
    seen.observations[30:, 0] = seen.observations[30, 0]
    plan = cart(noisy)[0].plan(seen.observations[-1], history=seen.observations[:-1], goal={"x": 0})
    assert plan.raw["warnings"]["stale"] == ["x"]


def test_one_wild_reading_is_no_spell_of_surprise(cart):
    seen = cart_episode(7, noisy, 40)
    seen.observations[20, 0] = 9999
    found = replay(cart(noisy)[0], seen.observations, seen.actions)
    assert [(at, each["unfamiliar"]) for at, each in enumerate(found) if "unfamiliar" in each] == [(20, ["x"])]
    assert not any("surprised" in each for each in found)


def test_a_controller_that_raises_on_doubt_can_go_on_once_all_is_well(cart):
    controller, rng = cart(noisy)[0].controller(goal={"x": 0}, on_doubt="raise", **QUICK), np.random.default_rng(0)
    with pytest.raises(RhoplanError, match="surprised"):
        for _ in range(20):
            controller.act(rng.normal(0, 0.2, 2))
    statuses = []
    for _ in range(20):
        try:
            controller.act(rng.normal(0, 0.003, 2), previous_action=[0])
        except RhoplanError:
            assert controller.status is None
        statuses.append(controller.status)
    assert statuses[-1] == "planned"


@pytest.mark.parametrize("invariant", [(), (0,)])
def test_a_joint_on_a_stop_just_past_the_data_is_unfamiliar(cart, invariant):
    model, extent = cart(noisy, invariant)
    stop, rng = 1.04 * extent.high[0] - 0.04 * extent.low[0], np.random.default_rng(0)
    seen = rng.normal([stop, 0], 0.003, (8, 2))
    assert "unfamiliar" not in replay(model, seen, [[0]] * 8)[-1]  # At rest there, it is what the model expects.
    assert replay(model, seen, [[2]] * 8)[-1]["unfamiliar"] == ["x"]


@pytest.mark.parametrize("heading", np.linspace(0, 2 * np.pi, 16))
def test_a_body_that_has_turned_over_is_unfamiliar_about_any_axis(heading):
    from rhoplan.engine.familiarity import Familiarity

    entries = tuple(Entry(name=name) for name in ("qx", "qy", "qz", "qw"))
    flown = Extent(low=(-0.46, -0.46, -1, 0), high=(0.46, 0.46, 1, 1))  # Tilts of up to 55°.
    familiarity = Familiarity(flown, Interface(observation=entries, action_low=(0,), action_high=(1,)))
    for degrees, expected in ((50, False), (133, True)):
        half = math.radians(degrees) / 2
        attitude = [math.sin(half) * math.cos(heading), math.sin(half) * math.sin(heading), 0, math.cos(half)]
        assert bool(familiarity.outside(np.array(attitude))[0]) == expected


def test_a_fifth_of_the_range_past_the_data_is_unfamiliar(zoo_drone):
    extent = zoo_drone._catalog.world_model(None).bundle.manifest.extent
    for share, names in ((0.05, []), (0.2, ["pitch"])):
        pitch = extent.high[2] + share * (extent.high[2] - extent.low[2])
        plan = zoo_drone.plan([900, 2, pitch, 0, 0, 0], goal={"z": 2}, **QUICK)
        assert plan.unfamiliar == plan.raw["warnings"].get("unfamiliar", []) == names


@pytest.mark.parametrize("memory", [{"surprise": [1e12] * 3}, {"stale": {"nothing": 1, "x": 5}}, {"version": "other"}])
def test_a_memory_that_does_not_fit_is_ignored(cart, memory):
    model = cart(noisy)[0]
    sent = {"version": model.models()[0].version, "surprise": [9, 9] * ("version" in memory)} | memory
    assert not {"stale", "surprised"} & model.plan([0, 0], goal={"x": 0}, adaptation=sent).raw["warnings"].keys()
    with pytest.raises(RequestError, match="surprise"):
        model.plan([0, 0], goal={"x": 0}, adaptation=sent | {"surprise": [-1, 0]})
