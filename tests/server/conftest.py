import pytest

from servers import connect


@pytest.fixture
def http(server):
    with connect(server) as client:
        yield client
