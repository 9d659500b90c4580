"""Replaces a folder so that neither a kill nor a power cut loses the old one or leaves half of the new."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The leading dot hides unfinished work from a server that watches the parent folder. The end is tempfile's.
_STAGING = re.compile(r"\.(.+)\.[a-z0-9_]{8}")
_NEW, _OLD, _SPENT = "new", "old", "spent"


def sync(path: Path) -> None:
    """A rename lasts through a power cut only if the file was synced before it, and its folder after."""
    if path.is_dir():
        with suppress(OSError):  # Windows and some network file systems cannot sync a folder.
            _fsync(path, os.O_RDONLY)
    else:
        _fsync(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)


def _fsync(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def replacing_folder(folder: Path) -> Iterator[Path]:
    """Make a folder at the yielded path. It then takes the place of `folder`."""
    made = [parent for parent in folder.parents if not parent.exists()]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with _staging(folder) as staging:
        new, old = Path(staging, _NEW), Path(staging, _OLD)
        yield new
        for path in [*new.rglob("*"), new]:
            if not path.is_symlink():
                sync(path)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():  # Or a failure or Ctrl-C just here would lose both.
                old.rename(folder)
        for child in (folder, *made):  # Before the old one is deleted.
            sync(child.parent)


def interrupted(parent: Path) -> dict[Path, Path]:
    """The hidden folders in `parent` of writes that have not ended, each with the folder that it was to replace."""
    found = {}
    for path in parent.iterdir() if parent.is_dir() else ():
        with suppress(OSError):  # A file, or someone else's.
            named = _STAGING.fullmatch(path.name)
            if named and not path.is_symlink() and {each.name for each in path.iterdir()} <= {_NEW, _OLD, _SPENT}:
                found[path] = parent / named[1]
    return found


def recover(folder: Path) -> None:
    """Clear away what killed writes of `folder` left. Nobody else may be writing it."""
    for staging in [path for path, target in interrupted(folder.parent).items() if target == folder]:
        if (staging / _OLD).exists() and (staging / _NEW).exists():  # Killed between the two renames.
            if folder.exists() and any(folder.iterdir()):
                continue  # Something else has been put there, and this may be the only copy of the user's files.
            shutil.rmtree(folder, ignore_errors=True)
            (staging / _OLD).rename(folder)
            sync(folder.parent)
        # Moved first, so that a write that is alive after all fails, rather than install what is half deleted.
        with _staging(folder) as own:
            staging.rename(Path(own, _SPENT))


def _staging(folder: Path) -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent)
