"""A study's file, and the runs that it stands for. Light to import."""

from collections.abc import Mapping
from itertools import combinations, compress, product
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue, PositiveInt, ValidationError

from rhoplan.bundle.record import Record
from rhoplan.errors import RhoplanError, explain, quote
from rhoplan_client.envs import is_environment
from rhoplan_training.config import Config, make_config, read_toml

BUILT_IN = Path(__file__).with_name("configs")
MAX_RUNS = 10_000
MAX_FACTORS = 10

Arm = Literal["standard", "first_step_only", "pixels"]


def _task(name: str) -> str:
    """dm_control's tasks go by their bare names, as in the paper. Only Gymnasium's have capitals."""
    name = name.strip()
    return name if name.startswith("gym:") else name.lower().removeprefix("dmc:")


Task = Annotated[str, AfterValidator(_task)]
Factor = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,19}$")]  # It becomes part of run and file names.


class Planning(Record):
    decisions: PositiveInt = 250  # In an episode.
    candidates: int = Field(256, ge=2, le=4096)
    onpolicy_episodes: PositiveInt = 4
    calibration_episodes: PositiveInt = 5
    episodes: PositiveInt = 5


class Group(Record):
    """Every combination of its tasks, Ks and seeds is a run."""

    tasks: tuple[Task, ...] = Field(min_length=1)
    arm: Arm = "standard"
    k: tuple[Literal[1, 4], ...] | None = Field(None, min_length=1)  # None: both, or for the ablation only 4.
    seeds: tuple[int, ...] = Field((0, 1, 2), min_length=1)
    settings: dict[str, JsonValue] = {}  # Over the study's.


class Study(Record):
    profile: str = "paper"
    settings: dict[str, JsonValue] = {}  # Over the profile's, as in a recipe.
    planning: Planning | None = None  # For the standard runs at K=4. None leaves the planning arm out.
    gate_1: tuple[Task, ...] | None = None  # The tasks that Gate 1 is read on. None: all.
    # Each factor is settings that are on or off. Every run is made under each *reading*: a set of factors that are on.
    factors: dict[Factor, dict[str, JsonValue]] = Field({}, max_length=MAX_FACTORS)
    fraction: Literal["full", "half"] = "full"  # Half: the readings with an even number of factors on.
    runs: tuple[Group, ...] = Field(min_length=1)

    @property
    def readings(self) -> list[tuple[str, ...] | None]:
        if not self.factors:
            return [None]
        every = (tuple(compress(self.factors, on)) for on in product((False, True), repeat=len(self.factors)))
        return [each for each in every if self.fraction == "full" or len(each) % 2 == 0]


class RunId(Record):
    task: str
    arm: Arm
    k: int
    seed: int
    reading: tuple[str, ...] | None = None  # None in a study without factors.

    @property
    def name(self) -> str:
        under = "" if self.reading is None else f"/{reading_name(self.reading)}"
        return f"{self.task}/{self.arm}/k{self.k}/seed{self.seed}{under}"


def reading_name(reading: tuple[str, ...]) -> str:
    return "+".join(reading) or "(none)"


class Run(RunId):
    """All that a run's result depends on."""

    settings: Config
    planning_settings: Planning | None

    @property
    def recipe(self) -> tuple[object, ...]:
        """The settings that a study uses."""
        used = self.settings
        data = used.action_repeat, used.collect.decisions
        return *data, used.model, used.fit, used.heads, used.search, self.planning_settings

    @property
    def env(self) -> str:
        return self.task if is_environment(self.task) else f"dmc:{self.task}"


def read_study(source: str) -> tuple[str, Study]:
    """The name and content of a built-in study, or of a file."""
    built_in = {path.stem: path for path in BUILT_IN.glob("*.toml")}
    path = built_in.get(source, Path(source))
    if not path.is_file():
        raise RhoplanError(f"{quote(source)} is neither a file nor one of {', '.join(sorted(built_in))}")
    try:
        return path.stem, Study.model_validate(read_toml(path))
    except ValidationError as error:
        raise RhoplanError(f"{path}: {explain(error)}") from None


def runs_of(study: Study) -> list[Run]:
    """Seed by seed, so that a study that is cut short has every comparison, on fewer seeds."""
    _check_factors(study)
    runs: dict[str, Run] = {}
    for group in study.runs:
        ks = group.k or ((4,) if group.arm == "first_step_only" else (1, 4))
        if len(runs) + len(group.tasks) * len(ks) * len(group.seeds) * len(study.readings) > MAX_RUNS:
            raise RhoplanError(f"a study has at most {MAX_RUNS:,} runs")
        for task, k, seed, reading in product(group.tasks, ks, group.seeds, study.readings):
            run = _run(study, group, RunId(task=task, arm=group.arm, k=k, seed=seed, reading=reading))
            if runs.setdefault(run.name, run) != run:
                raise RhoplanError(f"{run.name} is listed twice, with different settings")
    if strangers := set(study.gate_1 or ()) - {run.task for run in runs.values()}:
        raise RhoplanError(f"gate_1 names {quote(min(strangers))}, which has no runs")
    return sorted(runs.values(), key=lambda run: run.seed)


def _check_factors(study: Study) -> None:
    if study.factors and study.planning:
        raise RhoplanError("a study with factors measures only ρ: take [planning] out")
    if study.fraction == "half" and len(study.factors) < 3:
        raise RhoplanError('fraction = "half" needs three factors or more, or their effects cannot be told apart')
    for (one, first), (other, second) in combinations(study.factors.items(), 2):
        if both := _names(first) & _names(second):
            raise RhoplanError(f"the factors {one} and {other} both set {min(both)}")


def _run(study: Study, group: Group, which: RunId) -> Run:
    design = {
        "seed": which.seed,
        "seeds": 1,
        "twin": False,
        "dynamics": "latent",
        "collect": {"policy": "random"},
        "fit": {
            "k": which.k,
            "deep_sup_first_step_only": which.arm == "first_step_only",
            "decoder_weight": 0,  # The paper's loss has neither of these.
            "reward_weight": 0,
        },
        "heads": {"reward": "ridge"},
    }
    chosen = [study.settings, group.settings, *(study.factors[factor] for factor in which.reading or ())]
    if fixed := _names(design) & {name for each in chosen for name in _names(each)}:
        raise RhoplanError(f"a study sets {min(fixed)} itself: take it out")
    repeat = {"action_repeat": make_config(study.profile).action_repeat or 1}
    return Run(
        **vars(which),
        settings=make_config(study.profile, repeat, *chosen, design),
        planning_settings=study.planning if which.arm == "standard" and which.k == 4 else None,
    )


def _names(settings: Mapping[str, object]) -> set[str]:
    """Dotted, as a file may write them."""
    names: set[str] = set()
    for key, value in settings.items():
        names |= {f"{key}.{name}" for name in _names(value)} if isinstance(value, Mapping) else {key}
    return names
