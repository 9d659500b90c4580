"""results.json: what each run measured. It is also the study's memory of which runs are finished."""

from pathlib import Path
from typing import Literal

from pydantic import JsonValue, ValidationError

from rhoplan.bundle.interface import Record
from rhoplan.diagnosis.audit import finite
from rhoplan.diagnosis.rho import Rho
from rhoplan.errors import RhoplanError, explain
from rhoplan_training.study.config import Run

ByDepth = dict[int, float | None]  # None where not finite.


class Rollout(Record):
    """One audit."""

    rho: float | None
    errors: ByDepth
    persistence_error: float | None
    healthy: bool

    @staticmethod
    def of(found: Rho) -> "Rollout":
        return Rollout(
            rho=finite(found.rho),
            errors={depth: finite(error) for depth, error in found.errors.items()},
            persistence_error=finite(found.persistence_error),
            healthy=found.healthy,
        )


class Routed(Record):
    threshold: float
    returns: tuple[float, ...]
    saved: float  # The share of full depth's blocks.


class Plans(Record):
    """Returns are by evaluation seed, from 0. A model that is not viable is not routed."""

    reward_r2: float | None
    random: tuple[float, ...]
    shallow: tuple[float, ...]
    deep: tuple[float, ...]
    routed: Routed | None = None
    calibrated: Routed | None = None


class Measured(Rollout):
    """Its own fields are the main audit's: latent space, horizon 10. Pixel runs have no more than the horizons."""

    observation_size: int
    action_size: int
    horizons: dict[int, Rollout]  # Those of 1, 30 and 50 that the episodes are long enough for.
    observation_space: Rollout | None = None
    probe_r2: float | None = None
    jacobian_norms: ByDepth = {}
    latent_norms: ByDepth = {}  # After 50 steps, over that at the start.
    planning: Plans | None = None


class Result(Measured, Run):
    steps: int
    cpu_s: float
    commit: str | None


class Results(Record):
    """`regimes` and `gates` are derived from `runs` at each save, and never read back."""

    format_version: Literal[1] = 1
    name: str
    gate_1: tuple[str, ...] | None = None
    runs: tuple[Result, ...] = ()
    failed: dict[str, str] = {}  # Why, by the run's name.
    pending: tuple[str, ...] = ()
    regimes: dict[str, str] = {}
    gates: dict[str, JsonValue] = {}


def read_results(path: Path) -> Results:
    try:
        return Results.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValidationError as error:
        raise RhoplanError(f"{path} is not a study's results: {explain(error)}") from None
    except UnicodeError:
        raise RhoplanError(f"{path} is not text in UTF-8") from None
