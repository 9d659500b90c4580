"""The settings of the collect stage. Light to import."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from rhoplan.bundle.interface import Record


class ExplorerConfig(Record):
    actor_width: PositiveInt = 128
    critic_width: PositiveInt = 256
    normalise_all: bool = False  # Both hidden layers, so that their units do not die in a long run.
    batch: PositiveInt = 128
    rate: PositiveFloat = 1e-3
    discount: float = Field(0.97, gt=0, lt=1)  # A decision.
    return_steps: PositiveInt = 3
    decisions_per_update: PositiveInt = 2
    actor_every: PositiveInt = 1  # Updates of the critic for each of the actor.
    random_decisions: PositiveInt = 2500
    restarts: tuple[PositiveInt, ...] = ()  # Decisions after which it forgets all but its replay.
    follow_reward_scale: bool = False  # For rewards that start out tiny or rare, and would drown in the critic's noise.
    target_momentum: float = Field(0.99, ge=0, lt=1)


class CollectConfig(Record):
    policy: Literal["explorer", "random"] = "explorer"
    decisions: PositiveInt = 40_000  # At least: the last episode runs to its end.
    explorer: ExplorerConfig = ExplorerConfig()
