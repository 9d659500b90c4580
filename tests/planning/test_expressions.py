import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rhoplan
from plants import imported, linear_graph
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.planning.expressions import BadExpression
from rhoplan.planning.interpreter import linearise
from rhoplan.planning.limits import NONE
from rhoplan.planning.program import Expression, Program
from rhoplan.planning.task import Task
from rhoplan.planning.vocabulary import Signals, Vocabulary
from rhoplan.runtime.jit import compile_kernels
from rhoplan_client import RequestError

VALUES = {name: np.random.default_rng(index).normal(0, 2, (3, 4)) for index, name in enumerate(["x", "v", "q[1]"])}
ONE = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
TWO = {"min": np.minimum, "max": np.maximum, "atan2": np.arctan2, "hypot": np.hypot}
OPERATORS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}


def grown(parts):
    """Each part is a text, and its value by numpy."""

    def apply(form, function, *operands):
        with np.errstate(all="ignore"):
            return form.format(*(text for text, _ in operands)), function(*(value for _, value in operands))

    forms = [(f"{name}({{}})", function, 1) for name, function in ONE.items()]
    forms += [(f"{name}({{}}, {{}})", function, 2) for name, function in TWO.items()]
    forms += [(f"({{}}) {sign} ({{}})", function, 2) for sign, function in OPERATORS.items()] * 2
    forms += [("-({})", np.negative, 1), ("({})**2", np.square, 1)]
    return st.one_of(
        st.builds(apply, st.just(form), st.just(function), *[parts] * count) for form, function, count in forms
    )


numbers = st.sampled_from([0.0, 0.5, 1, 2, 3e-2, 7]).map(lambda number: (str(number), np.float64(number)))
trees = st.recursive(st.sampled_from(list(VALUES.items())) | numbers, grown, max_leaves=10)


INTERFACE = Interface(
    observation=(Entry(name="x"), Entry(name="v"), Entry(name="q", shape=(2,))), action_low=(0,), action_high=(1,)
)
SIGNALS = np.array([np.zeros((3, 4))] * 2 + [VALUES["x"], VALUES["v"], np.zeros((3, 4)), VALUES["q[1]"]])


def task_of(text, comparison):
    compile_kernels()
    expressions = {"it": Expression.of(text, Vocabulary(INTERFACE, ()), comparison=comparison)}
    program = Program.of({}, expressions) if comparison else Program.of(expressions, {})
    bands = np.empty((0, 3), np.int64), np.empty((3, 0, 3))
    return Task(Signals.of(INTERFACE), program, *bands, np.zeros((1, 3)), (), observes=True)


def run(text, comparison=False):
    """The value of a cost; or each comparison's slack, and the least of the inequalities."""
    task = task_of(text, comparison)
    if comparison:
        slacks, count = task.score(SIGNALS, task.bands, 3, 4)[1], len(task.program.comparisons)
        return slacks[:count], slacks[count:].min(axis=0)
    return np.array([task.score(SIGNALS[:, step : step + 1].copy(), task.bands, 1, 4)[0][-2] for step in range(3)])


@settings(max_examples=200)
@given(trees)
def test_values_equal_numpy_s(tree):
    text, expected = tree
    try:
        found = run(text)
    except BadExpression as error:
        assert "not finite" in str(error) or "limit is 500" in str(error)
    else:
        np.testing.assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=1e-9)


@settings(max_examples=200)
@given(trees, st.sampled_from(["<=", ">="]), st.sampled_from([-1, 0.3, 2]))
@example(("2 * (x - 1)**2 + v**2 / 3 - 4", None), "<=", 2)
@example(("-exp(abs(x) + max(v, 0.1)) / 2", None), ">=", -1)
@example(("abs(x - v)**3", None), "<=", 2)
def test_a_constraint_s_inequalities_hold_exactly_where_it_does(tree, sign, bound):
    try:
        (slack,), least = run(f"{tree[0]} {sign} {bound}", comparison=True)
    except BadExpression:
        return
    clear = np.isfinite(slack) & (np.abs(slack) > 1e-9)
    np.testing.assert_array_equal(least[clear] > 0, slack[clear] > 0)


@pytest.mark.parametrize(
    "text",
    [
        "x**2 * exp(v / 3) + log(1 + q[1]**2) - sqrt(9 + x * v / 9)",
        "sin(x) * cos(v) / (2 + tanh(q[1])) + atan2(x, v) + hypot(x, v, 1) + wrap(3 * x)",
        "abs(x - v) + max(x, v, 0.5) - min(v, 0) + 2**x + (1 + v**2)**1.5",
    ],
)
def test_the_gradient_is_that_of_the_value(text):
    task, centre = task_of(text, False), SIGNALS[:, :1, :1].copy()
    probed = (centre + np.c_[np.zeros(6), np.eye(6)[:, [2, 3, 5]]][:, None]).copy()
    gradient, program = np.zeros(3), task.program
    given = task.places, task.bands, program.code, program.numbers, task.parameters, program.costs, program.inequalities
    room = np.empty((program.bends, 3)), np.empty((program.kinks, 3)), np.empty((program.kinks, 5))
    linearise(
        centre, probed, np.ones(3), *given, task.room, NONE, NONE, 0, 1, gradient, *room, np.empty(9, np.int64), 0
    )
    values = task.score(centre + 1e-7 * (probed - centre), task.bands, 1, 4)[0][-2]
    np.testing.assert_allclose(gradient, (values[1:] - values[0]) / 1e-7, atol=1e-4)


WORDS = [
    *"xvu()[]+-*/<>=,.:'\"#@_ \n\0\\é",
    "**",
    "<=",
    "1",
    "2.5",
    "1e400",
    "abs",
    "if",
    "in",
    "not",
    "lambda",
    "action",
    "j",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS), max_size=12).map("".join) | st.text(max_size=20), st.booleans())
@example("1if x else 2", False)
@example("1.in(x)", True)
@example("-" * 499 + "x", False)
@example("x" + "**x" * 160, False)
@pytest.mark.filterwarnings("error")
def test_any_text_is_planned_with_or_refused(linear, text, comparison):
    try:
        plan = linear.plan(
            [1, 0],
            goal=[0, 0],
            horizon=2,
            candidates=16,
            iterations=1,
            **{"constraints" if comparison else "costs": {"it": text}},
        )
    except RequestError as error:
        assert error.status == 422 and len(error.detail) < 1000
    else:
        assert np.isfinite(plan.actions).all()


def test_precedence_chains_and_wrap():
    x, v = VALUES["x"], VALUES["v"]
    np.testing.assert_allclose(run(" -x**2 / 2\n* v - 1"), -(x**2) / 2 * v - 1)
    np.testing.assert_allclose(run("0 < x <= 2 * v > 1", comparison=True)[0], [x, 2 * v - x, 2 * v - 1])
    np.testing.assert_allclose(run("wrap(3 * x)"), np.angle(np.exp(3j * x)))
    np.testing.assert_allclose(run("max(x, v, 0.5)"), np.max([x, v, np.full_like(x, 0.5)], axis=0))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"costs": {"c": "speed**2"}},
            "costs['c'], 'speed**2': there is no name 'speed'; the names are x, v, u, observation[0] to",
        ),
        ({"costs": {"c": "observation[2]"}}, "out of range in 'observation[2]'"),
        ({"costs": {"c": "action"}}, "an index is needed after 'action'"),
        ({"costs": {"c": "action[-1]"}}, "one index from 0"),
        ({"costs": {"c": "x.real"}}, "'x.real' is not allowed"),
        ({"costs": {"c": "(lambda: 1)()"}}, "':' is not allowed"),
        ({"costs": {"c": "__import__(x)"}}, "there is no function '__import__'"),
        ({"costs": {"c": "x^2"}}, "a power is written **"),
        ({"costs": {"c": "9**9**9"}}, "not finite"),
        ({"costs": {"c": "1" * 400}}, "not finite"),
        ({"costs": {"c": "(" * 240 + "x" + ")" * 240}}, "too many nested"),
        ({"costs": {"c": "x+" * 250 + "x"}}, "limit is 500"),
        ({"costs": {"c": "min(x)"}}, "min takes 2 or more arguments"),
        ({"costs": {"c": "x < 1"}}, "only as the whole of a constraint"),
        ({"costs": {"c": " "}}, "it is empty"),
        ({"costs": {"c": "True"}}, "'True' is not allowed"),
        ({"costs": {"_smoothing": "x"}}, "built-in"),
        ({"costs": {str(index): "x" for index in range(33)}}, "33 expressions, and the limit is 32"),
        ({"constraints": {"c": "x<" * 129 + "1"}}, "129 comparisons, and the limit is 128"),
        ({"constraints": {"c": "abs(v)"}}, "it has no comparison"),
        ({"constraints": {"c": "v == 1"}}, "only with <=, >=, < and >"),
        ({"constraints": {"c": "v < 1 and x < 1"}}, "is not allowed"),
        ({"parameters": {"x": 1}}, "parameters: the name 'x' is taken"),
        ({"parameters": {"final": 1}}, "taken"),
        ({"parameters": {"sin": 1}}, "taken"),
        ({"parameters": {"my wall": 1}}, "cannot be a name"),
        ({"parameters": {"wall": []}}, "is empty"),
        ({"parameters": {"wall": [1, 2]}, "costs": {"c": "wall[0]"}}, "takes no index"),
        ({"caution": 1}, "imported without any"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_with_its_cause(linear, fields, cause):
    with pytest.raises(RequestError) as refused:
        linear.plan([1, 0], goal=[0, 0], **fields)
    assert refused.value.status == 422 and cause in refused.value.detail


def test_a_model_s_own_names_win_and_odd_ones_are_reached_by_place(tmp_path):
    folder = imported(tmp_path / "odd", linear_graph(tmp_path / "g.onnx"), observation="pi,Temp (°C)", action="µ")
    costs = {"own": "final * pi", "odd": "final * observation[1]", "greek": "µ - action[0]", "fixed": "2 + k"}
    reply = rhoplan.load(folder).plan([1, 2], costs=costs, parameters={"k": [1, 0]}, predict=True, horizon=3).raw
    pi, temperature = reply["predicted_observations"][-1]
    assert reply["costs"] == pytest.approx({**reply["costs"], "own": pi, "odd": temperature, "greek": 0, "fixed": 7})
