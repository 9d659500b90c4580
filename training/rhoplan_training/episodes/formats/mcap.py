"""MCAP files of ROS 1, ROS 2 or JSON messages. They are read front to back, so one that was cut off needs no index."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rhoplan.errors import quote
from rhoplan_training.episodes.formats.kinds import reading
from rhoplan_training.episodes.formats.messages import Collector
from rhoplan_training.episodes.formats.topic import Topic, may_hold

if TYPE_CHECKING:
    from mcap.records import McapRecord, Schema

_MESSAGE_BYTES = (
    1000  # What a message is taken to fill, in a file with no summary. Pictures make most such files large.
)


def count_messages(path: Path, asked: Sequence[str]) -> float:
    from mcap.reader import SeekingReader

    with suppress(Exception), path.open("rb") as file:  # What is wrong with the file is for its reader to say.
        if (summary := SeekingReader(file).get_summary()) and summary.statistics:
            counts = summary.statistics.channel_message_counts
            return sum(count for key, count in counts.items() if may_hold(summary.channels[key].topic, asked))
    return path.stat().st_size / _MESSAGE_BYTES


def read_mcap(path: Path, asked: Sequence[str], warnings: list[str]) -> list[Topic]:
    from mcap.records import Channel, Message, Schema

    schemas: dict[int, Schema] = {}
    channels: dict[int, tuple[Collector, Callable[[bytes], object]] | None] = {}
    collectors: dict[str, Collector] = {}
    with reading(path, "an MCAP file"):
        for record in _records(path, warnings):
            if isinstance(record, Message):
                if channel := channels[record.channel_id]:
                    channel[0].add(record.log_time, record.data, channel[1])
            elif isinstance(record, Schema):
                schemas[record.id] = record
            elif isinstance(record, Channel) and record.id not in channels:
                channels[record.id], topic = None, record.topic
                if not may_hold(topic, asked):
                    continue
                if decode := _decoder(record.message_encoding, schemas.get(record.schema_id)):
                    channels[record.id] = collectors.setdefault(topic, Collector(path, topic, asked)), decode
                else:
                    warnings.append(
                        f"{path}: the topic {quote(topic)} is left out, as it is in {quote(record.message_encoding)}. "
                        "ROS messages with their definitions are read, and JSON."
                    )
    return [collector.topic() for collector in collectors.values()]


def _records(path: Path, warnings: list[str]) -> Iterator["McapRecord"]:
    from mcap.stream_reader import StreamReader

    size, count = path.stat().st_size, 0
    with path.open("rb") as file:
        try:
            for record in StreamReader(file, validate_crcs=True, record_size_limit=size).records:
                count += 1
                yield record
        except Exception:
            file.seek(max(0, size - 8))
            if count < 2 or file.read() == b"\x89MCAP0\r\n":  # It was written to its end, so the fault is another.
                raise
            warnings.append(f"{path} was cut off. Its whole messages are read.")


def _decoder(encoding: str, schema: "Schema | None") -> Callable[[bytes], object] | None:
    from rosbags.typesys import Stores, get_types_from_idl, get_types_from_msg, get_typestore

    if encoding == "json":
        return json.loads
    if encoding not in ("ros1", "cdr") or not schema or schema.encoding not in ("ros1msg", "ros2msg", "ros2idl"):
        return None
    store, text = get_typestore(Stores.EMPTY), schema.data.decode()
    name = schema.name if "/msg/" in schema.name else schema.name.replace("/", "/msg/")
    if schema.encoding == "ros2idl":
        for part in filter(str.strip, re.split(r"={80}\nIDL: .*\n", text)):
            store.register(get_types_from_idl(part))
    else:
        store.register(get_types_from_msg(text, name))
    return partial(store.deserialize_ros1 if encoding == "ros1" else store.deserialize_cdr, typename=name)
