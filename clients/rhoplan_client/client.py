"""The HTTP client."""

from __future__ import annotations

import json
import os
from typing import Any

import httpx

from rhoplan_client.calls import Calls
from rhoplan_client.errors import RequestError, RhoplanError, Timeout, Unavailable


class Client(Calls):
    """Keeps its connection alive between calls. `api_key` defaults to RHOPLAN_API_KEY."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        *,
        api_key: str | None = None,
        timeout_s: float = 30.0,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise RhoplanError(f"{url!r} is not a server's URL; expected one like http://127.0.0.1:8000")
        key = api_key or os.environ.get("RHOPLAN_API_KEY")
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        self._url, self._timeout_s = url, timeout_s
        try:
            self._http = httpx.Client(base_url=url, headers=headers, transport=transport)
        except httpx.InvalidURL as error:
            raise RhoplanError(f"{url!r} is not a server's URL: {error}") from error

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
        return self._send("GET", "/models", {})["models"]

    def _send(self, method: str, path: str, fields: dict[str, Any], timeout_s: float | None = None) -> dict[str, Any]:
        timeout_s = self._timeout_s if timeout_s is None else timeout_s
        # NaN is sent as it is, so that the server's answer says which value it was.
        content, params = (json.dumps(fields), None) if method == "POST" else (None, fields)
        try:
            response = self._http.request(method, path, content=content, params=params, timeout=timeout_s)
        except httpx.TimeoutException as error:
            raise Timeout(f"{self._url} did not answer {path} within {timeout_s:g} s") from error
        except httpx.RequestError as error:
            raise Unavailable(f"cannot reach {self._url}: {error}") from error
        try:
            reply = response.json()
        except ValueError:
            reply = None  # A proxy's error page, or some other server.
        status = response.status_code
        if response.is_success and isinstance(reply, dict):
            return reply
        detail = reply.get("detail") if isinstance(reply, dict) else None
        message = str(detail or f"{self._url}{path} answered {status}, but not as a rhoplan server would")
        if response.is_client_error and status not in (408, 429):
            raise RequestError(message, status)
        retry_after = response.headers.get("Retry-After", "")
        raise Unavailable(message, float(retry_after) if retry_after.isdecimal() else None)
