"""A command's output folder, checked before the long work and kept from other commands until its end."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rhoplan.bundle.folders import interrupted, recover
from rhoplan.bundle.store import check_destination
from rhoplan.errors import RhoplanError


def checkpoints_of(bundle: Path, given: Path | None) -> Path:
    """The run folder for a bundle that is to be written at the resolved path `bundle`."""
    if bundle.name.startswith(".") or bundle.suffix == ".run":
        raise RhoplanError(f"a server skips folders named like {bundle.name}: choose another --out")
    folder = given or bundle.with_name(f"{bundle.name}.run")
    if folder.resolve() == bundle:
        raise RhoplanError("--run and --out name the same folder: a bundle is replaced whole, checkpoints are not")
    return folder


@contextmanager
def reserved(bundle: Path) -> Iterator[None]:
    """Refuses a folder where no bundle can be written, or that another command is writing."""
    bundle = bundle.resolve()
    check_destination(bundle)
    if bundle.is_mount():
        raise RhoplanError(f"{bundle} is a mount point, which cannot be replaced: name a folder inside it")
    with locked(bundle):
        recover(bundle)
        for other in set(interrupted(bundle.parent).values()) - {bundle}:
            with suppress(RhoplanError, OSError), locked(other):  # A command that is alive holds its lock.
                recover(other)
        yield


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The lock is a hidden file beside the folder. The system lets it go if the command is killed."""
    folder = folder.resolve()
    path = folder.with_name(f".{folder.name}.lock")
    if folder.exists() and not os.access(folder, os.W_OK):
        raise RhoplanError(f"cannot write {folder}: it is read-only")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        path.touch()  # For its error: FileLock takes some of them to mean that the lock is held.
        lock = FileLock(path).acquire(timeout=0)
    except Timeout:
        raise RhoplanError(f"another command is writing {folder}: wait for it, or choose another folder") from None
    except OSError as error:
        raise RhoplanError(f"cannot write {folder}: {error.strerror}") from error
    with lock:
        try:
            yield
        finally:
            path.unlink(missing_ok=True)
