import pytest

import rhoplan
from plants import imported, linear_graph, unicycle


@pytest.fixture(scope="session")
def linear(tmp_path_factory):
    """The linear plant of `plants`, imported."""
    folder = tmp_path_factory.mktemp("linear")
    return rhoplan.load(imported(folder / "linear", linear_graph(folder / "linear.onnx")))


@pytest.fixture(scope="session")
def drone():
    return rhoplan.load("drone")


@pytest.fixture(scope="session")
def wheeled(tmp_path_factory):
    """The unicycle of `plants`, imported."""
    return rhoplan.load(unicycle(tmp_path_factory.mktemp("unicycle") / "unicycle"))
