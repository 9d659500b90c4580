"""Which format a file has, by its first bytes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from rhoplan.errors import RhoplanError

Kind = Literal["text", "parquet", "workbook", "matlab", "labview", "bag", "mcap", "ulog"]

TOPICS = ("bag", "mcap", "ulog")

_MARKS: dict[bytes, Kind] = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "workbook",
    b"\xd0\xcf\x11\xe0": "workbook",
    b"MATLAB 5.0 MAT-file": "matlab",
    b"MATLAB 7.3 MAT-file": "matlab",
    b"#ROSBAG": "bag",
    b"SQLite format 3": "bag",
    b"\x89MCAP": "mcap",
    b"ULog\x01": "ulog",
}
# Files that people have in place of a log, and what to do with each.
_NOT_LOGS = {
    b"version https://git-lfs": "a Git LFS pointer, and not the data: run `git lfs pull`",
    b"TDSm": "a TDMS file, which is not read. Export it as CSV",
    b"\x1f\x8b": "compressed with gzip: unpack it first",
}


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        start = file.read(64)
    for mark, kind in _NOT_LOGS.items():
        if start.startswith(mark):
            raise RhoplanError(f"{path} is {kind}")
    return start


def is_bag_folder(path: Path) -> bool:
    return (path / "metadata.yaml").is_file() and any({".db3", ".mcap"} & set(each.suffixes) for each in path.iterdir())


def kind_of(path: Path) -> Kind | None:
    """None for a folder that is not a ROS 2 bag."""
    if path.is_dir():
        return "bag" if is_bag_folder(path) else None
    start = first_bytes(path)
    for mark, kind in _MARKS.items():
        if start.startswith(mark):
            return kind
    if b"LabVIEW Measurement" in start.replace(b"\0", b"")[:24]:
        return "labview"
    # Level 4 has no mark, and MATLAB's `save -ascii` writes text under the same suffix.
    return "matlab" if path.suffix.lower() == ".mat" and b"\0" in start[:4] else "text"


@contextmanager
def reading(path: Path, what: str, remedy: str = "") -> Iterator[None]:
    """Around a library's parser. Damaged bytes can make one raise nearly anything."""
    try:
        yield
    except (RhoplanError, ImportError, MemoryError, PermissionError):
        raise
    except Exception as error:
        cause = str(error).rstrip(".") or type(error).__name__
        raise RhoplanError(f"{path} is damaged, or is not {what}: {cause}{remedy}") from error
