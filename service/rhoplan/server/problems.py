"""Refusals, as RFC 9457 problem documents."""

from collections.abc import Mapping
from http import HTTPStatus

from pydantic import BaseModel, Field
from starlette.responses import Response

from rhoplan_client import RequestError

MEDIA_TYPE = "application/problem+json"
CLIENT_GONE = 499  # nginx's convention. It is counted and logged, and there is nobody to send it to.

_MAX_DETAIL_BYTES = 1800  # JSON's escapes may double it, and a refusal stays under 4 KB.
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}


class Busy(RequestError):
    def __init__(self, detail: str) -> None:
        super().__init__(detail, 503)


class ClientGone(RequestError):
    def __init__(self) -> None:
        super().__init__("the client left before its reply", CLIENT_GONE)


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="What was found, what was expected and what exists.")


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    title = "Client Closed Request" if status == CLIENT_GONE else HTTPStatus(status).phrase
    text = detail.encode(errors="backslashreplace")
    if len(text) > _MAX_DETAIL_BYTES:
        text = text[:_MAX_DETAIL_BYTES] + "…".encode()
    document = Problem(title=title, status=status, detail=text.decode(errors="ignore"))
    return Response(document.model_dump_json(), status, {**_HEADERS.get(status, {}), **(headers or {})}, MEDIA_TYPE)
