"""The check before the robot moves: what each action does, and whether plans arrive in models that are wrong."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from rhoplan.bundle.record import Record


class Response(Record):
    """Of one column to a step in one action, per unit of the action, as a mean over held-out states."""

    action: str
    column: str
    steps: tuple[float, ...] = Field(description="The column's change after one decision, two, and so on.")
    spread: tuple[NonNegativeFloat, ...] = Field(description="The standard error with which the log shows each.")
    gain: float | None = Field(description="Where it settles. Null if it does not.")
    told: bool = Field(description="False where the log cannot tell this response.")


class Check(Record):
    passed: bool
    verdict: str
    causes: tuple[str, ...]
    trials: NonNegativeInt
    arrived: NonNegativeInt
    stayed: NonNegativeInt = Field(description="Trials in which the robot never went far from the data.")
    responses: tuple[Response, ...]
