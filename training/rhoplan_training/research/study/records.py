"""results.json: what each run measured. It is also the study's memory of which runs are finished."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from pydantic import BeforeValidator, JsonValue, ValidationError
from pydantic_core import to_jsonable_python

from rhoplan.bundle.record import Record
from rhoplan.diagnosis.audit import finite
from rhoplan.diagnosis.rho import Rho
from rhoplan.errors import RhoplanError, explain
from rhoplan_training.config import StoredConfig
from rhoplan_training.research.study.config import Run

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

    @staticmethod
    def mean(audits: Sequence["Rollout"]) -> "Rollout":
        """Over checkpoints. It is healthy only if each of them is."""

        def mean(values: list[float | None]) -> float | None:
            known = [each for each in values if each is not None]
            return fmean(known) if len(known) == len(values) else None

        return Rollout(
            rho=mean([each.rho for each in audits]),
            errors={depth: mean([each.errors[depth] for each in audits]) for depth in audits[0].errors},
            persistence_error=mean([each.persistence_error for each in audits]),
            healthy=all(each.healthy for each in audits),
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
    """Its own fields are the main audit's: latent space, horizon 10.

    That audit and the one in observation space are means over the kept checkpoints; the rest are of the last. A run of
    a factorial study has only the main audit, and a pixel run no more than the horizons.
    """

    observation_size: int
    action_size: int
    checkpoints: dict[int, float | None] = {}  # The main audit's ρ, by the steps done.
    horizons: dict[int, Rollout] = {}  # Those of 1, 30 and 50 that the episodes are long enough for.
    observation_space: Rollout | None = None
    probe_r2: float | None = None
    jacobian_norms: ByDepth = {}
    latent_norms: ByDepth = {}  # After 50 steps, over that at the start.
    planning: Plans | None = None


class Result(Measured, Run):
    settings: Annotated[StoredConfig, BeforeValidator(to_jsonable_python)]
    steps: int
    cpu_s: float
    commit: str | None
    stacked_on: str | None = None  # The hardware, if it was trained with `--together`.


class Results(Record):
    """`regimes` and `gates` are derived from `runs` at each save, and never read back."""

    format_version: Literal[1, 2] = 2  # 2 only adds fields.
    name: str
    factors: dict[str, dict[str, JsonValue]] = {}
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
