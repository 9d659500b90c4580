"""Any file that holds topics."""

from collections.abc import Sequence
from pathlib import Path

from rhoplan_training.episodes.formats.bag import read_bag
from rhoplan_training.episodes.formats.kinds import kind_of
from rhoplan_training.episodes.formats.mcap import read_mcap
from rhoplan_training.episodes.formats.topic import Topic
from rhoplan_training.episodes.formats.ulog import read_ulog


def read_topics(path: Path, asked: Sequence[str], warnings: list[str]) -> list[Topic]:
    """Those that may hold the columns asked for, with their values. If none is asked for, all, with no values."""
    read = {"bag": read_bag, "mcap": read_mcap, "ulog": read_ulog}[kind_of(path) or ""]
    return [topic for topic in read(path, asked, warnings) if len(topic.arrivals) and topic.columns]
