"""The service's own errors. A refusal is the client's RequestError, in-process as over HTTP."""

import re
from collections.abc import Iterable

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from rhoplan_client.errors import NO_FINITE_SCORE, RequestError, RhoplanError

__all__ = [
    "QUICK",
    "BadBundle",
    "InvalidRequest",
    "NoFiniteScore",
    "RhoplanError",
    "TooLarge",
    "UnknownModel",
    "explain",
    "quote",
    "short",
]

MAX_CAUSES = 10
_UNKNOWN = "unknown field"
QUICK = "<quick>"  # Marks a member of a union that is only a short cut, so that its errors say nothing new.
_UNION_TAGS = ("<number>", "<list>", "<object>", "<any>")  # pydantic puts these in a place; no user wrote them.


class InvalidRequest(RequestError):
    """Bad values or unknown fields.

    `field` is the place at fault as a message writes it, such as "history[3].x", or several places.
    """

    def __init__(self, detail: str, *, field: str | Iterable[str] = (), errors: Iterable[dict[str, str]] = ()) -> None:
        places = [field] if isinstance(field, str) else field
        named = [{"pointer": _pointer(re.findall(r"[^.\[\]]+", place)), "detail": detail} for place in places]
        super().__init__(detail, 422, [*named, *errors])

    @classmethod
    def of(cls, error: ValidationError, known_fields: Iterable[str] = ()) -> "InvalidRequest":
        errors = [{"pointer": _pointer(place), "detail": message} for place, message in _causes(error)]
        return cls(explain(error, known_fields), errors=errors)


class NoFiniteScore(InvalidRequest):
    """No plan from this observation could be scored. A controller that has something else to play goes on.

    `field` is the expression at fault, such as "costs.barrier". It is left out where the model's graph is.
    """

    def __init__(self, detail: str, *, field: str | Iterable[str] = "") -> None:
        super().__init__(detail, field=field or "")
        self.errors = [{**each, "code": NO_FINITE_SCORE} for each in self.errors]


class UnknownModel(RequestError):
    def __init__(self, detail: str) -> None:
        super().__init__(detail, 404)


class TooLarge(RequestError):
    """More bytes or more work than a limit allows."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail, 413)


class BadBundle(RhoplanError):
    """A bundle that is damaged, incomplete or from a newer release."""


def quote(text: object, limit: int = 40) -> str:
    """A user's word for a message: short, so that no body is echoed, and always encodable."""
    word = str(text)
    return repr(word[:limit] + "…" if len(word) > limit else word)


def short(number: int) -> str:
    """JSON puts no limit on an integer's digits."""
    return f"{number:,}" if abs(number) < 10**15 else "more than 15 digits' worth"


def explain(error: ValidationError, known_fields: Iterable[str] = ()) -> str:
    """At most ten causes, each with its place. Values are left out: they may be huge or not text."""
    causes, count = _causes(error), len(_found(error))
    text = "; ".join(f"{'.'.join(place)}: {message}".removeprefix(": ") for place, message in causes)
    if count > MAX_CAUSES:
        text += f"; and {count - MAX_CAUSES} more"
    fields = ", ".join(known_fields)
    if fields and any(message == _UNKNOWN for _, message in causes):
        text += f". The fields are: {fields}"
    return text


def _causes(error: ValidationError) -> list[tuple[list[str], str]]:
    """The place and the message of each of the first few."""
    return [
        (
            [str(part)[:40] for part in cause["loc"][:8] if part not in _UNION_TAGS],
            _UNKNOWN if cause["type"] == "extra_forbidden" else cause["msg"][:200].replace("Value error, ", ""),
        )
        for cause in _found(error)[:MAX_CAUSES]
    ]


def _found(error: ValidationError) -> list[ErrorDetails]:
    found = error.errors(include_url=False, include_input=False, include_context=False)
    return [cause for cause in found if QUICK not in cause["loc"]]


def _pointer(place: Iterable[str]) -> str:
    """RFC 6901."""
    return "".join("/" + part.replace("~", "~0").replace("/", "~1") for part in place)
