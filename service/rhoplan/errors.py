"""The service's own errors. A refusal is the client's RequestError, in-process as over HTTP."""

from collections.abc import Iterable

from pydantic import ValidationError

from rhoplan_client.errors import RequestError, RhoplanError

__all__ = ["BadBundle", "InvalidRequest", "RhoplanError", "TooLarge", "UnknownModel", "explain", "quote"]

MAX_CAUSES = 10
_UNION_TAGS = ("<number>", "<list>", "<object>")  # pydantic puts these in a place; no user wrote them.


class InvalidRequest(RequestError):
    """Bad values or unknown fields."""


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


def explain(error: ValidationError, known_fields: Iterable[str] = ()) -> str:
    """At most ten causes, each with its place. Values are left out: they may be huge or not text."""
    found = error.errors(include_url=False, include_input=False, include_context=False)
    causes = []
    for cause in found[:MAX_CAUSES]:
        place = ".".join(str(part)[:40] for part in cause["loc"][:6] if part not in _UNION_TAGS)
        message = "unknown field" if cause["type"] == "extra_forbidden" else cause["msg"][:200]
        causes.append(f"{place}: {message}".removeprefix(": ").replace("Value error, ", ""))
    text = "; ".join(causes)
    if len(found) > MAX_CAUSES:
        text += f"; and {len(found) - MAX_CAUSES} more"
    fields = ", ".join(known_fields)
    if fields and any(cause["type"] == "extra_forbidden" for cause in found[:MAX_CAUSES]):
        text += f". The fields are: {fields}"
    return text
