"""`rhoplan serve`, whose options are the fields of `Settings`. The web libraries are imported only when it runs."""

from inspect import Parameter, Signature
from typing import Annotated, Any

import typer
from pydantic import ValidationError

from rhoplan.errors import RhoplanError
from rhoplan.server.settings import ENV_PREFIX, Settings


def serve(**options: Any) -> None:
    """Serve the zoo, and each bundle in --models.

    Each option is also a variable: --max-queue is RHOPLAN_MAX_QUEUE. Set RHOPLAN_API_KEY to require a key.
    """
    from rhoplan.server.run import run

    given = {name: value for name, value in options.items() if value is not None}
    try:
        settings = Settings(**given)
    except ValidationError as error:
        cause = error.errors()[0]
        name = str(cause["loc"][0])
        source = f"--{name.replace('_', '-')}" if name in given else f"{ENV_PREFIX}{name.upper()}"
        raise RhoplanError(f"{source} is {cause['input']!r}: {cause['msg']}") from None
    run(settings)


def _parameter(name: str) -> Parameter:
    """None stands for an option that was left out, so that its variable can speak."""
    field = Settings.model_fields[name]
    option = typer.Option(
        help=field.description,
        show_default=field.default not in (None, "") and ("on" if field.default is True else str(field.default)),
        case_sensitive=False,
        rich_help_panel="Limits" if name.startswith("max_") else None,
    )
    # typer takes a plain type. `Settings` checks the range.
    kind = int if name == "threads" else field.annotation
    return Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option])


# The key is no option, because `ps` would show it.
serve.__signature__ = Signature([_parameter(name) for name in Settings.model_fields if name != "api_key"])  # type: ignore[attr-defined]
