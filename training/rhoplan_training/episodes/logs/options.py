"""What a user can say about their logs."""

import math
from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from rhoplan.bundle.interface import MAX_FRAMES, MAX_LEVELS, Interface
from rhoplan.bundle.record import Record
from rhoplan.errors import quote

TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "d"]


class Discrete(Record):
    """An action that takes only some levels. It is typed as `fan`, or as `fan=0:1:2`."""

    name: str
    levels: tuple[float, ...] = ()  # Rising. If there are none, they are those in the logs.

    @model_validator(mode="before")
    @classmethod
    def _typed(cls, given: Any) -> Any:
        if not isinstance(given, str):
            return given
        if "=" not in given:
            return {"name": given}
        name, _, typed = given.rpartition("=")
        try:
            levels = sorted({float(word) for word in typed.split(":")})
        except ValueError:
            levels = []
        if not (2 <= len(levels) <= MAX_LEVELS and all(map(math.isfinite, levels))):
            raise ValueError(f"{quote(given)} must list 2 to {MAX_LEVELS} numbers with colons between, as in fan=0:1:2")
        return {"name": name.strip(), "levels": levels}


class Declarations(Record):
    """The columns that are more than plain numbers, by name."""

    angle: tuple[str, ...] = ()
    degrees: tuple[str, ...] = ()
    heading: str | None = None
    quaternion: tuple[str, ...] = ()
    position: tuple[str, ...] = ()
    velocity: tuple[str, ...] = ()
    discrete: tuple[Discrete, ...] = ()
    plain: tuple[str, ...] = ()


class LogOptions(Declarations):
    observation: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    disturbance: tuple[str, ...] = ()
    reward: str | None = None
    time: str | None = None
    episode: str | None = None
    time_unit: TimeUnit | None = None
    sample_period: PositiveFloat | None = None  # Seconds between rows, for a log without a clock.
    decision_period: PositiveFloat | None = None  # Seconds.
    action_low: tuple[float, ...] = ()  # One number for all actions, or one for each.
    action_high: tuple[float, ...] = ()
    frames: Annotated[int, Field(ge=1, le=MAX_FRAMES)] | None = None
    observation_after_action: bool = False
    observation_before_action: bool = False  # The usual order, whatever the values suggest.
    keep_jumps: bool = False  # They are the plant's own motion, and not resets.
    no_header: bool = False
    sheet: str | None = None
    model: Interface | None = None  # Of a model that the logs are to improve. Columns have its kinds, by their places.

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.observation_after_action and self.observation_before_action:
            raise ValueError("give --observation-after-action or --observation-before-action, but not both")
        roles = {"--observation": self.observation, "--action": self.action, "--disturbance": self.disturbance}
        for (flag, names), (other, others) in combinations(roles.items(), 2):
            if other == "--disturbance" and (both := [name for name in names if name in others]):
                raise ValueError(f"{quote(both[0])} is a --disturbance, so leave it out of {flag}")
        return self
