"""A bundle's files, read within limits, so that no damaged one can take a server's memory."""

import hashlib
import io
import stat
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rhoplan.bundle.manifest import MANIFEST_FILE

MAX_MANIFEST_BYTES = 4 * 2**20
MAX_FILES = 256
MAX_BYTES = 512 * 2**20  # Of the listed files together, and of an archive among them once it is unpacked.

_LARGE_BYTES = 16 * 2**20


def read_manifest(folder: Path) -> bytes:
    path = folder / MANIFEST_FILE
    return _read(path, _check_manifest(_size(path)))


def read_files(folder: Path, hashes: Mapping[str, str]) -> dict[str, bytes]:
    """Raises ValueError unless each matches its SHA-256."""
    sizes = {file: _size(folder / file) for file in hashes}
    _check_files(sizes)
    if sum(sizes.values()) > _LARGE_BYTES:  # Tried a block at a time first, so that damage costs no memory.
        for file, expected in hashes.items():
            with (folder / file).open("rb") as stream:
                _check_hash(file, hashlib.file_digest(stream, "sha256").hexdigest(), expected)
    files = {file: _read(folder / file, size) for file, size in sizes.items()}
    for file, content in files.items():
        _check_hash(file, hashlib.sha256(content).hexdigest(), hashes[file])
        if file.endswith(".npz"):
            _check_archive(file, content)
    return files


def check_sizes(manifest: bytes, files: Mapping[str, bytes]) -> None:
    """Raises ValueError for a bundle that could not be read back."""
    _check_manifest(len(manifest))
    _check_files({file: len(content) for file, content in files.items()})


def _size(path: Path) -> int:
    found = path.stat()
    if not stat.S_ISREG(found.st_mode):  # A pipe or a device may never end.
        raise ValueError(f"{path.name} is not a regular file")
    return found.st_size


def _read(path: Path, size: int) -> bytes:
    """No more than was checked, even of a file that is still being copied."""
    with path.open("rb") as stream:
        return stream.read(size)


def _check_manifest(size: int) -> int:
    if size > MAX_MANIFEST_BYTES:
        raise ValueError(f"{MANIFEST_FILE} has {size:,} bytes, and the limit is {MAX_MANIFEST_BYTES:,}")
    return size


def _check_files(sizes: Mapping[str, int]) -> None:
    if len(sizes) > MAX_FILES:
        raise ValueError(f"it has {len(sizes):,} files, and the limit is {MAX_FILES}")
    if (total := sum(sizes.values())) > MAX_BYTES:
        largest = max(sizes, key=sizes.__getitem__)
        raise ValueError(f"its files have {total:,} bytes, most in {largest}, and the limit is {MAX_BYTES:,}")


def _check_hash(file: str, found: str, expected: str) -> None:
    if found != expected:
        raise ValueError(f"{file} does not match its hash in the manifest")


def _check_archive(file: str, content: bytes) -> None:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as archive:  # Its reader names damage.
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
            raise ValueError(f"{file} unpacks to {size:,} bytes, and the limit is {MAX_BYTES:,}")
