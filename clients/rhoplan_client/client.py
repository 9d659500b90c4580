"""The HTTP client."""

from __future__ import annotations

import json
import os
import re
import time
from typing import Any
from urllib.parse import urlencode

import httpx

from rhoplan_client.calls import Calls
from rhoplan_client.connections import Connections, is_direct
from rhoplan_client.errors import RequestError, RhoplanError, Timeout, Unavailable
from rhoplan_client.exchange import Exchanges

# NaN is sent as it is, so that the server's answer says which value it was.
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class Client(Calls):
    """Keeps its connection alive between calls. `api_key` defaults to RHOPLAN_API_KEY.

    `timeout_s` limits each call as a whole: finding the host, connecting, sending, and the last byte of the reply.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout_s: float = 30.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        self._url, self._timeout_s = re.sub(r"[^/]*@", "", url), timeout_s  # For messages, so without a password.
        if not url.lower().startswith(("http://", "https://")):
            raise RhoplanError(f"{self._url!r} is not a server's URL; expected one like http://127.0.0.1:8000")
        # A key read from a file ends in a newline, and httpx would print the whole header as it refused that.
        key = (api_key or os.environ.get("RHOPLAN_API_KEY", "")).strip()
        if not (key.isascii() and key.isprintable()):
            raise RhoplanError("the API key holds a line break or a character that is not ASCII")
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL as error:
            raise RhoplanError(f"{self._url!r} is not a server's URL: {error}") from error
        direct = transport is None and is_direct(address)
        self._http = Connections(address, headers) if direct else Exchanges(address, headers, transport)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _plan(self, body: dict[str, Any], timeout_s: float | None) -> dict[str, Any]:
        return self._send("POST", "/plan", body, timeout_s)

    def _diagnose(self, body: dict[str, Any]) -> dict[str, Any]:
        return self._send("POST" if "episodes" in body else "GET", "/diagnose", body)

    def _infer(self, body: dict[str, Any]) -> dict[str, Any]:
        return self._send("POST", "/infer", body)

    def _models(self) -> list[dict[str, Any]]:
        return self._catalog(None)["models"]

    def _model(self, name: str | None, timeout_s: float | None) -> dict[str, Any]:
        catalog = self._catalog(timeout_s)
        return next((each for each in catalog["models"] if each.get("name") == (name or catalog.get("default"))), {})

    def _catalog(self, timeout_s: float | None) -> dict[str, Any]:
        reply = self._send("GET", "/models", {}, timeout_s)
        if not isinstance(reply.get("models"), list) or not all(isinstance(each, dict) for each in reply["models"]):
            raise Unavailable(f"{self._url}/models answered, but not as a rhoplan server would")
        return reply

    def _send(self, method: str, path: str, fields: dict[str, Any], timeout_s: float | None = None) -> dict[str, Any]:
        timeout_s = self._timeout_s if timeout_s is None else timeout_s
        deadline = None if timeout_s is None else time.perf_counter() + timeout_s
        query = f"?{urlencode(fields)}" if method == "GET" and fields else ""
        content = _encode(fields).encode() if method == "POST" else b""
        try:
            status, body, headers = self._http.send(method, path + query, content, deadline)
        except OSError as error:
            if isinstance(error, TimeoutError) and timeout_s is not None:
                raise Timeout(f"{self._url} did not answer {path} within {timeout_s:.3g} s") from error
            raise Unavailable(f"cannot reach {self._url}: {error}") from error
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None  # A proxy's error page, or some other server.
        if 200 <= status < 300 and isinstance(reply, dict):
            return reply
        detail = reply.get("detail") if isinstance(reply, dict) else None
        message = str(detail or f"{self._url}{path} answered {status}, but not as a rhoplan server would")
        if 400 <= status < 500 and status not in (408, 429):
            raise RequestError(message, status, _errors(reply))
        retry_after = headers.get("Retry-After", "")
        raise Unavailable(message, float(retry_after) if retry_after.isdecimal() else None)


def _errors(reply: Any) -> list[dict[str, str]]:
    """A refusal's fields at fault. A proxy's refusal may have anything under that name."""
    listed = reply.get("errors") if isinstance(reply, dict) else None
    if not isinstance(listed, list):
        return []
    return [each for each in listed if isinstance(each, dict) and isinstance(each.get("pointer"), str)]
