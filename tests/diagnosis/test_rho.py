import numpy as np
import pytest

import rhoplan
from rhoplan.bundle.world_model import Twin
from rhoplan.diagnosis.verdict import judge, level_until_last

BIAS = {2: 0.3, 6: 0.05, 12: 0.1}


def integrator(count, length=30):
    """x' = x + u."""
    actions = np.random.default_rng(0).normal(size=(count, length, 2))
    return [(np.cumsum(np.vstack([[5.0, -5.0], each]), axis=0), each) for each in actions]


def biased(z, actions, depth):
    return z + actions + BIAS[depth]


@pytest.mark.parametrize("horizon", [1, 10])
def test_rho_has_its_closed_form_on_a_toy_system(horizon):
    """After t steps the error is t × bias, so e_d is bias² (H + 1)(2H + 1) / 6."""
    found = rhoplan.rho(lambda x: x, biased, [12, 2, 6], integrator(5), horizon)
    growth = (horizon + 1) * (2 * horizon + 1) / 6
    assert found.errors == pytest.approx({depth: bias**2 * growth for depth, bias in BIAS.items()})
    assert found.curve == pytest.approx({2: 9, 6: 0.25, 12: 1})
    assert found.rho == pytest.approx(9)
    assert found.rho_ci == pytest.approx((9, 9))


def test_the_target_encoder_encodes_the_future():
    found = rhoplan.rho(lambda x: x, biased, [2, 12], integrator(1), 1, encode_target=lambda x: x + 0.2)
    assert found.errors == pytest.approx({2: 0.01, 12: 0.01})
    assert found.rho_ci is None


def test_an_extra_last_action_shifts_nothing():
    padded = [(observations, np.vstack([actions, [9, 9]])) for observations, actions in integrator(3)]
    assert rhoplan.rho(lambda x: x, biased, [2, 12], padded).rho == pytest.approx(9)


@pytest.mark.parametrize(
    ("encode", "step", "fault"),
    [
        (lambda x: 1 + 1e-7 * x, lambda z, a, d: z + 1e-7 * a, "collapsed"),
        (lambda x: 0 * x, lambda z, a, d: z, "collapsed"),
        (lambda x: x, lambda z, a, d: z, "nothing changes"),
        (lambda x: x, lambda z, a, d: z * 1e200, "not finite"),
    ],
)
def test_a_broken_model_is_unhealthy(encode, step, fault):
    found = rhoplan.rho(encode, step, [2, 12], integrator(2))
    assert not found.healthy and fault in found.fault


def test_episodes_that_cannot_be_used_are_named():
    with pytest.raises(rhoplan.RhoplanError, match="longest has 4 decisions"):
        rhoplan.rho(lambda x: x, biased, [2, 12], integrator(2, length=4))
    with pytest.raises(rhoplan.RhoplanError, match=r"episodes\[0\] has 31 observations and 3 actions"):
        rhoplan.rho(lambda x: x, biased, [2, 12], [(each, actions[:3]) for each, actions in integrator(1)])


@pytest.mark.parametrize(
    ("rho_k1", "rho_k4", "label"),
    [
        # Each side of each threshold.
        (1.25, 0.5, "intrinsic"),
        (1.2499, 2.0, "boundary"),
        (1.15, 0.5, "boundary"),
        (1.1499, 0.8999, "inversion"),
        (1.1499, 0.90, "flat"),
        (1.0, 1.2499, "flat"),
        (1.0, 1.25, "created"),
        # The paper's prose: acrobot, finger, hopper, cartpole and walker, which it gives at K=1 only.
        (3.34, 7.46, "intrinsic"),
        (4.74, 1.49, "intrinsic"),
        (1.48, 1.27, "intrinsic"),
        (2.15, None, "intrinsic"),
        (1.67, None, "intrinsic"),
        # Cheetah, and humanoid in both spaces. The prose says only that their ρ at K=1 is near 1.
        (1.0, 0.85, "inversion"),
        (1.0, 0.96, "flat"),
        (1.0, 0.78, "inversion"),
        (1.0, None, "undetermined"),
        (None, 2.0, "undetermined"),
        (float("nan"), 2.0, "undetermined"),
    ],
)
def test_the_regime_rule(rho_k1, rho_k4, label):
    assert rhoplan.regime(rho_k1, rho_k4) == label


@pytest.mark.parametrize(
    ("errors", "level"),
    [
        ((98, 81, 105, 88, 91, 56), True),
        ((10, 14, 15, 13, 12, 5), True),
        ((5, 5, 5, 5, 5, 10), True),
        ((18, 14, 12, 11, 10.4, 10), False),
        ((12, 10, 10, 10, 10, 10), False),
        ((10, 10, 10, 10, 7, 5), False),
        ((10, 10, 10, 10, 10, 10), False),
        ((0, 0, 0), False),
        ((20, 10), False),
    ],
)
def test_a_curve_is_level_if_only_its_last_exit_differs(errors, level):
    assert level_until_last(dict(enumerate(errors))) is level


def twin(k, rho, seed=0, healthy=True):
    return Twin(k=k, seed=seed, errors={2: rho, 12: 1.0}, persistence_error=9.0, healthy=healthy)


def test_the_regime_is_of_the_twins_means():
    verdict = judge([twin(4, 0.7), twin(1, 0.9), twin(4, 1.0, seed=1), twin(1, 1.3, seed=1)], None)
    assert verdict == ("inversion", pytest.approx(1.1), pytest.approx(0.85), 2, None)


@pytest.mark.parametrize(
    ("twins", "fault", "reason"),
    [
        ([twin(4, 2.0)], None, "no K=1 twin"),
        ([twin(1, 1.0)], None, "no K=4 twin"),
        ([twin(4, 2.0), twin(1, 2.0, healthy=False)], None, "K=1 twin is unhealthy"),
        ([twin(4, 2.0), twin(1, 2.0)], "it collapsed", "unhealthy: it collapsed"),
    ],
)
def test_an_undetermined_regime_has_a_reason(twins, fault, reason):
    verdict = judge(twins, fault)
    assert verdict.regime == "undetermined" and reason in verdict.reason
