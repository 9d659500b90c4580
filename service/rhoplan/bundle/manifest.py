"""What every kind of bundle says about itself."""

from typing import Annotated

from pydantic import JsonValue, StringConstraints

from rhoplan.bundle.record import Record

MANIFEST_FILE = "manifest.json"
REPORT_FILE = "report.html"  # For people. The manifest does not list it.
WEIGHTS_FILE = "weights.bin"  # The external data of every graph that rhoplan trained.

# No separators, so a manifest cannot point outside its folder.
FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class Provenance(Record):
    source: str
    seed: int
    config: dict[str, JsonValue]
    data_hash: str
    commit: str | None = None  # Of rhoplan, when it ran from a git checkout.
    cpu_s: dict[str, float] = {}  # By stage.


class Manifest(Record):
    format_version: int  # Each kind has its own.
    kind: str
    files: dict[FileName, str] = {}  # SHA-256 of each other file. Filled in when the bundle is written.
    provenance: Provenance

    @property
    def required_files(self) -> list[str]:
        return [WEIGHTS_FILE]
