import shutil

import pytest

from commands import train
from lift import write_log


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """A state model of the unloaded lift, with its log beside it and no run folder."""
    folder = tmp_path_factory.mktemp("built")
    log = write_log(folder / "first.csv", seed=0, decisions=2000)
    columns = ["--observation", "z,v", "--action", "force", "--action-low", -3, "--action-high", 3]
    train("audit", log, *columns, "--profile", "smoke", "--out", folder / "lift")
    shutil.rmtree(folder / "lift.run")
    return folder / "lift"


@pytest.fixture(scope="session")
def loaded(built):
    """That model improved on a log of the lift with a load: its folder, the log, and what the command said."""
    log, folder = write_log(built.with_name("loaded.csv"), seed=1, load=1.0), built.with_name("loaded")
    return folder, log, train("improve", built, log, "--out", folder, "--json")


@pytest.fixture
def lift(built, tmp_path):
    return shutil.copytree(built, tmp_path / "models/lift")
