"""Refusals, as RFC 9457 problem documents."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.responses import Response

from rhoplan_client import RequestError

MEDIA_TYPE = "application/problem+json"
CLIENT_GONE = 499  # nginx's convention. It is counted and logged, and there is nobody to send it to.

_MAX_BYTES = 4000  # Of a whole refusal.
_MAX_DETAIL_BYTES = 1800  # JSON's escapes may double it.
_MAX_ERROR_BYTES = 240
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class Busy(RequestError):
    def __init__(self, detail: str) -> None:
        super().__init__(detail, 503)


class ClientGone(RequestError):
    def __init__(self) -> None:
        super().__init__("the client left before its reply", CLIENT_GONE)


class FieldError(BaseModel):
    pointer: str = Field(description="A JSON pointer into the request, such as `/history/3`. Empty for all of it.")
    detail: str
    code: str | None = Field(None, exclude_if=lambda code: code is None, description="Such as `no_finite_score`.")


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="What was found, what was expected and what exists.")
    errors: list[FieldError] = Field([], exclude_if=lambda errors: not errors, description="The fields at fault.")


def problem(
    status: int, detail: str, headers: Mapping[str, str] | None = None, errors: Sequence[Mapping[str, str]] = ()
) -> Response:
    title = "Client Closed Request" if status == CLIENT_GONE else HTTPStatus(status).phrase
    listed = [FieldError(**{key: _cut(text, _MAX_ERROR_BYTES) for key, text in each.items()}) for each in errors]
    document = Problem(title=title, status=status, detail=_cut(detail, _MAX_DETAIL_BYTES), errors=listed)
    while len(body := document.model_dump_json().encode()) >= _MAX_BYTES and document.errors:
        document.errors.pop()
    return Response(body, status, {**_HEADERS.get(status, {}), **(headers or {})}, MEDIA_TYPE)


def _cut(text: str, most_bytes: int) -> str:
    encoded = text.encode(errors="backslashreplace")
    return encoded[:most_bytes].decode(errors="ignore") + "…" * (len(encoded) > most_bytes)
