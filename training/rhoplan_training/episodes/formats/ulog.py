"""PX4's ULogs. A topic's later instances are `name[1]`, `name[2]` and so on."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from rhoplan_training.episodes.formats.kinds import reading
from rhoplan_training.episodes.formats.topic import Topic, is_asked, may_hold

_HEADER_BYTES = 3  # Of each message.


class _File(io.BufferedReader):
    """pyulog stops without a word at a message that is cut off, which shows here as a short read."""

    cut_off = False

    def read(self, size: int | None = -1) -> bytes:
        data = super().read(size)
        self.cut_off |= len(data) < (size or 0) and (bool(data) or size != _HEADER_BYTES)
        return data


def read_ulog(path: Path, asked: Sequence[str], warnings: list[str]) -> list[Topic]:
    from pyulog import ULog

    # pyulog prints what it finds wrong, which would spoil --json.
    with reading(path, "a ULog"), redirect_stdout(io.StringIO()):
        with path.open("rb") as header:
            names = ULog(header, parse_header_only=True).message_formats
        topics = [name.partition(".")[0].partition("[")[0] + "." for name in asked]
        with _File(io.FileIO(path)) as file:
            log = ULog(file, [name for name in names if may_hold(name, topics)])
    if log.file_corruption:
        warnings.append(f"{path} is damaged. The messages that seem whole are read, but no checksum vouches for them.")
    elif file.cut_off:
        warnings.append(f"{path} was cut off, or is damaged. The whole messages before that place are read.")
    found = []
    for data in (data for data in log.data_list if "timestamp" in data.data):
        name = f"{data.name}[{data.multi_id}]" if data.multi_id else data.name
        fields = [field for field in data.data if field != "timestamp" and "_padding" not in field]
        columns = {f"{name}.{field}": data.data[field] for field in fields}
        with np.errstate(invalid="ignore"):  # A signalling NaN is a missing value like any other.
            values = {column: each.astype(np.float64) for column, each in columns.items() if is_asked(column, asked)}
        found.append(Topic(name, list(columns), data.data["timestamp"].astype(np.int64) * 1000, None, values))
    return found
