"""Brings an older manifest up to today's format, one version at a time."""

import io
from collections.abc import Callable, Mapping
from typing import Any
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel

from rhoplan.bundle.episodes import load_episodes
from rhoplan.bundle.extent import Extent, goal_units
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.bundle.world_model import HELDOUT_FILE
from rhoplan.errors import RhoplanError

Fields = dict[str, Any]

# Held-out episodes are a twentieth of the data, so their range is too narrow. The standard deviation is of all.
_SURELY_SEEN = 3  # Standard deviations from the mean.


def migrate(fields: Fields, files: Mapping[str, bytes]) -> Fields:
    """`fields` is the manifest's JSON, and `files` are the bundle's other files. Raises ValueError if damaged."""
    while step := _STEPS.get((fields["kind"], fields["format_version"])):
        fields = {**step(fields, files), "format_version": int(fields["format_version"]) + 1}
    return fields


class _WorldModel1(BaseModel):
    """What the step from format 1 reads."""

    interface: Interface
    normalisation: Normalisation


def _world_model_from_1(fields: Fields, files: Mapping[str, bytes]) -> Fields:
    """Format 1 left the goal's units to be worked out from the held-out episodes, and did not record an extent."""
    old = _WorldModel1.model_validate(with_kinds(fields))
    if HELDOUT_FILE not in files:
        raise ValueError(f"the manifest does not list {HELDOUT_FILE}")
    try:
        episodes, size = load_episodes(io.BytesIO(files[HELDOUT_FILE])), old.interface.frame_size
        seen, units = Extent.of(episodes, old.interface), goal_units(episodes, old.interface, old.normalisation)
        mean, reach = np.array(old.normalisation.mean[:size]), _SURELY_SEEN * np.array(old.normalisation.scale[:size])
        low, high = np.minimum(seen.low, mean - reach), np.maximum(seen.high, mean + reach)
    except (ValueError, LookupError, EOFError, BadZipFile, RhoplanError) as error:
        raise ValueError(f"its files do not fit its manifest: {HELDOUT_FILE}: {error}") from error
    return {**fields, "goal_units": units, "extent": {"low": low.tolist(), "high": high.tolist()}}


class _WorldModel2(BaseModel):
    """What the step from format 2 reads."""

    dynamics: str = "latent"
    heads: tuple[str, ...]
    goal: Any = None
    calibration: Fields | None = None


def _world_model_from_2(fields: Fields, _: Mapping[str, bytes]) -> Fields:
    """Its calibration measured another search, unless that was around a learned prior."""
    old = _WorldModel2.model_validate(fields)
    guided = "prior" in old.heads and old.goal is None and old.dynamics in ("latent", "state")
    return (
        {**fields, "calibration": {**old.calibration, "outdated": True}} if old.calibration and not guided else fields
    )


def with_kinds(fields: Fields, _: object = None) -> Fields:
    """Until world model 4 and data set 2, angles were the only kind of column, and the interface listed them itself."""
    if not isinstance(interface := fields.get("interface"), dict):
        raise ValueError("interface is not an object")
    others = {name: value for name, value in interface.items() if name != "angles"}
    return {**fields, "interface": {**others, "kinds": {"angles": interface.get("angles", ())}}}


# By the kind and the version that each step starts from.
_STEPS: dict[tuple[str, int], Callable[[Fields, Mapping[str, bytes]], Fields]] = {
    ("world_model", 1): _world_model_from_1,
    ("world_model", 2): _world_model_from_2,
    ("world_model", 3): with_kinds,
}
