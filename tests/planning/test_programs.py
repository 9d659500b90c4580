"""With default settings, plans against the optimum of linear and quadratic programs."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import linprog

import rhoplan
from plants import imported, linear_graph, simulate
from rhoplan.planning.qp import QuadraticProgram


@pytest.fixture(autouse=True)
def _every_program_is_solved(monkeypatch):
    steps, solve = [], QuadraticProgram._solve

    def watched(program):
        steps.append((yield from solve(program)))
        return steps[-1]

    monkeypatch.setattr(QuadraticProgram, "_solve", watched)
    yield
    assert steps and None not in steps


def load(folder, a, b, offset=None, low=-1):
    states, actions = b.shape
    signature = {
        "inputs": f"float[rows, {states}] s, float[rows, {actions}] u",
        "outputs": f"float[rows, {states}] next",
    }
    graph = linear_graph(folder / "plant.onnx", a, b, np.zeros(states) if offset is None else offset, **signature)
    names = {
        "observation": ",".join(f"x{i}" for i in range(states)),
        "action": ",".join(f"u{i}" for i in range(actions)),
    }
    return rhoplan.load(imported(folder / "plant", graph, **names, action_low=low, action_high=1))


class Program:
    """A seeded plant whose states are held within `limit`. They are `free + forced @ actions`, flat."""

    def __init__(self, folder, states, actions, horizon):
        self.rng = rng = np.random.default_rng([states, actions, horizon])
        a, b = rng.normal(size=(states, states)), rng.normal(0, 0.2, (states, actions))
        a = 0.6 * np.eye(states) + 0.38 * a / np.abs(np.linalg.eigvals(a)).max()
        self.model, self.start, self.shape = load(folder, a, b), rng.uniform(-0.2, 0.2, states), (horizon, actions)
        self.free = simulate(self.start, np.zeros(self.shape), a, b).ravel()
        pulses = [simulate(np.zeros(states), np.eye(horizon, 1) * unit, a, b) for unit in np.eye(actions)]
        delayed = [np.r_[np.zeros((step, states)), each][:horizon] for step in range(horizon) for each in pulses]
        self.forced, self.limit = np.reshape(delayed, (horizon * actions, -1)).T, 1.1 * np.abs(self.free).max() + 0.1
        self.rows = np.r_[self.forced, -self.forced], np.r_[self.limit - self.free, self.limit + self.free]

    def plan(self, **fields):
        limits = {f"x{i}": f"abs(x{i}) <= {self.limit}" for i in range(len(self.start))}
        plan = self.model.plan(self.start, horizon=self.shape[0], constraints=limits, task_weight=0, seed=0, **fields)
        assert plan.feasible and min(plan.margins.values()) < 0.01, "a limit must bind"
        assert plan.stopped == "done" and "unconverged" not in plan.warnings
        return plan.actions.ravel()

    def lowest(self, slopes):
        return linprog(slopes, *self.rows, bounds=(-1, 1)).fun


SIZES = [(2, 1, 12), (4, 2, 30), (3, 3, 96), (8, 7, 20), (4, 7, 96)]


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_prices_that_change_at_every_decision(tmp_path, size):
    program = Program(tmp_path, *size)
    prices = program.rng.normal(size=program.shape)
    bill = " + ".join(f"p{i} * u{i}" for i in range(size[1]))
    actions = program.plan(costs={"bill": bill}, parameters={f"p{i}": each for i, each in enumerate(prices.T)})
    assert prices.ravel() @ actions == pytest.approx(program.lowest(prices.ravel()), rel=0.01)


@pytest.mark.parametrize("size", SIZES, ids=str)
def test_squares(tmp_path, size):
    program = Program(tmp_path, *size)
    target = program.rng.uniform(-1.5, 1.5, size[0])
    costs = {f"x{i}": f"(x{i} - {each})**2" for i, each in enumerate(target)}
    actions = program.plan(costs=costs | {f"u{i}": f"0.05 * u{i}**2" for i in range(size[1])})
    errors = program.free + program.forced @ actions - np.tile(target, size[2])
    slopes = 2 * errors @ program.forced + 0.1 * actions
    # A convex cost lies over its tangent, so it is within this of its least.
    assert slopes @ actions - program.lowest(slopes) < 0.01 * (errors @ errors + 0.05 * actions @ actions)


def test_kinks_in_a_cost(tmp_path):
    program, horizon = Program(tmp_path, 2, 1, 30), 30
    actions = program.plan(costs={"off": "abs(x0 - 1)", "fuel": "0.02 * max(u0, -2 * u0)"})
    forced, gap, one, none = program.forced[::2], 1 - program.free[::2], np.eye(horizon), np.zeros((horizon, horizon))
    rows = np.block([[forced, -one, none], [-forced, -one, none], [one, none, -one], [-2 * one, none, -one]])
    limits = np.r_[rows, np.pad(program.rows[0], [(0, 0), (0, 2 * horizon)])]
    bounds = np.r_[gap, -gap, np.zeros(2 * horizon), program.rows[1]]
    least = linprog(np.repeat([0, 1, 0.02], horizon), limits, bounds, bounds=[(-1, 1)] * horizon + [(0, None)] * 60).fun
    found = np.abs(forced @ actions - gap).sum() + 0.02 * np.maximum(actions, -2 * actions).sum()
    assert found == pytest.approx(least, rel=0.01)


def test_a_day_s_heating_at_three_prices(tmp_path):
    """Air and walls in °C, by quarters of an hour. The heater gives up to 8 kW, and it is 3 °C outside."""
    rates = np.zeros((4, 4))
    rates[0], rates[1] = np.array([-1.15, 1, 8, 0.45]) / 2.5, np.array([1, -1.05, 0, 0.15]) / 12
    a, (b, offset) = expm(rates / 4)[:2, :2], expm(rates / 4)[:2, 2:].T
    price, start = np.repeat([0.1, 0.25, 0.45, 0.25], [28, 36, 20, 12]), [20.5, 19.5]
    task = {
        "costs": {"bill": "price * u0"},
        "constraints": {"comfort": "20 <= x0 <= 23"},
        "parameters": {"price": price},
    }
    plan = load(tmp_path, a, b[:, None], offset, low=0).plan(start, horizon=96, task_weight=0, **task)

    inputs = np.c_[b, offset]
    free = simulate(start, np.tile([0, 1], (96, 1)), a, inputs)[:, 0]
    forced = np.array([simulate([0, 0], np.c_[pulse, 0 * pulse], a, inputs)[:, 0] for pulse in np.eye(96)]).T
    least = linprog(price, np.r_[forced, -forced], np.r_[23 - free, free - 20], bounds=(0, 1)).fun
    assert plan.feasible and plan.costs["bill"] == pytest.approx(least, rel=0.002)
    assert (free + forced @ plan.actions[:, 0]).max() > 22.9, "it stores heat while that is cheap"


def test_a_program_with_too_many_soft_rows_still_finds_its_optimum(tmp_path, monkeypatch):
    """The rows that are tightest at the start are not those that bind at the end."""
    program, fields = Program(tmp_path, 4, 2, 30), {"costs": {"push": "u0 + u1"}, "iterations": 1}
    fields["warm_start"] = np.zeros(program.shape)
    whole = program.plan(**fields)
    monkeypatch.setattr("rhoplan.planning.qp.most_soft_rows", lambda directions: 60)
    assert program.plan(**fields).sum() == pytest.approx(whole.sum(), rel=0.001)
