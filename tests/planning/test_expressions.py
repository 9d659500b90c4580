import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import rhoplan
from plants import imported, linear_graph
from rhoplan.planning.expressions import BadExpression, parse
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


def run(text, comparison=False):
    expression = parse(text, comparison=comparison)
    with np.errstate(all="ignore"):
        values = expression.run(lambda name: VALUES[name[0] if name[1] is None else f"{name[0]}[{name[1]}]"])
        return [values[place] for place in expression.results], list(expression.roots(values))


@settings(max_examples=200)
@given(trees)
def test_values_equal_numpy_s(tree):
    text, expected = tree
    try:
        (found,), _ = run(text)
    except BadExpression as error:
        assert "not finite" in str(error) or "limit is 500" in str(error)
    else:
        np.testing.assert_allclose(found, expected, rtol=1e-9)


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
    np.testing.assert_allclose(run(" -x**2 / 2\n* v - 1")[0][0], -(x**2) / 2 * v - 1)
    np.testing.assert_allclose(run("0 < x <= 2 * v > 1", comparison=True)[0], [x, 2 * v - x, 2 * v - 1])
    np.testing.assert_allclose(run("wrap(3 * x)")[0][0], np.angle(np.exp(3j * x)))
    np.testing.assert_allclose(run("max(x, v, 0.5)")[0][0], np.max([x, v, np.full_like(x, 0.5)], axis=0))


@pytest.mark.parametrize(
    ("text", "rest"),
    [("3 * (x**2 + v**2 / 4)", "0"), ("(x - 1)**2 * abs(v) + v", "v"), ("x**2 - v**2 + -2 * v**2", "-3 * v**2")],
)
def test_the_squares_in_a_sum_are_found(text, rest):
    (total,), roots = run(text)
    np.testing.assert_allclose(total - np.square(roots).sum(axis=0), run(rest)[0][0], atol=1e-9)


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
