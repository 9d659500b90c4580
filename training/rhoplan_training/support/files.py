"""Files that neither a kill nor a power cut can leave half written."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rhoplan.bundle.folders import sync


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Write to the yielded path. `path` appears whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        yield partial
        sync(partial)
        partial.replace(path)
        sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)
