"""Every setting of a build, the profiles, and recipes that override them. Light to import.

After a change to a setting, run `python -m rhoplan_training.recipes`, which writes them into docs/settings.md.
"""

import math
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import JsonValue, ValidationError

from rhoplan.bundle.interface import MAX_FRAMES
from rhoplan.bundle.manifest import Manifest
from rhoplan.bundle.record import Record
from rhoplan.errors import RhoplanError, explain, quote
from rhoplan_training.explorer.config import CollectConfig
from rhoplan_training.support.settings import only_for, setting


class ModelConfig(Record):
    """The size and form of the network."""

    width: int | None = setting(None, "Of the blocks. None: chosen from the data.", ge=1)
    find_invariant: bool = setting(True, "False leaves just the columns given to `--invariant`.", "state")
    frames: int | None = setting(None, "As `--frames`. With 1 it needs no `history`.", "state", ge=1, le=MAX_FRAMES)
    latent: int | None = setting(None, "Numbers in the latent. None: 32 or 64, by the inputs.", "latent", ge=1)
    encoder_width: int = setting(128, "Units in its hidden layer.", "latent", ge=1)
    action_embedding: int = setting(32, "Numbers that an action becomes.", "latent", ge=1)
    exits: Literal["change", "whole"] = setting("change", "What an exit predicts of the latent.", "latent")
    standardise: bool = setting(True, "False feeds the encoder the robot's own units.", "latent")

    def sized(self, features: int) -> Self:
        width, latent = (64, 32) if features <= 12 else (128, 64)
        return self.model_copy(update={"width": self.width or width, "latent": self.latent or latent})


class FitConfig(Record):
    """How the dynamics are trained."""

    k: int = setting(4, "Decisions that a training rollout runs on the model's own predictions, at most.", ge=1)
    deep_sup_first_step_only: bool = setting(False, "Shallow exits learn from the first of them alone.", "latent")
    steps: int = setting(4000, "Of AdamW. A state model takes more, up to 6,000, on over 30,000 decisions.", ge=1)
    batch: int = setting(96, "Rollouts in a step.", ge=2)
    rate: float = setting(2e-3, "AdamW's. A state model wider than 32 takes less.", gt=0)
    warmup: int = setting(200, "Steps over which the rate rises.", ge=0)
    anneal: bool = setting(True, "A cosine to zero after the warm-up, or else a constant rate.")
    weight_decay: float = setting(1e-4, "AdamW's.", ge=0)
    target_momentum: float = setting(0.99, "Of the slow copy of the encoder.", "latent", ge=0, lt=1)
    distillation_weight: float = setting(0.5, "Of pulling shallow exits towards the deepest.", "latent", ge=0)
    checkpoints: int = setting(1, "Last weights that are kept, 2% of the run apart.", "latent", ge=1, le=20)
    shallow_losses: Literal["mean", "sum"] = setting("mean", "Over the five shallow exits.", "latent")
    variance_weight: float = setting(0.1, "Of keeping the latent's numbers from collapsing.", "latent", ge=0)
    covariance_weight: float = setting(0.001, "Of keeping them uncorrelated.", "latent", ge=0)
    decoder_weight: float = setting(1.0, "Of keeping the observation readable from the latent.", "latent", ge=0)
    reward_weight: float = setting(0.5, "Likewise for the reward.", "latent", ge=0)
    bfloat16: bool = setting(False, "It pays at a width of 256, on hardware that has it.", "latent")

    def rate_at(self, step: int) -> float:
        if step < self.warmup:
            return self.rate * (step + 1) / self.warmup
        done = (step - self.warmup) / (self.steps - self.warmup)
        return self.rate * (1 + math.cos(math.pi * done)) / 2 if self.anneal else self.rate


class HeadsConfig(Record):
    """The small networks beside the dynamics: reward, termination, value, prior and router."""

    steps: int = setting(3000, "For each head, and for the report's small MLP.", ge=1)
    batch: int = setting(256, "Rows in a step.", ge=1)
    rate: float = setting(3e-3, "Adam's, falling to zero.", gt=0)
    width: int = setting(128, "Of the value and the prior. Heads that run at every step have half of it.", ge=1)
    prior_width: int | None = setting(None, "None: `width`. A plan runs it on one row, so it costs little.", ge=1)
    prior_layers: int = setting(2, "Hidden ones.", ge=1, le=8)
    reward: Literal["mlp", "ridge"] = setting("mlp", "A small network, or a linear fit.")


class SearchConfig(Record):
    """What the bundle plans with, unless a request says otherwise."""

    horizon: int | None = setting(None, "Decisions in a plan. None: 3 with a value, else what the plant needs.", ge=1)
    spread: float | None = setting(None, "Of the first candidates, where the bounds are ±1. None: 0.15 or 0.6.", gt=0)
    correlation: float | None = setting(None, "Of noise from one decision to the next.", ge=0, lt=1)
    anchor: float | None = setting(None, "The charge for straying from the prior's plan. None: 0.", ge=0)
    smoothing: float | None = setting(None, "For changing the action. None: 0, or in a state model by trial.", ge=0)
    caution: float | None = setting(None, "For leaving the data. None: 0, or 30 in a state model.", ge=0)


class CalibrateConfig(Record):
    """The trials that choose `auto` and `router`."""

    enabled: bool = setting(True, "Without them, `auto` is `full`, and nothing is tuned or checked.")
    episodes: int = setting(32, "The most that any one planner is given.", ge=2)
    check_episodes: int = setting(8, "On other seeds, once the choice is made.", ge=2)
    decisions: int | None = setting(None, "Cuts episodes short; for smoke runs.", ge=1)
    states: int = setting(24, "As `episodes`, for trials inside the model. Each starts at a held-out state.", ge=2)
    workers: int | None = setting(None, "None: one a core.", ge=1)


class Config(Record):
    seed: int = setting(0, "Fixes the data and the weights.", ge=0, lt=2**31)
    seeds: int = setting(1, "Pairs of twins.", ge=1)
    twin: bool = setting(True, "Whether to train the models at K=1 and K=4 that the regime compares.")
    dynamics: Literal["state", "latent"] | None = setting(None, "None: state for logs, and latent for an environment.")
    action_repeat: int | None = setting(None, "None: 4 on dm_control, 1 on Gymnasium, by the period for logs.", ge=1)
    collect: CollectConfig = CollectConfig()
    model: ModelConfig = ModelConfig()
    fit: FitConfig = FitConfig()
    heads: HeadsConfig = HeadsConfig()
    search: SearchConfig = SearchConfig()
    calibrate: CalibrateConfig = CalibrateConfig()

    def changed(self, **changes: Any) -> Self:
        """Unchecked. A mapping changes only the settings of that table which it names."""
        tables = {name: each for name, each in changes.items() if isinstance(each, Mapping)}
        merged = {name: getattr(self, name).model_copy(update=each) for name, each in tables.items()}
        return self.model_copy(update=changes | merged)

    def for_state_model(self, decisions: int = 0) -> Self:
        """With that model's defaults, for whatever no profile, recipe or flag has set. More data get more steps."""
        defaults = STATE_FIT | {"steps": min(max(STATE_FIT["steps"], decisions // 20), 6000)}
        unset = {name: value for name, value in defaults.items() if name not in self.fit.model_fields_set}
        return self.changed(dynamics="state", fit=unset)


class _StoredCollect(CollectConfig):
    explorer: dict[str, JsonValue] = {}  # type: ignore[assignment]


class StoredConfig(Config):
    """As a bundle or a study of any release has it. Their explorers differ, so those settings are kept as written."""

    collect: _StoredCollect = _StoredCollect()


STATE_FIT = {"k": 8, "steps": 1500, "batch": 128, "rate": 8e-3, "warmup": 50, "weight_decay": 0.1}


# Our first reading of the paper, which stays whatever `paper` becomes.
_PAPER_V1: dict[str, Any] = {
    "dynamics": "latent",
    "action_repeat": 1,
    "collect": {"policy": "random", "decisions": 80_000},
    "model": {"width": 256, "latent": 64, "encoder_width": 256, "action_embedding": 64},
    "fit": {
        "steps": 60_000,
        "batch": 256,
        "rate": 3e-4,
        "warmup": 1000,
        "anneal": False,
        "decoder_weight": 0,
        "reward_weight": 0,
    },
    "heads": {"reward": "ridge"},
    "search": {"horizon": 10},
}

PROFILES: dict[str, dict[str, Any]] = {
    "compact": {},
    "paper": {
        **_PAPER_V1,
        "action_repeat": 2,
        "collect": _PAPER_V1["collect"] | {"decisions": 40_000},  # Still 80,000 steps of the simulator.
        "model": _PAPER_V1["model"] | {"standardise": False},
    },
    "smoke": {
        "collect": {
            "decisions": 1000,
            "explorer": {"actor_width": 16, "critic_width": 16, "random_decisions": 750, "decisions_per_update": 5},
        },
        "model": {"width": 16, "latent": 8, "encoder_width": 16, "action_embedding": 4},
        "fit": {"steps": 60, "batch": 32, "rate": 5e-3, "warmup": 5, "target_momentum": 0.8},
        "heads": {"steps": 40, "batch": 64, "width": 16},
        "calibrate": {"episodes": 2, "check_episodes": 2, "decisions": 5, "states": 2, "workers": 1},
    },
    "paper-v1": _PAPER_V1,
}


def make_config(profile: str, *overrides: Mapping[str, Any]) -> Config:
    """A profile, then each mapping of overrides in turn. A value of None overrides nothing."""
    if profile.lower() not in PROFILES:
        raise RhoplanError(f"there is no profile {quote(profile)}; there are {', '.join(PROFILES)}")
    fields = PROFILES[profile.lower()]
    for override in overrides:
        fields = _merged(fields, override)
    try:
        config = Config.model_validate(fields)
    except ValidationError as error:
        raise RhoplanError(f"bad settings: {explain(error)}") from None
    for override in overrides:  # A profile serves both kinds, so its own settings are not held to this.
        _refuse_other_kinds(override, config)
    return config


def source_defaults(profile: str, from_logs: bool) -> dict[str, Any]:
    """The overrides that go under a recipe's. A profile's repeat counts a simulator's steps, and not a log's rows."""
    given = make_config(profile)
    return {
        "dynamics": given.dynamics or ("state" if from_logs else "latent"),
        "action_repeat": 1 if given.action_repeat and from_logs else None,
    }


def trained_with(manifest: Manifest) -> Config:
    """The settings that shaped and trained a bundle's networks. The rest have their defaults."""
    return Config.model_validate({table: manifest.provenance.config[table] for table in ("model", "fit", "heads")})


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RhoplanError(f"{path} is not TOML in UTF-8: {error}") from None


def _refuse_other_kinds(override: Mapping[str, Any], config: Config) -> None:
    for table, settings in (("model", ModelConfig), ("fit", FitConfig)):
        for name, field in settings.model_fields.items():
            kind, given = only_for(field), override.get(table)
            if kind and config.dynamics not in (None, kind) and isinstance(given, Mapping) and name in given:
                raise RhoplanError(
                    f"{table}.{name} is a setting of the {kind} model, and this is a {config.dynamics} model: "
                    f'take it out, or set dynamics = "{kind}"'
                )


def _merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in override.items():
        if isinstance(value, Mapping):
            below = result.get(key)
            result[key] = _merged(below if isinstance(below, Mapping) else {}, value)
        elif value is not None:
            result[key] = value
    return result
