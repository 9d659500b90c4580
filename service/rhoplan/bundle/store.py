"""A bundle's folder: read and verified whole, and written beside its destination, then renamed into place."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ValidationError

from rhoplan.bundle.flow_model import FlowManifest
from rhoplan.bundle.manifest import MANIFEST_FILE, FileName, Manifest
from rhoplan.bundle.migration import migrate
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import BadBundle, RhoplanError, explain, quote

_KINDS: dict[str, type[Manifest]] = {"world_model": WorldModelManifest, "flow": FlowManifest}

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
        text = (folder / MANIFEST_FILE).read_bytes()
        fields = _fields(text)
        files = {file: (folder / file).read_bytes() for file in _Listing.model_validate(fields).files}
        for file, content in files.items():
            if _sha256(content) != fields["files"][file]:
                raise ValueError(f"{file} does not match its hash in the manifest")
        manifest = _KINDS[fields["kind"]].model_validate(migrate(fields, files))
        if unlisted := set(manifest.required_files) - set(manifest.files):
            raise ValueError(f"the manifest does not list {', '.join(sorted(unlisted))}")
    except OSError as error:
        raise BadBundle(f"bundle {name!r} is refused: {Path(error.filename).name}: {error.strerror}") from error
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
    if folder.exists() and not (folder / MANIFEST_FILE).is_file() and (folder.is_file() or any(folder.iterdir())):
        raise RhoplanError(f"{folder} exists and is not a bundle, so it will not be replaced")


def write_bundle(folder: Path, bundle: Bundle[Manifest]) -> None:
    """Replace the bundle in `folder`. Files there that the new bundle does not have are kept."""
    check_destination(folder)
    folder = folder.resolve()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The leading dot hides unfinished work from a server that watches the parent folder.
        with tempfile.TemporaryDirectory(prefix=f".{folder.name}.", dir=folder.parent) as staging:
            _replace(folder, {**bundle.files, MANIFEST_FILE: _text(bundle.manifest)}, Path(staging))
    except OSError as error:
        # copytree's error is a list, with a (source, destination, cause) for every file.
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error.strerror
        raise RhoplanError(f"cannot write {folder}, which is left as it was: {cause}") from error


def _replace(folder: Path, files: Mapping[str, bytes], staging: Path) -> None:
    new, old = staging / "new", staging / "old"
    if folder.exists():
        shutil.copytree(folder, new, symlinks=True, ignore=lambda parent, _: files if parent == str(folder) else ())
    else:
        new.mkdir()
    for file, content in files.items():
        (new / file).write_bytes(content)
    try:
        if folder.exists():
            folder.rename(old)
        new.rename(folder)
    finally:
        if old.exists() and not folder.exists():  # Or a failure or Ctrl-C just here would lose both.
            old.rename(folder)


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
