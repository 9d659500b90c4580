"""What the two commands share: results on stdout, and one message for a user's mistake."""

import json
import sys
from typing import Annotated, Any

import typer
from rich.console import Console

from rhoplan.errors import RhoplanError

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

# Markup is off because names and labels come from users, and must stay text.
out = Console(markup=False, emoji=False, highlight=False)
err = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def make_app(summary: str) -> typer.Typer:
    return typer.Typer(help=summary, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def duration(seconds: float, digits: int = 6) -> str:
    """In the unit that people would say it in: "500 µs", "20 ms", "90 s", "15 min", "1 h"."""
    seconds = float(f"{seconds:.{digits + 1}g}")
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size or seconds == size:
            return f"{float(f'{seconds / size:.{digits}g}'):g} {unit}"
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 or not seconds else ("µs", 1e6)
    return f"{float(f'{seconds * scale:.{digits}g}'):g} {unit}"


def parse_json(text: str, flag: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RhoplanError(f"{flag} is not JSON: {error}") from None


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=1, allow_nan=False))


def run(app: typer.Typer) -> None:
    try:
        app()
    except (RhoplanError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: there is not enough memory for this")
