"""The models that can be called, by name."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import rhoplan_zoo
from rhoplan.bundle.flow_model import FlowManifest
from rhoplan.bundle.store import Bundle, read_bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.flow import FlowEngine
from rhoplan.engine.messages import Limits
from rhoplan.engine.world_model import WorldModelEngine
from rhoplan.errors import BadBundle, InvalidRequest, UnknownModel, quote
from rhoplan.runtime.graph import RuntimeOptions

DEFAULT_MODEL = "cartpole-swingup"

Engine = WorldModelEngine | FlowEngine

_log = logging.getLogger(__name__)


def bundle_folders(parent: Path) -> dict[str, Path]:
    """By name. Hidden folders are bundles still being written, and `.run` folders hold a build's checkpoints."""
    folders = (path for path in sorted(parent.iterdir()) if path.is_dir())
    return {path.name: path for path in folders if not path.name.startswith(".") and path.suffix != ".run"}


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


class Catalog:
    def __init__(self, engines: Sequence[Engine], default: str = DEFAULT_MODEL) -> None:
        self.engines = {engine.name: engine for engine in engines}
        self.default = default
        self.refused: dict[str, str] = {}  # Why each damaged bundle is not served.

    @classmethod
    def of_folders(cls, parents: Sequence[Path], options: RuntimeOptions, limits: Limits) -> "Catalog":
        """Every bundle in each parent folder. A later parent's bundle takes the place of an earlier namesake."""
        catalog = cls([])
        folders = {name: folder for parent in parents for name, folder in bundle_folders(parent).items()}
        for name, folder in folders.items():
            try:
                catalog.engines[name] = open_engine(folder, options, limits)
            except BadBundle as error:
                catalog.refused[name] = str(error)
                _log.error("%s", error)
        return catalog

    def get(self, name: str | None) -> Engine:
        name = self.default if name is None else name
        if name not in self.engines:
            problem = self.refused.get(name, f"there is no model {quote(name)}")
            raise UnknownModel(f"{problem}; the models are {', '.join(self.engines) or 'none'}")
        return self.engines[name]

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
