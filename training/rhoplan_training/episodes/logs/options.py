"""What a user can say about their logs."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from rhoplan.bundle.interface import MAX_FRAMES, Record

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
