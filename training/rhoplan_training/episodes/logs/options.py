"""What a user can say about their logs."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, model_validator

from rhoplan.bundle.interface import MAX_FRAMES
from rhoplan.bundle.record import Record

TimeUnit = Literal["s", "ms", "us", "ns", "min", "h", "d"]


class LogOptions(Record):
    observation: tuple[str, ...] = ()
    action: tuple[str, ...] = ()
    reward: str | None = None
    time: str | None = None
    episode: str | None = None
    angle: tuple[str, ...] = ()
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

    @model_validator(mode="after")
    def _one_order(self) -> Self:
        if self.observation_after_action and self.observation_before_action:
            raise ValueError("give --observation-after-action or --observation-before-action, but not both")
        return self
