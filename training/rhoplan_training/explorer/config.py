"""The settings of the collect stage. Light to import. docs/simulators.md says when to change which."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationInfo, field_validator

from rhoplan.bundle.interface import Record
from rhoplan_training.support.settings import added


class ExplorerConfig(Record):
    """The explorer with one critic. A recipe asks for it by `kind`, or by naming `normalisation`."""

    kind: Literal["categorical"] = "categorical"  # Named for its critic, which gives a histogram of the value.
    actor_width: PositiveInt = 128  # Units in each of two layers.
    critic_width: PositiveInt = 192  # Units in each of three layers.
    normalisation: Literal["layer", "batch"] = "layer"  # Of the critic's layers. Try the other if learning stalls.
    batch: PositiveInt = 128  # Decisions in an update.
    rate: PositiveFloat = 1e-3  # Adam's. It falls to a tenth over the last third of the run.
    discount: float = Field(0.98, gt=0, lt=1)  # A decision. The planner takes it over.
    return_steps: PositiveInt = 3  # Rewards that are added up before the critic's own estimate takes over.
    decisions_per_update: PositiveInt = 2  # More gives more data in the same time, if the simulator is quick.
    actor_every: PositiveInt = 2  # Updates of the critic for each of the actor.
    random_decisions: PositiveInt = 2500  # Taken at random before learning starts.
    target_momentum: float = Field(0.98, ge=0, lt=1)  # What the critic's slow copy keeps of itself, an update.
    entropy: float = Field(-0.5, lt=0.69)  # Nats an action that the policy keeps. A uniform one has 0.69.
    noise_correlation: float = Field(0.5, ge=0, lt=1)  # Between one decision's exploration and the next's.
    leaps: bool = added(False)  # Whether it also tries actions far from its own, to leave a habit that is second best.
    hobbled: float = added(0.0, ge=0, lt=1)  # The share of episodes whose actions are held to a part of their range.
    forecast_weight: NonNegativeFloat = 1.0  # Of a second job for the critic: to predict the observation's change.
    environments: PositiveInt = 8  # The most copies of the simulator that run side by side.
    bfloat16: bool | None = None  # For updates. None: on a CPU that has it. On one that lacks it, many times slower.


class TwinConfig(ExplorerConfig):
    """The default explorer, which has two critics. It shares the settings of the next table, but for these."""

    kind: Literal["twin"] = "twin"  # type: ignore[assignment]  # The lower of their two values counts.
    critic_width: PositiveInt = 128  # Units in each of three layers of each critic.
    normalisation: Literal["layer"] = "layer"  # It has no other.
    rate: PositiveFloat = 7e-4  # As below.
    return_steps: PositiveInt = 1  # As below.
    noise_correlation: float = Field(0.0, ge=0, lt=1)  # As below.
    entropy_bonus: bool = True  # Whether the critics prefer states in which the policy can afford more noise.


class ClassicConfig(Record):
    """The classic explorer. A recipe asks for it by `kind`, or by a setting that only it has."""

    # `kind` is never stored: stages are named by their settings, and run folders from before there were kinds lack it.
    kind: Literal["classic"] = Field("classic", exclude=True)  # Its critic regresses the value.
    actor_width: PositiveInt = 128  # Units in each of two layers.
    critic_width: PositiveInt = 256  # The same.
    normalise_all: bool = False  # Both hidden layers, so that their units do not die in a long run.
    batch: PositiveInt = 128  # As above.
    rate: PositiveFloat = 1e-3  # Adam's, throughout.
    discount: float = Field(0.97, gt=0, lt=1)  # As above.
    return_steps: PositiveInt = 3  # As above.
    decisions_per_update: PositiveInt = 2  # As above.
    actor_every: PositiveInt = 1  # As above.
    random_decisions: PositiveInt = 2500  # As above.
    restarts: tuple[PositiveInt, ...] = ()  # Decisions after which it forgets all but its replay.
    follow_reward_scale: bool = False  # For rewards that start out tiny or rare, and would drown in the critic's noise.
    target_momentum: float = Field(0.99, ge=0, lt=1)  # As above.


_KINDS: dict[str, type[Record]] = {"twin": TwinConfig, "categorical": ExplorerConfig, "classic": ClassicConfig}


class CollectConfig(Record):
    policy: Literal["explorer", "random"] = "explorer"  # What acts in a simulator. Only an explorer gives a prior.
    decisions: PositiveInt = 40_000  # At least: the last episodes run to their end.
    explorer: TwinConfig | ExplorerConfig | ClassicConfig = Field({}, validate_default=True)

    @field_validator("explorer", mode="before")
    @classmethod
    def _of_its_kind(cls, settings: Any, info: ValidationInfo) -> Any:
        """With no `kind`, a setting that is of use to only one explorer asks for it."""
        if not isinstance(settings, Mapping):
            return settings
        if "kind" in settings:
            if settings["kind"] not in tuple(_KINDS):  # A list, say, cannot be looked up.
                raise ValueError("kind is 'twin', 'categorical' or 'classic'")
            return _KINDS[settings["kind"]].model_validate(settings)
        if info.data.get("policy") == "random":
            # No explorer learns, but its settings are part of the names of data sets that exist.
            classic = settings.keys() <= ClassicConfig.model_fields.keys()
        else:
            classic = bool(settings.keys() & (ClassicConfig.model_fields.keys() - ExplorerConfig.model_fields.keys()))
        kind = "classic" if classic else "categorical" if "normalisation" in settings else "twin"
        return _KINDS[kind].model_validate(settings)

    def as_classic(self) -> Self:
        """What the same recipe meant while the classic explorer was the only one. Itself, if it is a later recipe."""
        stated = self.explorer.model_dump(exclude_unset=True)
        if "kind" in stated or not stated.keys() <= ClassicConfig.model_fields.keys():
            return self
        return self.model_copy(update={"explorer": ClassicConfig(**stated)})
