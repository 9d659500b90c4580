"""The real server that most tests share."""

import pytest

from rhoplan.server.child import child_server


@pytest.fixture(scope="session")
def server():
    """The zoo, on one worker with no key. Other tests use it too, so compare counters before and after."""
    with child_server(args=["--workers", "1"], env={"RHOPLAN_API_KEY": ""}) as running:
        yield running
