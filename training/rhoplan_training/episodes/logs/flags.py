"""The flags that `build` and `inspect` share. Each defaults to None, and is named as in `LogOptions`."""

from typing import Annotated, Any

import typer
from pydantic import ValidationError

from rhoplan.errors import RhoplanError, explain
from rhoplan_training.episodes.logs.options import LogOptions

_LISTS = ("observation", "action", "angle", "action_low", "action_high")


def _flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="Logs", show_default=False)


def _switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Logs")


Observation = Annotated[list[str] | None, _flag("A,B", "The columns that the robot measures.")]
Action = Annotated[list[str] | None, _flag("U,V", "The columns that the robot is commanded with.")]
Reward = Annotated[str | None, _flag("COLUMN", "The reward for each row's action. Without one, plan by goal.")]
Time = Annotated[str | None, _flag("COLUMN", "Numbers or dates. Default: the column that is a clock.")]
Episode = Annotated[str | None, _flag("COLUMN", "Changes where an episode starts. Default: `episode`.")]
Angle = Annotated[list[str] | None, _flag("A,B", "Observations in radians that repeat every turn.")]
TimeUnit = Annotated[
    str | None, _flag("s|ms|us|ns|min|h|d", "The time column's unit, where the file does not show it.")
]
SamplePeriod = Annotated[float | None, _flag("SECONDS", "The time between rows of a log without a clock.")]
DecisionPeriod = Annotated[
    float | None, _flag("SECONDS", "How long an action is held. Default: one row, or up to 0.02 if faster.")
]
ActionLow = Annotated[list[str] | None, _flag("X,Y", "Lower bounds, or one for all. Default: the log's.")]
ActionHigh = Annotated[list[str] | None, _flag("X,Y", "Upper bounds, or one for all. Default: the log's.")]
Frames = Annotated[
    int | None, _flag("N", "Observations that the model sees. Default: chosen in training; 1 for a latent model.")
]
ObservationAfterAction = Annotated[
    bool | None, _switch("--observation-after-action", "Each row's observation was logged after its action ran.")
]
ObservationBeforeAction = Annotated[
    bool | None, _switch("--observation-before-action", "The usual order, whatever the values suggest.")
]
KeepJumps = Annotated[bool | None, _switch("--keep-jumps", "Jumps in the observation are motion, and not resets.")]
NoHeader = Annotated[bool | None, _switch("--no-header", "A table has no names: its columns are 1, 2 and so on.")]
Sheet = Annotated[str | None, _flag("NAME", "A workbook's sheet. Default: the one with data.")]


def listed(typed: list[str]) -> list[str]:
    """A list may be given with commas, by repeating its flag, or both."""
    return [word.strip() for words in typed for word in words.split(",") if word.strip()]


def log_options(**flags: Any) -> LogOptions:
    """Flags as typed."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given.keys() & _LISTS:
        given[name] = listed(given[name])
    try:
        return LogOptions.model_validate(given)
    except ValidationError as error:
        raise RhoplanError(f"bad log options: {explain(error)}") from error
