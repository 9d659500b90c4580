"""The integrators against oracles: closed forms, the order of convergence, and the post's loop as written."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from rhoplan.flow import Status, step_doubling, uniform_grid

SPAN = 6.0
COUNTS = ("accepted_steps", "rejected_steps", "field_evaluations", "leapfrog_calls", "status")


def springs(omega):
    """An oscillator for each input, with its own frequency."""
    return lambda q, rows: -(np.asarray(omega)[rows, None] ** 2) * q


def pendulums(q, rows=None):
    return -4 * np.sin(q) + np.sin(np.roll(q, 1, axis=-1))


def oscillator_error(end, q, p, omega):
    omega = np.asarray(omega)[:, None]
    cos, sin = np.cos(omega * SPAN), np.sin(omega * SPAN)
    return max(np.abs(end.q - (q * cos + p * sin / omega)).max(), np.abs(end.p - (p * cos - q * omega * sin)).max())


def starts(seed, inputs=6, size=3):
    return np.random.default_rng(seed).normal(size=(2, inputs, size))


def plain_loop(force, q, p, tol):
    """One input, six forces an attempt, and the error taken by subtracting the two answers."""

    def leapfrog(q, p, h):
        p = p + h / 2 * force(q)
        q = q + h * p
        return q, p + h / 2 * force(q)

    t, h, steps, rejected = 0.0, SPAN / 16, 0, 0
    while t < SPAN:
        h = min(h, SPAN - t)
        coarse = leapfrog(q, p, h)
        fine = leapfrog(*leapfrog(q, p, h / 2), h / 2)
        error = np.abs(np.subtract(coarse, fine)).max()
        if error <= tol:
            (q, p), t, steps = fine, t + h, steps + 2
            if error < tol / 4:
                h = min(2 * h, SPAN / 4)
        else:
            h, rejected = h / 2, rejected + 1
    return q, p, steps, rejected


def test_both_renders_match_the_harmonic_oscillator():
    omega, (q, p) = [0.5, 1.0, 2.0], starts(0, 3)
    assert oscillator_error(step_doubling(springs(omega), q, p, SPAN, 1e-6), q, p, omega) < 2e-4
    assert oscillator_error(uniform_grid(springs(omega), q, p, SPAN, 2048), q, p, omega) < 2e-4


def test_the_grid_converges_at_second_order():
    omega, (q, p) = [1.0, 2.0], starts(1, 2)
    errors = [oscillator_error(uniform_grid(springs(omega), q, p, SPAN, n), q, p, omega) for n in (64, 128, 256)]
    assert np.log2(np.divide(errors[:-1], errors[1:])) == pytest.approx([2, 2], abs=0.03)


def test_step_doubling_converges_at_second_order_with_steps_as_the_cube_root():
    omega, (q, p) = np.linspace(1, 2, 40), starts(2, 40)
    tolerances = np.logspace(-2, -5, 4)
    ends = [step_doubling(springs(omega), q, p, SPAN, tol) for tol in tolerances]
    steps = np.log([end.accepted_steps.mean() for end in ends])
    errors = np.log([oscillator_error(end, q, p, omega) for end in ends])
    assert np.polyfit(steps, errors, 1)[0] == pytest.approx(-2, abs=0.15)
    assert np.polyfit(np.log(tolerances), steps, 1)[0] == pytest.approx(-1 / 3, abs=0.02)


def test_extrapolation_converges_at_fourth_order_on_a_nonlinear_force():
    q, p = starts(8, 20) / 2
    exact = solve_ivp(
        lambda _, y: np.concatenate([y[q.size :], pendulums(y[: q.size].reshape(q.shape)).ravel()]),
        (0, SPAN),
        np.ravel([q, p]),
        "DOP853",
        rtol=1e-12,
        atol=1e-12,
    ).y[:, -1]
    ends = [step_doubling(pendulums, q, p, SPAN, tol, extrapolate=True) for tol in (1e-3, 1e-4, 1e-5)]
    steps = np.log([end.accepted_steps.mean() for end in ends])
    errors = np.log([np.median(np.abs(np.ravel([end.q, end.p]) - exact)) for end in ends])
    assert np.polyfit(steps, errors, 1)[0] == pytest.approx(-4, abs=0.4)
    assert (ends[0].field_evaluations <= 1 + ends[0].leapfrog_calls).all()


@settings(derandomize=True, deadline=None, max_examples=20)
@given(seed=st.integers(0, 1000), tol=st.floats(1e-3, 1))
def test_a_batch_does_what_the_plain_loop_does_for_each_input(seed, tol):
    q, p = starts(seed)
    seen = []

    def watched(q, rows):
        seen.extend(rows)
        return pendulums(q)

    end = step_doubling(watched, q, p, SPAN, tol)
    plain_q, plain_p, steps, rejected = map(
        np.array, zip(*(plain_loop(pendulums, *start, tol) for start in zip(q, p, strict=True)), strict=True)
    )
    assert np.allclose(end.q, plain_q, atol=1e-9) and np.allclose(end.p, plain_p, atol=1e-9)
    assert end.accepted_steps.tolist() == steps.tolist()
    assert end.rejected_steps.tolist() == rejected.tolist()
    assert end.leapfrog_calls.tolist() == (3 * (steps // 2 + rejected)).tolist()
    assert end.field_evaluations.tolist() == np.bincount(seen).tolist()
    assert (end.field_evaluations <= 1 + 3 * (steps // 2) + 2 * rejected).all()


def test_no_position_is_evaluated_twice():
    seen = []

    def watched(q, rows):
        seen.extend(map(tuple, q))
        return pendulums(q)

    assert step_doubling(watched, *starts(3), SPAN, 1e-3).rejected_steps.min() > 0
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize("span", [6.0, 0.1, 1 / 3])
@pytest.mark.parametrize(("integrate", "setting"), [(step_doubling, 1e-3), (uniform_grid, 7)])
def test_a_trace_runs_from_the_start_to_exactly_the_span(integrate, setting, span):
    q, p = starts(4)
    end = integrate(pendulums, q, p, span, setting, trace=True)
    for row, path in enumerate(end.trajectories):
        assert (path.t[0], path.t[-1], len(path.t)) == (0, span, end.accepted_steps[row] + 1)
        assert (np.diff(path.t) > 0).all()
        assert np.array_equal(path.q[[0, -1]], [q[row], end.q[row]])
        assert np.array_equal(path.p[[0, -1]], [p[row], end.p[row]])
        assert np.allclose(path.force, pendulums(path.q))
        h = np.diff(path.t)[:, None]
        assert np.allclose(np.diff(path.q, axis=0), h * path.p[:-1] + h**2 / 2 * path.force[:-1])


@pytest.mark.parametrize(
    ("hostile", "status"),
    [
        (lambda q: -1e12 * q, Status.MIN_STEP),  # Too stiff for the shortest step.
        (lambda q: -1e5 * q, Status.BUDGET),  # Stiff, but only slow.
        (lambda q: 50 * q**5, Status.MIN_STEP),  # Reaches infinity in finite time.
        (lambda q: np.where(np.abs(q) < 1.5, 1.0, np.nan), Status.NON_FINITE),
        (lambda q: np.full_like(q, np.inf), Status.NON_FINITE),
        (lambda q: np.full_like(q, 1e308), Status.NON_FINITE),  # A finite force that overflows the state.
    ],
)
def test_a_hostile_input_ends_with_its_status_and_leaves_the_rest_alone(hostile, status):
    q, p = starts(5)
    q[2], p[2] = 1, 0

    def force(q, rows):
        return np.where(rows[:, None] == 2, hostile(q), pendulums(q))

    end = step_doubling(force, q, p, SPAN, 0.01, max_evaluations=1000)
    calm = step_doubling(pendulums, q, p, SPAN, 0.01)
    assert end.status[2] == status
    assert end.field_evaluations[2] <= 1000
    for field in ("q", "p", *COUNTS):
        assert np.array_equal(np.delete(getattr(end, field), 2, 0), np.delete(getattr(calm, field), 2, 0))


def test_an_input_that_explodes_on_the_grid_leaves_it():
    q, p = starts(6, 2)
    end = uniform_grid(springs([1.0, 1e40]), q, p, SPAN, 64)
    assert end.status.tolist() == [Status.OK, Status.NON_FINITE]
    assert end.field_evaluations.tolist() == [65, 4]  # q gains 1e78 a step, so the fourth force overflows.
    assert np.array_equal(end.q[0], uniform_grid(springs([1.0]), q[:1], p[:1], SPAN, 64).q[0])


@pytest.mark.parametrize(("integrate", "setting"), [(step_doubling, 0.03), (uniform_grid, 16)])
def test_a_budget_is_never_passed_and_is_enough_when_exact(integrate, setting):
    q, p = starts(7, 1)
    needed = integrate(pendulums, q, p, SPAN, setting).field_evaluations[0]
    for budget in range(1, needed + 1):
        end = integrate(pendulums, q, p, SPAN, setting, max_evaluations=budget)
        assert budget - 3 < end.field_evaluations[0] <= budget
        assert end.status[0] == (Status.OK if budget == needed else Status.BUDGET)
