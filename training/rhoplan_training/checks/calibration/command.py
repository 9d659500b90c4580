"""`rhoplan-train calibrate`."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated, cast

import typer

from rhoplan.bundle.store import Bundle, read_bundle, write_bundle
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.engine.catalog import locate
from rhoplan.errors import RhoplanError
from rhoplan.terminal import JsonFlag, print_json
from rhoplan.views import show_calibration
from rhoplan_training.config import make_config
from rhoplan_training.support.destination import reserved


def calibrate(
    folder: Annotated[Path, typer.Argument(metavar="BUNDLE", help="A world model's folder. It is updated in place.")],
    env: Annotated[str | None, typer.Option(help="dmc:TASK or gym:ID. Default: its own, or else offline.")] = None,
    budget_ms: Annotated[float | None, typer.Option(help="Make `auto` the best planner within this time.")] = None,
    episodes: Annotated[int | None, typer.Option(min=2, help="The most for any one planner.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Default: one a core.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Choose the `auto` and `router` presets again."""
    from rhoplan_training.checks.calibration.table import calibrated

    if budget_ms is not None and not 0 < budget_ms < float("inf"):
        raise RhoplanError(f"--budget-ms is {budget_ms}; expected a time above 0")
    bundle = read_world_model(folder)
    built_with = {"calibrate": bundle.manifest.provenance.config.get("calibrate")}
    config = make_config("compact", built_with, {"calibrate": {"episodes": episodes, "workers": workers}})
    run_folder = folder.resolve().with_name(f"{bundle.name}.run")
    with reserved(folder):
        bundle = calibrated(bundle, config.calibrate, run_folder, env, budget_ms)
        write_bundle(folder, bundle)
    with suppress(OSError):  # It holds a build's checkpoints.
        run_folder.rmdir()
    calibration = bundle.manifest.calibration
    assert calibration is not None
    if as_json:
        print_json({"model": bundle.name, "version": bundle.version, **calibration.model_dump(mode="json")})
    else:
        show_calibration(calibration)


def read_world_model(name_or_folder: str | Path) -> Bundle[WorldModelManifest]:
    bundle = read_bundle(locate(name_or_folder))
    if not isinstance(bundle.manifest, WorldModelManifest):
        raise RhoplanError(f"{bundle.name} is a {bundle.manifest.kind} model; this needs a world model")
    return cast(Bundle[WorldModelManifest], bundle)
