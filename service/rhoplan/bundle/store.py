"""A bundle's folder: read and verified whole, and written beside its destination, then renamed into place."""

import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from rhoplan.bundle.flow_model import FlowManifest
from rhoplan.bundle.folders import recover, replacing_folder
from rhoplan.bundle.manifest import MANIFEST_FILE, REPORT_FILE, FileName, Manifest
from rhoplan.bundle.migration import migrate
from rhoplan.bundle.sizes import check_sizes, read_files, read_manifest
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import BadBundle, RhoplanError, explain, quote

_KINDS: dict[str, type[Manifest]] = {"world_model": WorldModelManifest, "flow": FlowManifest}
_REPORT_MARK = b": build report</title>"

M = TypeVar("M", bound=Manifest, covariant=True)


@dataclass(frozen=True)
class Bundle(Generic[M]):
    """The files are held in memory, so replacing the folder cannot mix two versions in a running server."""

    name: str
    version: str
    manifest: M
    files: Mapping[str, bytes]


class _Listing(BaseModel):
    """The part of a manifest that every format version has."""

    files: dict[FileName, str] = {}


def read_bundle(folder: Path) -> Bundle[Manifest]:
    """An older format is migrated in memory. The folder, and so the version, stay as they are."""
    name = Path(os.path.abspath(folder)).name  # noqa: PTH100 (resolve() would take a link's target's name)
    try:
        text = read_manifest(folder)
        fields = _fields(text)
        files = read_files(folder, _Listing.model_validate(fields).files)
        manifest = _KINDS[fields["kind"]].model_validate(migrate(fields, files))
        if unlisted := set(manifest.required_files) - set(manifest.files):
            raise ValueError(f"the manifest does not list {', '.join(sorted(unlisted))}")
    except OSError as error:
        file = Path(error.filename).name if error.filename else "a file"
        raise BadBundle(f"bundle {name!r} is refused: {file}: {error.strerror}") from error
    except MemoryError:
        raise BadBundle(f"bundle {name!r} is refused: it does not fit in memory") from None
    except ValidationError as error:
        raise BadBundle(f"bundle {name!r} is refused: {MANIFEST_FILE}: {explain(error)}") from error
    except ValueError as error:
        raise BadBundle(f"bundle {name!r} is refused: {error}") from error
    return Bundle(name, _sha256(text)[:8], manifest, files)


def seal(name: str, manifest: M, files: Mapping[str, bytes]) -> Bundle[M]:  # type: ignore[misc]
    """A bundle in memory, with its hashes filled in. It can be run as it is, or written."""
    sealed = manifest.model_copy(update={"files": {file: _sha256(files[file]) for file in sorted(files)}})
    return Bundle(name, _sha256(_text(sealed))[:8], sealed, files)


def check_destination(folder: Path) -> None:
    """Refuse to replace anything but a bundle. Call this before long work, too."""
    _listed(folder)


def write_bundle(folder: Path, bundle: Bundle[Manifest]) -> None:
    """Replace the bundle in `folder`. Whatever else is there is kept."""
    folder, manifest = folder.resolve(), _text(bundle.manifest)
    try:
        check_sizes(manifest, bundle.files)
        recover(folder)
        listed = _listed(folder)
        outdated = {MANIFEST_FILE, *listed}
        if listed != bundle.manifest.files and _is_report(folder / REPORT_FILE):  # It is of another model.
            outdated.add(REPORT_FILE)
        with replacing_folder(folder) as new:
            if folder.exists():
                shutil.copytree(folder, new, symlinks=True, ignore=lambda at, _: outdated if at == str(folder) else ())
            else:
                new.mkdir()
            for file, content in {**bundle.files, MANIFEST_FILE: manifest}.items():
                _move_aside(new / file)
                (new / file).write_bytes(content)
    except ValueError as error:
        raise RhoplanError(f"cannot write {folder}, which is left as it was: {error}") from error
    except OSError as error:
        # copytree's error is a list, with a (source, destination, cause) for every file.
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise RhoplanError(f"cannot write {folder}, which is left as it was: {cause}") from error


def _listed(folder: Path) -> dict[str, str]:
    """The files of the bundle in `folder`, of any release, with their hashes. Raises if something else is there."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return {}
    with suppress(OSError, ValueError, RecursionError):
        fields = json.loads(read_manifest(folder))
        if isinstance(fields, dict) and str(fields.get("kind")) in _KINDS and "format_version" in fields:
            return _Listing.model_validate(fields).files
    cause = f": its {MANIFEST_FILE} is another program's, or damaged" if (folder / MANIFEST_FILE).exists() else ""
    raise RhoplanError(f"{folder} exists and is not a bundle, so it will not be replaced{cause}")


def _is_report(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _REPORT_MARK in file.read(1024)


def _move_aside(path: Path) -> None:
    """A file of the user's own, whose name the new bundle needs."""
    if os.path.lexists(path):
        names = (path.with_name(f"{path.name}.{number}.orig") for number in itertools.count(1))
        path.rename(next(name for name in names if not os.path.lexists(name)))


def _fields(text: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{MANIFEST_FILE} is not JSON") from error
    if not isinstance(fields, dict):
        raise ValueError(f"{MANIFEST_FILE} is not a JSON object")
    if str(fields.get("kind")) not in _KINDS:
        raise ValueError(f"its kind is {quote(fields.get('kind'))}, not one of {', '.join(_KINDS)}")
    newest = _KINDS[fields["kind"]].model_fields["format_version"].default
    if fields.get("format_version") not in range(1, newest + 1):
        found = quote(fields.get("format_version"))
        raise ValueError(f"its format_version is {found}, and this release reads up to {newest}")
    return fields


def _text(manifest: Manifest) -> bytes:
    return manifest.model_dump_json(indent=1).encode() + b"\n"


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
