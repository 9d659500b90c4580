"""Every setting of a build, the three profiles, and recipes that override them. Light to import."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from rhoplan.bundle.interface import Record
from rhoplan.errors import RhoplanError, explain, quote
from rhoplan_training.explorer.config import CollectConfig


def _added(default: Any, **limits: Any) -> Any:
    """A setting that earlier releases lacked. Its default is not stored, so their checkpoints keep their names."""
    return Field(default, exclude_if=lambda value: value == default, **limits)


class ModelConfig(Record):
    width: PositiveInt | None = None  # None: by the number of features, as in `sized`.
    latent: PositiveInt | None = None
    encoder_width: PositiveInt = 128
    action_embedding: PositiveInt = 32
    exits: Literal["change", "whole"] = _added("change")  # What an exit predicts: a change in the latent, or all of it.
    standardise: bool = _added(True)  # False gives the encoder observations in the robot's own units.

    def sized(self, features: int) -> Self:
        width, latent = (64, 32) if features <= 12 else (128, 64)
        return self.model_copy(update={"width": self.width or width, "latent": self.latent or latent})


class FitConfig(Record):
    k: PositiveInt = 4  # Steps of latent overshooting.
    deep_sup_first_step_only: bool = False
    steps: PositiveInt = 4000
    batch: int = Field(96, ge=2)
    rate: PositiveFloat = 2e-3
    warmup: NonNegativeInt = 200
    anneal: bool = True  # A cosine to zero after the warm-up, or else a constant rate.
    weight_decay: NonNegativeFloat = 1e-4
    target_momentum: float = Field(0.99, ge=0, lt=1)
    distillation_weight: NonNegativeFloat = 0.5
    checkpoints: int = _added(1, ge=1, le=20)  # Weights are kept at so many last steps, 2% of the run apart.
    shallow_losses: Literal["mean", "sum"] = _added("mean")  # Over the five shallow exits.
    variance_weight: NonNegativeFloat = 0.1
    covariance_weight: NonNegativeFloat = 0.001
    decoder_weight: NonNegativeFloat = 1.0
    reward_weight: NonNegativeFloat = 0.5
    bfloat16: bool = False  # For the blocks' matrix products. Many times slower on a CPU that lacks it.


class HeadsConfig(Record):
    steps: PositiveInt = 3000
    batch: PositiveInt = 256
    rate: PositiveFloat = 3e-3
    width: PositiveInt = 128  # Of the value and the prior. Heads that run at every step have half of it.
    reward: Literal["mlp", "ridge"] = "mlp"


class SearchConfig(Record):
    """None: chosen by whether the model has a value and a prior, or must find its own way."""

    horizon: PositiveInt | None = None
    spread: PositiveFloat | None = None
    correlation: float | None = Field(None, ge=0, lt=1)
    anchor: NonNegativeFloat | None = None
    smoothing: NonNegativeFloat | None = _added(None)
    caution: NonNegativeFloat | None = _added(None)


class CalibrateConfig(Record):
    enabled: bool = True
    episodes: int = Field(32, ge=2)  # The most that any one planner is given.
    check_episodes: int = Field(8, ge=2)
    decisions: PositiveInt | None = None  # Cuts episodes short; for smoke runs.
    states: int = Field(24, ge=2)  # The same for trials inside the model, each of which starts at a held-out state.
    workers: PositiveInt | None = None  # None: one a core.


class Config(Record):
    seed: int = Field(0, ge=0, lt=2**31)
    seeds: PositiveInt = 1  # Pairs of twins.
    twin: bool = True
    dynamics: Literal["state", "latent"] | None = _added(None)  # None: state for logs, and latent for an environment.
    action_repeat: PositiveInt | None = None  # None: 4 on dm_control, 1 on Gymnasium, by the period for logs.
    collect: CollectConfig = CollectConfig()
    model: ModelConfig = ModelConfig()
    fit: FitConfig = FitConfig()
    heads: HeadsConfig = HeadsConfig()
    search: SearchConfig = SearchConfig()
    calibrate: CalibrateConfig = CalibrateConfig()

    def for_state_model(self) -> Self:
        """With that model's defaults, for whatever no profile, recipe or flag has set."""
        unset = {name: value for name, value in STATE_FIT.items() if name not in self.fit.model_fields_set}
        return self.model_copy(update={"dynamics": "state", "fit": self.fit.model_copy(update=unset)})


STATE_FIT = {"k": 8, "steps": 1500, "batch": 128, "rate": 8e-3, "warmup": 50, "weight_decay": 0.01}


PROFILES: dict[str, dict[str, Any]] = {
    "compact": {},
    "paper": {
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
}
PROFILES["paper-v1"] = PROFILES["paper"]  # Our first reading of the paper, which stays whatever `paper` becomes.


def make_config(profile: str, *overrides: Mapping[str, Any]) -> Config:
    """A profile, then each mapping of overrides in turn. A value of None overrides nothing."""
    if profile.lower() not in PROFILES:
        raise RhoplanError(f"there is no profile {quote(profile)}; there are {', '.join(PROFILES)}")
    fields = PROFILES[profile.lower()]
    for override in overrides:
        fields = _merged(fields, override)
    try:
        return Config.model_validate(fields)
    except ValidationError as error:
        raise RhoplanError(f"bad settings: {explain(error)}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise RhoplanError(f"{path} is not TOML in UTF-8: {error}") from None


def _merged(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in override.items():
        if isinstance(value, Mapping):
            below = result.get(key)
            result[key] = _merged(below if isinstance(below, Mapping) else {}, value)
        elif value is not None:
            result[key] = value
    return result
