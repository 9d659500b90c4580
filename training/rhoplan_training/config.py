"""Every setting of a build, the three profiles, and recipes that override them. Light to import.

The comment after a setting is its entry in docs/settings.md: after a change, run `python -m rhoplan_training.recipes`.
"""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, ValidationError

from rhoplan.bundle.interface import MAX_FRAMES, Record
from rhoplan.errors import RhoplanError, explain, quote
from rhoplan_training.explorer.config import CollectConfig
from rhoplan_training.support.settings import added


class ModelConfig(Record):
    """The size and form of the network."""

    width: PositiveInt | None = None  # Of the blocks. None: chosen from the data.
    find_invariant: bool = added(True)  # State only. False leaves just the columns given to `--invariant`.
    frames: int | None = added(None, ge=1, le=MAX_FRAMES)  # State only, as `--frames`. With 1 it needs no `history`.
    latent: PositiveInt | None = None  # Latent only: numbers in the latent. None: 32 or 64, by the inputs.
    encoder_width: PositiveInt = 128  # Latent only.
    action_embedding: PositiveInt = 32  # Latent only: numbers that an action becomes.
    exits: Literal["change", "whole"] = added("change")  # Latent only: what an exit predicts of the latent.
    standardise: bool = added(True)  # Latent only. False feeds the encoder the robot's own units.

    def sized(self, features: int) -> Self:
        width, latent = (64, 32) if features <= 12 else (128, 64)
        return self.model_copy(update={"width": self.width or width, "latent": self.latent or latent})


class FitConfig(Record):
    """How the dynamics are trained."""

    k: PositiveInt = 4  # Decisions that a training rollout runs on the model's own predictions.
    deep_sup_first_step_only: bool = False  # Latent only: shallow exits learn from the first of them alone.
    steps: PositiveInt = 4000  # Of the optimiser. A state model takes more, up to 6,000, on over 30,000 decisions.
    batch: int = Field(96, ge=2)  # Rollouts in a step.
    rate: PositiveFloat = 2e-3  # AdamW's. A state model wider than 32 takes less.
    warmup: NonNegativeInt = 200  # Steps over which the rate rises.
    anneal: bool = True  # A cosine to zero after the warm-up, or else a constant rate.
    weight_decay: NonNegativeFloat = 1e-4  # AdamW's.
    target_momentum: float = Field(0.99, ge=0, lt=1)  # Latent only: of the slow copy of the encoder.
    distillation_weight: NonNegativeFloat = 0.5  # Latent only: of pulling shallow exits towards the deepest.
    checkpoints: int = added(1, ge=1, le=20)  # Latent only: last weights that are kept, 2% of the run apart.
    shallow_losses: Literal["mean", "sum"] = added("mean")  # Latent only: over the five shallow exits.
    variance_weight: NonNegativeFloat = 0.1  # Latent only: of keeping the latent's numbers from collapsing.
    covariance_weight: NonNegativeFloat = 0.001  # Latent only: of keeping them uncorrelated.
    decoder_weight: NonNegativeFloat = 1.0  # Latent only: of keeping the observation readable from the latent.
    reward_weight: NonNegativeFloat = 0.5  # Latent only: likewise for the reward.
    bfloat16: bool = False  # Latent only. It pays at a width of 256, on hardware that has it.


class HeadsConfig(Record):
    """The small networks beside the dynamics: reward, termination, value, prior and router."""

    steps: PositiveInt = 3000  # For each head, and for the report's small MLP.
    batch: PositiveInt = 256  # Rows in a step.
    rate: PositiveFloat = 3e-3  # Adam's, falling to zero.
    width: PositiveInt = 128  # Of the value and the prior. Heads that run at every step have half of it.
    prior_width: PositiveInt | None = added(None)  # None: `width`. A plan runs it on one row, so it costs little.
    prior_layers: int = added(2, ge=1, le=8)  # Hidden ones.
    reward: Literal["mlp", "ridge"] = "mlp"  # A small network, or a linear fit.


class SearchConfig(Record):
    """What the bundle plans with, unless a request says otherwise."""

    horizon: PositiveInt | None = None  # Decisions in a plan. None: 3 with a value, else 20 past any dead time.
    spread: PositiveFloat | None = None  # Of the first candidates, where the bounds are ±1. None: 0.15 or 0.6.
    correlation: float | None = Field(None, ge=0, lt=1)  # Of noise from one decision to the next.
    anchor: NonNegativeFloat | None = None  # The charge for straying from the prior's plan. None: 0.
    smoothing: NonNegativeFloat | None = added(None)  # For changing the action. None: 0, or 0.05 in a state model.
    caution: NonNegativeFloat | None = added(None)  # For leaving the data. None: 0, or 30 in a state model.


class CalibrateConfig(Record):
    enabled: bool = True
    episodes: int = Field(32, ge=2)  # The most that any one planner is given.
    check_episodes: int = Field(8, ge=2)
    decisions: PositiveInt | None = None  # Cuts episodes short; for smoke runs.
    states: int = Field(24, ge=2)  # The same for trials inside the model, each of which starts at a held-out state.
    workers: PositiveInt | None = None  # None: one a core.


class Config(Record):
    seed: int = Field(0, ge=0, lt=2**31)  # Fixes the data and the weights.
    seeds: PositiveInt = 1  # Pairs of twins.
    twin: bool = True  # Whether to train the models at K=1 and K=4 that the regime compares.
    dynamics: Literal["state", "latent"] | None = added(None)  # None: state for logs, and latent for an environment.
    action_repeat: PositiveInt | None = None  # None: 4 on dm_control, 1 on Gymnasium, by the period for logs.
    collect: CollectConfig = CollectConfig()
    model: ModelConfig = ModelConfig()
    fit: FitConfig = FitConfig()
    heads: HeadsConfig = HeadsConfig()
    search: SearchConfig = SearchConfig()
    calibrate: CalibrateConfig = CalibrateConfig()

    def for_state_model(self, decisions: int = 0) -> Self:
        """With that model's defaults, for whatever no profile, recipe or flag has set. More data get more steps."""
        defaults = STATE_FIT | {"steps": min(max(STATE_FIT["steps"], decisions // 20), 6000)}
        unset = {name: value for name, value in defaults.items() if name not in self.fit.model_fields_set}
        return self.model_copy(update={"dynamics": "state", "fit": self.fit.model_copy(update=unset)})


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
