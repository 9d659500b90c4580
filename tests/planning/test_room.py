"""Room for the model's error. The plant is `plants`' linear one, with noise."""

import io
from statistics import NormalDist

import numpy as np
import pytest

import rhoplan
from plants import A, B, imported, linear_graph
from rhoplan.bundle.episodes import Episode, save_episodes
from rhoplan.bundle.extent import Extent
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.planning.qp import EXACT

NOISE = 0.01
TASK = {"goal": {"x": 1000}, "horizon": 12, "smoothing": 0, "candidates": 20, "iterations": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("noisy"), np.random.default_rng(0)
    states, actions = [np.zeros(2)], rng.uniform(-1, 1, (1500, 1))
    for action in actions:
        states.append(A @ states[-1] + B @ action + rng.normal(0, NOISE, 2))
    bundle, episodes = (
        read_bundle(imported(folder / "m", linear_graph(folder / "g.onnx"))),
        [Episode(np.array(states), actions)],
    )
    save_episodes(heldout := io.BytesIO(), episodes)
    manifest = bundle.manifest.model_copy(update={"extent": Extent.of(episodes, bundle.manifest.interface, [0])})
    write_bundle(folder / "m", seal("m", manifest, {**bundle.files, "heldout.npz": heldout.getvalue()}))
    return rhoplan.load(folder / "m")


def speeds(model, decisions, noise=lambda step: NOISE, push=lambda step: 0, **fields):
    controller, state, rng = (
        model.controller(constraints={"slow": "v <= 1"}, seed=0, **TASK, **fields),
        np.zeros(2),
        np.random.default_rng(1),
    )
    seen = []
    for step in range(decisions):
        state = A @ state + B @ controller.act(state) + rng.normal(0, noise(step), 2) + [0, push(step)]
        seen.append(state[1])
    return np.array(seen), controller.last_plan


@pytest.mark.parametrize("risk", [0.01, 0.2])
@pytest.mark.parametrize(("text", "slope"), [("v <= 1", 1), ("100 * abs(v) <= 100", 100), ("v**2 <= 1", 2)])
def test_room_is_the_errors_quantile_at_each_decision_in_the_constraints_own_units(model, risk, text, slope):
    plan = model.plan(
        [0, 0.9], constraints={"slow": text, "gentle": "u <= 1.5"}, risk=risk, predict=True, **TASK | {"iterations": 4}
    )
    errors = NOISE * np.sqrt(np.cumsum(0.81 ** np.arange(6)))
    room = NormalDist().inv_cdf(1 - risk) * errors
    np.testing.assert_allclose(1 - plan.predicted_observations[:6, 1], room, rtol=0.2)
    assert plan.room == {"slow": pytest.approx(slope * room[-1], rel=0.2), "gentle": 0}
    assert plan.feasible and plan.margins["slow"] == pytest.approx(slope * room[0], rel=0.2)


def test_a_steps_back_off_is_not_added_to_the_room(model, monkeypatch):
    def under(**risk):
        plan = model.plan([0, 0.9], constraints={"slow": "v <= 1"}, predict=True, **TASK | {"iterations": 4}, **risk)
        return 1 - plan.predicted_observations[8, 1]

    room = under()
    monkeypatch.setattr("rhoplan.planning.gauss_newton.EXACT", EXACT._replace(backoff=0.006))
    backoff = under(risk=0.5)
    assert 0.2 * room < backoff < room and under() == pytest.approx(room + backoff / 4, rel=0.05)


def test_a_risk_of_a_half_leaves_none(model):
    plan = model.plan([0, 0.9], constraints={"slow": "v <= 1"}, risk=0.5, **TASK | {"iterations": 4})
    assert plan.room == {"slow": 0} and 0 <= plan.margins["slow"] < 1e-3 and plan.adaptation


@pytest.mark.parametrize(
    "constraints",
    [
        {"band": "0.495 <= v <= 0.505"},
        {"band": "abs(v - 0.5) <= 0.005"},
        {"slow": "v <= 1", "far": "final * (x - 3.5) >= 0"},
    ],
    ids=str,
)
def test_room_gives_way_before_any_constraint_does(model, constraints):
    plan = model.plan([0, 0.5 + 0.5 * ("far" in constraints)], constraints=constraints, **TASK | {"iterations": 3})
    assert plan.feasible


def test_the_plant_breaks_a_limit_about_as_often_as_the_risk_says_and_rests_near_it(model):
    (kept, _), (bare, _) = speeds(model, 500), speeds(model, 200, risk=0.5)
    assert (kept > 1).mean() <= 0.02 < 0.3 < (bare > 1).mean() and 1 - kept[10:].mean() < 4 * NOISE


def test_room_grows_with_the_violations_that_really_occur(model):
    seen, plan = speeds(model, 500, noise=lambda step: 5 * NOISE, adapt=False)
    assert (seen[100:] > 1).mean() <= 0.02 and plan.room["slow"] > 0.15


def test_one_stumble_does_not_widen_the_room_for_good(model):
    calm, after = (
        speeds(model, 160, push=lambda step: size * (20 <= step < 26), adapt=False)[1].room["slow"]  # noqa: B023
        for size in (0, 0.3)
    )
    assert calm < after < 4 * calm


def test_a_push_that_starts_midway_is_soon_allowed_for(model):
    seen, _ = speeds(model, 300, push=lambda step: 0.1 * (step >= 100))
    assert (seen[100:110] > 1).any() and (seen[124:] > 1).mean() <= 0.02


def test_a_model_without_data_starts_with_none_and_learns_it(linear):
    assert linear.plan([0, 0.9], constraints={"slow": "v <= 1"}, **TASK).room == {"slow": 0}
    (noisy, _), (exact, _) = speeds(linear, 400), speeds(linear, 40, noise=lambda step: 0)
    assert (noisy[50:] > 1).mean() <= 0.02 and 1 - noisy[50:].mean() < 4 * NOISE and exact[-1] > 0.999


def test_a_start_beyond_the_limit_is_no_lesson(model):
    controller, state = (
        model.controller(constraints={"slow": "v <= 1"}, action_low=-0.2, seed=0, **TASK),
        np.array([0, 3.0]),
    )
    for _ in range(25):
        state = A @ state + B @ controller.act(state)
    assert 1 - state[1] < 3 * NOISE


def test_a_search_around_a_prior_leaves_room_too(walker):
    fields = {"observation": walker.models()[0].raw["example_observation"], "constraints": {"tall": "height >= 0.3"}}
    assert walker.plan(**fields, seed=0).room["tall"] > 0 == walker.plan(**fields, risk=0.5, seed=0).room["tall"]
