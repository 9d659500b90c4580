"""The settings of the collect stage. Light to import. docs/simulators.md says when to change which."""

from typing import Literal, Self

from pydantic import model_validator

from rhoplan.bundle.record import Record
from rhoplan_training.support.settings import setting


class ExplorerConfig(Record):
    """The soft actor-critic that gathers a simulator's episodes."""

    critics: Literal[1, 2] = setting(2, "Of two, the lower value counts.")
    actor_width: int = setting(128, "Units in each of two layers.", ge=1)
    critic_width: int = setting(128, "Units in each of a critic's three layers.", ge=1)
    normalisation: Literal["layer", "batch"] = setting("layer", "Of a critic's layers. Batch needs `critics = 1`.")
    batch: int = setting(128, "Decisions in an update.", ge=1)
    rate: float = setting(7e-4, "Adam's. It falls to a tenth over the last third of the run.", gt=0)
    discount: float = setting(0.98, "A decision. The planner takes it over.", gt=0, lt=1)
    return_steps: int = setting(1, "Rewards that are added up before the critic's own estimate takes over.", ge=1)
    decisions_per_update: int = setting(2, "More gives more data in the same time, if the simulator is quick.", ge=1)
    actor_every: int = setting(2, "Updates of the critic for each of the actor.", ge=1)
    random_decisions: int = setting(2500, "Taken at random before learning starts.", ge=1)
    target_momentum: float = setting(0.98, "What the critic's slow copy keeps of itself, an update.", ge=0, lt=1)
    entropy: float = setting(-0.5, "Nats an action that the policy keeps. A uniform one has 0.69.", lt=0.69)
    entropy_bonus: bool = setting(True, "Whether the critic prefers states in which the policy can afford more noise.")
    noise_correlation: float = setting(0.0, "Between one decision's exploration and the next's.", ge=0, lt=1)
    leaps: bool = setting(False, "Whether it also tries actions far from its own, to leave a second-best habit.")
    hobbled: float = setting(0.0, "The share of episodes whose actions are held to a part of their range.", ge=0, lt=1)
    forecast_weight: float = setting(1.0, "Of a second job for the critic: to predict the observation's change.", ge=0)
    environments: int = setting(8, "The most copies of the simulator that run side by side.", ge=1)
    bfloat16: bool | None = setting(None, "For updates. None: on a CPU that has it. Without, it is many times slower.")

    @model_validator(mode="after")
    def _batch_normalisation_has_one_critic(self) -> Self:
        if self.normalisation == "batch" and self.critics > 1:
            raise ValueError('normalisation = "batch" needs critics = 1')
        return self


class CollectConfig(Record):
    """Where a simulator's episodes come from. A build from logs refuses this table."""

    policy: Literal["explorer", "random"] = setting("explorer", "What acts. Only an explorer gives a prior.")
    decisions: int = setting(40_000, "At least: the last episodes run to their end.", ge=1)
    explorer: ExplorerConfig = ExplorerConfig()
