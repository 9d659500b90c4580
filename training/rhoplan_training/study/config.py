"""A study's file, and the runs that it stands for. Light to import."""

from collections.abc import Mapping
from itertools import product
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, JsonValue, PositiveInt, ValidationError

from rhoplan.bundle.interface import Record
from rhoplan.errors import RhoplanError, explain, quote
from rhoplan_client.envs import is_environment
from rhoplan_training.config import Config, make_config, read_toml

BUILT_IN = Path(__file__).with_name("configs")
MAX_RUNS = 10_000

Arm = Literal["standard", "first_step_only", "pixels"]


def _task(name: str) -> str:
    """dm_control's tasks go by their bare names, as in the paper. Only Gymnasium's have capitals."""
    name = name.strip()
    return name if name.startswith("gym:") else name.lower().removeprefix("dmc:")


Task = Annotated[str, AfterValidator(_task)]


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
    runs: tuple[Group, ...] = Field(min_length=1)


class RunId(Record):
    task: str
    arm: Arm
    k: int
    seed: int

    @property
    def name(self) -> str:
        return f"{self.task}/{self.arm}/k{self.k}/seed{self.seed}"


class Run(RunId):
    """All that a run's result depends on."""

    settings: Config
    planning_settings: Planning | None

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
    runs: dict[str, Run] = {}
    for group in study.runs:
        ks = group.k or ((4,) if group.arm == "first_step_only" else (1, 4))
        if len(runs) + len(group.tasks) * len(ks) * len(group.seeds) > MAX_RUNS:
            raise RhoplanError(f"a study has at most {MAX_RUNS:,} runs")
        for task, k, seed in product(group.tasks, ks, group.seeds):
            run = _run(study, group, RunId(task=task, arm=group.arm, k=k, seed=seed))
            if runs.setdefault(run.name, run) != run:
                raise RhoplanError(f"{run.name} is listed twice, with different settings")
    if strangers := set(study.gate_1 or ()) - {run.task for run in runs.values()}:
        raise RhoplanError(f"gate_1 names {quote(min(strangers))}, which has no runs")
    return sorted(runs.values(), key=lambda run: run.seed)


def _run(study: Study, group: Group, which: RunId) -> Run:
    design = {
        "seed": which.seed,
        "seeds": 1,
        "twin": False,
        "collect": {"policy": "random"},
        "fit": {
            "k": which.k,
            "deep_sup_first_step_only": which.arm == "first_step_only",
            "decoder_weight": 0,  # The paper's loss has neither of these.
            "reward_weight": 0,
        },
        "heads": {"reward": "ridge"},
    }
    if fixed := _names(design) & (_names(study.settings) | _names(group.settings)):
        raise RhoplanError(f"a study sets {min(fixed)} itself: take it out of `settings`")
    return Run(
        **vars(which),
        settings=make_config(study.profile, {"action_repeat": 1}, study.settings, group.settings, design),
        planning_settings=study.planning if which.arm == "standard" and which.k == 4 else None,
    )


def _names(settings: Mapping[str, object]) -> set[str]:
    """Dotted, as a file may write them."""
    names: set[str] = set()
    for key, value in settings.items():
        names |= {f"{key}.{name}" for name in _names(value)} if isinstance(value, Mapping) else {key}
    return names
