import pytest

import rhoplan
from plants import imported, linear_graph


@pytest.fixture(scope="session")
def linear(tmp_path_factory):
    """The linear plant of `plants`, imported."""
    folder = tmp_path_factory.mktemp("linear")
    return rhoplan.load(imported(folder / "linear", linear_graph(folder / "linear.onnx")))
