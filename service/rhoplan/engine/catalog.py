"""The models that can be called, by name."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

import rhoplan_zoo
from rhoplan.bundle.flow_model import FlowManifest
from rhoplan.bundle.manifest import MANIFEST_FILE
from rhoplan.bundle.store import Bundle, read_bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.flow import FlowEngine
from rhoplan.engine.messages import Limits
from rhoplan.engine.succession import Contract, check_successor, contract_of
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import BadBundle, InvalidRequest, RhoplanError, UnknownModel, quote
from rhoplan.runtime.graph import RuntimeOptions

DEFAULT_MODEL = "cartpole-swingup"
GRACE_S = 5.0  # How long a bundle's folder may be missing before its model is dropped.
# What file systems, network drives and archivers put in a folder unasked.
_FURNITURE = ("lost+found", "System Volume Information", "$RECYCLE.BIN", "__MACOSX", "@eaDir", "#recycle", "#snapshot")

Engine = WorldModelEngine | FlowEngine

_log = logging.getLogger(__name__)


def bundle_folders(parent: Path) -> dict[str, Path]:
    """By name. Hidden folders are bundles still being written, and `.run` folders hold a build's checkpoints."""
    folders = (path for path in sorted(parent.iterdir()) if path.name not in _FURNITURE and path.is_dir())
    named = (path for path in folders if path.name.isprintable())  # Bytes that are not text cannot go in JSON.
    return {path.name: path for path in named if not path.name.startswith(".") and path.suffix != ".run"}


def check_models_flag(parent: Path) -> None:
    if not parent.is_dir():
        raise RhoplanError(f"--models {parent} is not a folder")
    if (parent / MANIFEST_FILE).exists():
        raise RhoplanError(f"--models {parent} is a bundle; give the folder that holds it")


def locate(name_or_folder: str | Path) -> Path:
    """A zoo name, or a bundle's folder. A folder with a zoo model's name is reached as ./NAME."""
    zoo = bundle_folders(rhoplan_zoo.BUNDLES)
    if isinstance(name_or_folder, str) and name_or_folder in zoo:
        return zoo[name_or_folder]
    if not Path(name_or_folder).is_dir():
        raise UnknownModel(
            f"{quote(name_or_folder, 200)} is neither a folder nor in the zoo, which has {', '.join(zoo)}"
        )
    return Path(name_or_folder)


def open_engine(folder: Path, options: RuntimeOptions, limits: Limits) -> Engine:
    bundle = read_bundle(folder)
    try:
        if isinstance(bundle.manifest, WorldModelManifest):
            return WorldModelEngine(cast(Bundle[WorldModelManifest], bundle), options, limits)
        return FlowEngine(cast(Bundle[FlowManifest], bundle), options, limits)
    except BadBundle as error:
        raise BadBundle(f"bundle {bundle.name!r} is refused: {error}") from error
    except MemoryError:
        raise BadBundle(f"bundle {bundle.name!r} is refused: it does not fit in memory") from None


class _Source(NamedTuple):
    """Where a name was last read from."""

    folder: Path
    stamp: object  # Equal for as long as the folder's files are untouched.
    seen: float


class Catalog:
    """Any thread may look a model up while one thread refreshes: its dictionaries are replaced, never changed."""

    def __init__(self, engines: Sequence[Engine], default: str = DEFAULT_MODEL) -> None:
        self.engines = {engine.name: engine for engine in engines}
        self.default = default
        self.refused: dict[str, str] = {}  # Why each damaged bundle is not served.
        self._parents: Sequence[Path] = ()
        self._options, self._limits = RuntimeOptions(), Limits()
        self._sources: dict[str, _Source] = {}
        self._contracts: dict[str, Contract] = {}  # Kept when a model is dropped: its robots wait for it to come back.

    @classmethod
    def of_folders(cls, parents: Sequence[Path], options: RuntimeOptions, limits: Limits) -> "Catalog":
        """Every bundle in each parent folder. A later parent's bundle takes the place of an earlier namesake."""
        catalog = cls([])
        catalog._parents, catalog._options, catalog._limits = parents, options, limits
        catalog._update(catalog._folders(), GRACE_S, BadBundle)
        return catalog

    def refresh(self, grace_s: float = GRACE_S) -> list[Engine]:
        """Load what was added or changed, and return it. A bundle that does not load leaves the old one serving."""
        try:
            folders = self._folders()
        except OSError as error:
            _log.warning("cannot look for new bundles: %s", error)
            return []
        # At start-up a fault such as a GPU that will not start is fatal. Now there are robots to keep serving.
        return self._update(folders, grace_s, Exception)

    def _folders(self) -> dict[str, Path]:
        return {name: folder for parent in self._parents for name, folder in bundle_folders(parent).items()}

    def _update(self, folders: dict[str, Path], grace_s: float, survivable: type[Exception]) -> list[Engine]:
        now, loaded = time.monotonic(), []
        for name in sorted({*folders, *self._sources}):
            folder, last = folders.get(name), self._sources.get(name)
            if last and folder != last.folder and now - last.seen < grace_s and not self._outranks(folder, last.folder):
                continue  # Perhaps in the middle of being replaced.
            refused = {other: why for other, why in self.refused.items() if other != name}
            if folder is None:
                del self._sources[name]
                self._drop(name)
                self.refused = refused
                continue
            # Stamped before it is read, so that a change during the reading is seen next time.
            source = self._sources[name] = _Source(folder, _stamp(folder), now)
            if last and (last.folder, last.stamp) == (folder, source.stamp):
                continue
            try:
                engine = open_engine(folder, self._options, self._limits)
                self._check_contract(engine)
            except survivable as error:
                if last and last.folder != folder and not self._outranks(folder, last.folder):
                    self._drop(name)  # Its own folder is gone, and its namesake cannot take over.
                refused[name] = str(error)
                _log.error("%s", error)
            else:
                self.engines = dict(sorted({**self.engines, name: engine}.items()))
                loaded.append(engine)
            self.refused = refused
        return loaded

    def _check_contract(self, engine: Engine) -> None:
        offered = contract_of(engine)
        served = self._contracts.get(engine.name, offered)
        check_successor(engine.name, served, offered)
        # A number stays as it was first served, or many changes within its tolerance could add up.
        first = {aspect: value for aspect, value in served.meanings.items() if value}
        self._contracts[engine.name] = Contract(offered.meanings | first, offered.offers)

    def _drop(self, name: str) -> None:
        self.engines = {other: engine for other, engine in self.engines.items() if other != name}
        _log.warning("the bundle %r is gone, and is no longer served", name)

    def _outranks(self, folder: Path | None, other: Path) -> bool:
        return folder is not None and self._parents.index(folder.parent) > self._parents.index(other.parent)

    def get(self, name: str | None) -> Engine:
        wanted, engines = self.default if name is None else name, self.engines
        if wanted not in engines:
            problem = self.refused.get(wanted, f"there is no model {quote(wanted)}")
            if name is None:
                problem = f"the request names no model, and the default is not served: {problem}"
            raise UnknownModel(f"{problem}; the models are {', '.join(engines) or 'none'}")
        return engines[wanted]

    def world_model(self, name: str | None) -> WorldModelEngine:
        engine = self.get(name)
        if not isinstance(engine, WorldModelEngine):
            raise InvalidRequest(f"{engine.name!r} is a flow model, which takes /infer; this needs a world model")
        return engine

    def flow(self, name: str | None) -> FlowEngine:
        engine = self.get(name)
        if not isinstance(engine, FlowEngine):
            raise InvalidRequest(f"{engine.name!r} is a world model, which takes /plan; this needs a flow model")
        return engine


def _stamp(folder: Path) -> object:
    try:
        found = {path.name: path.stat() for path in folder.iterdir() if path.is_file()}
    except OSError:
        return None
    return {name: (each.st_ino, each.st_size, each.st_ctime_ns) for name, each in found.items()}
