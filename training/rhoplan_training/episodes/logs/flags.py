"""The flags that describe logs, as one group for every command that reads them."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from typing import Annotated, Any, get_args

import typer
from pydantic import ValidationError

from rhoplan.errors import RhoplanError, explain
from rhoplan_training.episodes.logs.options import LogOptions

Command = Callable[..., None]

_NAMES = list[str]


def _flag(kind: Any, metavar: str, text: str, panel: str = "Logs") -> Any:
    return Annotated[kind | None, typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)]


def _kind(kind: Any, metavar: str, text: str) -> Any:
    return _flag(kind, metavar, text, "Kinds of column")


def _switch(name: str, text: str) -> Any:
    return Annotated[bool | None, typer.Option(name, help=text, rich_help_panel="Logs")]


# Each is named as in `LogOptions`.
_FLAGS = {
    "observation": _flag(_NAMES, "A,B", "The columns that the robot measures."),
    "action": _flag(_NAMES, "U,V", "The columns that the robot is commanded with."),
    "reward": _flag(str, "COLUMN", "The reward for each row's action. Without one, plan by goal."),
    "time": _flag(str, "COLUMN", "Numbers or dates. Default: the column that is a clock."),
    "episode": _flag(str, "COLUMN", "Changes where an episode starts. Default: `episode`."),
    "time_unit": _flag(str, "s|ms|us|ns|min|h|d", "The time column's unit, where the file does not show it."),
    "sample_period": _flag(float, "SECONDS", "The time between rows of a log without a clock."),
    "decision_period": _flag(
        float, "SECONDS", "How long an action is held. Default: one row, or up to 0.02 if faster."
    ),
    "action_low": _flag(_NAMES, "X,Y", "Lower bounds, or one for all. Default: the log's."),
    "action_high": _flag(_NAMES, "X,Y", "Upper bounds, or one for all. Default: the log's."),
    "frames": _flag(int, "N", "Observations that the model sees. Default: chosen in training; 1 for a latent model."),
    "observation_after_action": _switch(
        "--observation-after-action", "Each row's observation was logged after its action ran."
    ),
    "observation_before_action": _switch(
        "--observation-before-action", "The usual order, whatever the values suggest."
    ),
    "keep_jumps": _switch("--keep-jumps", "Jumps in the observation are motion, and not resets."),
    "no_header": _switch("--no-header", "A table has no names: its columns are 1, 2 and so on."),
    "sheet": _flag(str, "NAME", "A workbook's sheet. Default: the one with data."),
    "disturbance": _kind(_NAMES, "A,B", "Measured inputs that no plan can influence. They are not observations."),
    "angle": _kind(_NAMES, "A,B", "Observations in radians that repeat every turn."),
    "degrees": _kind(_NAMES, "A,B", "Angles, or a heading, in degrees."),
    "quaternion": _kind(_NAMES, "X,Y,Z,W", "Four observations that are one attitude, from body to world."),
    "heading": _kind(str, "A", "The angle about the vertical of a robot that moves alike at any heading."),
    "position": _kind(_NAMES, "X,Y[,Z]", "In the world's frame, with gravity along the third axis."),
    "velocity": _kind(_NAMES, "X,Y[,Z]", "In the world's frame. Leave out one that is in the body's."),
    "discrete": _kind(_NAMES, "U[=0:1:2]", "Actions that take only some levels. Default levels: those in the log."),
    "plain": _kind(_NAMES, "A,U", "Ordinary numbers, whatever their values suggest."),
}


def with_log_flags(
    without: Collection[str] = (), required: Mapping[str, str] | None = None
) -> Callable[[Command], Command]:
    """Gives a command the flags in place of its parameter `options`. `required` has the help of those it must get."""
    shown = {name: flag for name, flag in _FLAGS.items() if name not in without}
    added = []
    for name, flag in shown.items():
        default: Any = None
        if required and name in required:
            option = typer.Option(metavar=get_args(flag)[1].metavar, help=required[name])
            flag, default = Annotated[_NAMES, option], inspect.Parameter.empty
        added.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=flag))

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def typed(**given: Any) -> None:
            options = log_options(**{name: given.pop(name) for name in shown})
            command(options=options, **given)

        own = [each for each in inspect.signature(command).parameters.values() if each.name != "options"]
        # typer reads the one for names and defaults, and the other for types.
        vars(typed)["__signature__"] = inspect.Signature([*own, *added])
        typed.__annotations__ = {each.name: each.annotation for each in (*own, *added)}
        return typed

    return decorate


def listed(typed: list[str]) -> list[str]:
    """A list may be given with commas, by repeating its flag, or both."""
    return [word.strip() for words in typed for word in words.split(",") if word.strip()]


def log_options(**flags: Any) -> LogOptions:
    """Flags as typed."""
    given = {name: listed(each) if isinstance(each, list) else each for name, each in flags.items() if each is not None}
    try:
        return LogOptions.model_validate(given)
    except ValidationError as error:
        raise RhoplanError(f"bad log options: {explain(error)}") from error
