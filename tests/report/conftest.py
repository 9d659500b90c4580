"""One run of docs/tutorial.md up to its build, which the tutorial's test and the report's tests share."""

from types import SimpleNamespace

import pytest

from reader import TUTORIAL, Reader, blocks


@pytest.fixture(scope="session")
def guide(tmp_path_factory):
    pytest.importorskip("gymnasium")
    reader = Reader(tmp_path_factory.mktemp("guide"))
    (record, *control), (inspect, build, serve) = blocks(TUTORIAL, "python"), blocks(TUTORIAL, "sh")
    reader.python(record)
    inspected, built = reader.sh(inspect), reader.build_quickly(build)
    return SimpleNamespace(folder=reader.folder, inspected=inspected, built=built, serve=serve, control=control)
