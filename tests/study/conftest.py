import ctypes.util
import json

import pytest

from commands import train


@pytest.fixture(scope="session")
def smoke_study(tmp_path_factory):
    """The folder of an unbroken local `smoke` study."""
    if not ctypes.util.find_library("OSMesa"):
        pytest.skip("the pixel arm renders with libOSMesa, which is not installed")
    folder = tmp_path_factory.mktemp("study")
    train("study", "smoke", "--out", folder)
    return folder


@pytest.fixture
def findings_in():
    """Everything in a folder's results but the time that they took."""

    def read(folder):
        results = json.loads((folder / "results.json").read_bytes())
        for run in results["runs"]:
            del run["cpu_s"], run["commit"]
        return results

    return read
