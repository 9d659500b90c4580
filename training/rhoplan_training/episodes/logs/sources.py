"""Which reader a file or folder needs."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import polars as pl

from rhoplan.bundle.episodes import Episode
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.formats.kinds import TOPICS, first_bytes, is_bag_folder, kind_of
from rhoplan_training.episodes.limits import check_logs
from rhoplan_training.episodes.logs import d4rl, imitation, lerobot, minari
from rhoplan_training.episodes.logs.declared import columns_of, places_of
from rhoplan_training.episodes.logs.log import Log
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.recording import is_recording, read_recording
from rhoplan_training.episodes.logs.tables import read_table_log
from rhoplan_training.episodes.logs.topics import read_topic_log
from rhoplan_training.episodes.table import listing
from rhoplan_training.episodes.table_text import name_key

_HDF5 = (".hdf5", ".h5")
_SUFFIXES = (
    *(".csv", ".tsv", ".lvm", ".parquet", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".mat"),
    *(".bag", ".db3", ".mcap", ".ulg", ".npz", ".arrow", *_HDF5),
)
_PAPERWORK = re.compile(r"(licen[cs]e|readme).*|.*\.(json|md|ya?ml)", re.IGNORECASE)
# What numpy, h5py, json and polars raise for a file that is cut short, or is not what its name says.
_DAMAGE = (
    *(ValueError, TypeError, AttributeError, LookupError, EOFError, OSError),
    *(zipfile.BadZipFile, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException),
)


def read_sources(
    sources: Sequence[Path], options: LogOptions, warnings: list[str], for_tables: LogOptions | None = None
) -> list[Log]:
    """`for_tables` takes the place of `options` for tables, which alone cannot say what their columns are."""
    paths, named = find_logs(sources, warnings), for_tables or options
    check_logs(paths, [*named.observation, *named.action, *named.disturbance])
    logs = [log for path in paths for log in _read(path, options, named)]
    for log in logs:
        log.check()
    return logs


def find_logs(sources: Sequence[Path], warnings: list[str]) -> list[Path]:
    """Files, and folders that are one log each."""
    found: dict[Path, Path] = {}  # A file that is named twice would be both trained on and held out.
    skipped: list[str] = []
    for source in sources:
        if not source.exists():
            raise RhoplanError(f"{source} does not exist. A source is a file, a folder, dmc:TASK or gym:ID")
        paths = list(_walk(source, skipped)) if source.is_dir() else [source]
        if not paths:
            for other in sorted(path for path in source.iterdir() if path.is_file()):
                first_bytes(other)  # Names a format that is not read.
            raise RhoplanError(f"{source} has no logs: no {', '.join(_SUFFIXES)} file, and no {lerobot.INFO}")
        for path in paths:
            found.setdefault(path.resolve(), path)
    if skipped:
        warnings.append(f"Files of no known format are left out: {listing(skipped)}.")
    return list(found.values())


def _walk(folder: Path, skipped: list[str]) -> Iterator[Path]:
    if (folder / lerobot.INFO).exists() or is_bag_folder(folder):
        yield folder
        return
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")):  # Excel keeps such a file beside a workbook that is open.
            continue
        if path.is_dir():
            yield from _walk(path, skipped)
        elif path.suffix.lower() in _SUFFIXES:
            yield path
        elif not _PAPERWORK.fullmatch(path.name):
            skipped.append(path.name)


def _read(path: Path, options: LogOptions, for_tables: LogOptions) -> list[Log]:
    suffix = path.suffix.lower()
    if suffix in (".pkl", ".pickle", ".pt", ".npy"):
        raise RhoplanError(f"{path}: {suffix} files are not read. Export the log as a table")
    if kind_of(path) in TOPICS:
        return [read_topic_log(path, for_tables)]
    recorded = path.is_file() and is_recording(first_bytes(path))
    if path.is_file() and not recorded and suffix not in (".npz", ".arrow", *_HDF5):
        return [read_table_log(path, for_tables)]
    try:
        if path.is_dir():
            return lerobot.read_lerobot(path, options.model_copy(update={"disturbance": for_tables.disturbance}))
        log = read_recording(path) if recorded else _read_arrays(path, suffix, options)
    except _DAMAGE as error:
        raise RhoplanError(f"{path} is damaged, or is not laid out as its format is: {error}") from error
    unused = set(map(name_key, options.observation)) - {name_key(entry.name) for entry in log.observation}
    if unused or options.action or options.reward or options.time or options.episode:
        what = "A recording describes itself" if recorded else f"{path} is not a table"
        log.warnings.append(f"{what}, so the options that name columns do not apply to it.")
    if recorded and options.sample_period:
        log = replace(log, clock=None)
    if options.observation_after_action and recorded:
        log.warnings.append("--observation-after-action does not apply to a recording, whose rows are in order.")
    elif options.observation_after_action:
        log = replace(log, episodes=[_shifted(episode) for episode in log.episodes if len(episode)])
    return [log if log.disturbance_names else _with_disturbances(log, for_tables.disturbance)]


def _with_disturbances(log: Log, names: Sequence[str]) -> Log:
    """For a format that has only observations and actions: these entries of the observation become inputs."""
    if not names or not log.episodes:
        return log
    keys = {name_key(entry.name): entry for entry in log.observation}
    for name in names:
        if name_key(name) not in keys or len(keys) <= len(names):
            raise RhoplanError(
                f"{log.path} observes {listing([entry.name for entry in log.observation])}. A disturbance must be one "
                f"of several such entries, and {quote(name)} is not: export the log as a table"
            )
    felt = [keys.pop(name_key(name)) for name in dict.fromkeys(names)]
    moved = [at for entry in felt for at in places_of(entry.name, log.columns)]
    log.check()
    episodes = [
        replace(
            each,
            observations=np.delete(each.observations, moved, axis=1),
            actions=np.hstack([each.actions, each.observations[:-1, moved]]),
        )
        for each in log.episodes
    ]
    return replace(log, observation=tuple(keys.values()), episodes=episodes, disturbance_names=tuple(columns_of(felt)))


def _shifted(episode: Episode) -> Episode:
    """With each action moved to the observation before. The first has none, and the last observation has no action."""
    rewards = None if episode.rewards is None else episode.rewards[1:]
    return Episode(episode.observations[:-1], episode.actions[1:], rewards, episode.terminated)


def _read_arrays(path: Path, suffix: str, options: LogOptions) -> Log:
    start = first_bytes(path)
    if suffix == ".npz":
        if not start.startswith(b"PK"):
            raise RhoplanError(f"{path} is not an npz archive. If it is a pickle, export the log as a table")
        return imitation.read_npz(path)
    if suffix == ".arrow":
        if start.startswith(b"ARROW1"):
            raise RhoplanError(f"{path} is not imitation's. If it is Minari's, save with data_format='hdf5'")
        return imitation.read_arrow(path)
    with h5py.File(path) as file:
        return minari.read_minari(path, file, options) if minari.episode_groups(file) else d4rl.read_d4rl(path, file)
