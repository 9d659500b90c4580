"""ROS 1 bags, and ROS 2 bags: a folder, or one of its SQLite files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rhoplan_training.episodes.formats.kinds import reading
from rhoplan_training.episodes.formats.messages import Collector
from rhoplan_training.episodes.formats.topic import Topic, may_hold

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader


def count_messages(path: Path, asked: Sequence[str]) -> int:
    with _opened(path) as bag:
        return sum(each.msgcount for each in bag.connections if may_hold(each.topic, asked))


def read_bag(path: Path, asked: Sequence[str], warnings: list[str]) -> list[Topic]:
    with _opened(path) as bag:
        connections = [each for each in bag.connections if may_hold(each.topic, asked)]
        if unknown := {each.topic for each in connections if each.msgtype not in bag.typestore.fielddefs}:
            warnings.append(
                f"{path} does not define the messages of {', '.join(sorted(unknown))}, which are left out. "
                "A bag that is recorded as MCAP defines them all."
            )
        connections = [each for each in connections if each.topic not in unknown]
        collectors = {each.topic: Collector(path, each.topic, asked) for each in connections}
        found = 0
        for connection, arrival, data in bag.messages(connections) if connections else ():
            collectors[connection.topic].add(arrival, data, partial(bag.deserialize, typ=connection.msgtype))
            found += 1
        if found < (listed := sum(each.msgcount for each in connections)):
            warnings.append(f"{path} is damaged: it lists {listed} messages of these topics, and holds {found}.")
    return [collector.topic() for collector in collectors.values()]


@contextmanager
def _opened(path: Path) -> Iterator["AnyReader"]:
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    remedy = ". If its recording was cut off, "
    remedy += (
        "give its .mcap files, whose whole messages are read" if any(path.glob("*.mcap")) else "reindex it with ROS"
    )
    # SQLite bags from before ROS 2 Iron do not define their messages, and Humble is the last of those releases.
    with (
        reading(path, "a ROS bag", remedy),
        AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as bag,
    ):
        yield bag
