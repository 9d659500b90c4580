"""Who may call: whoever has the key, and with no key, any program but no other site's web page."""

import ipaddress
import os
import secrets
import socket
from collections.abc import Mapping
from functools import lru_cache

from rhoplan.errors import quote
from rhoplan.server.settings import Settings
from rhoplan_client import RequestError

Headers = Mapping[bytes, bytes]  # By lower-case name.

# Nobody can register a name under these, and so point it at this server.
_PRIVATE = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


class Access:
    """A browser lets any page post to any address, and open a WebSocket there. It does name the page, in `Origin`.

    A page can also point its own name at this machine, and then it is of the same origin: only `Host` shows that.
    No such page has the key, so a server with a key checks a header only if it was given a list for it.
    """

    def __init__(self, settings: Settings) -> None:
        self._key = os.fsencode(settings.api_key.get_secret_value())
        self._hosts, self._origins = settings.hosts, settings.origins
        self._own_names = {"localhost", settings.host.lower(), socket.gethostname().lower()}
        self._checks_hosts = bool(self._hosts or not self._key) and "*" not in self._hosts
        self._checks_origins = bool(self._origins or not self._key) and "*" not in self._origins
        self._knows_all_names = bool(self._hosts) or _is_loopback(settings.host)

    def check_site(self, headers: Headers) -> None:
        host = headers.get(b"host", b"").decode("latin-1").lower()
        origin = headers.get(b"origin", b"").decode("latin-1").lower()
        if self._checks_hosts and not self._answers_to(_name(host), from_page=bool(origin)):
            raise RequestError(f"the Host {quote(host, 100)} is not this server's; see --allowed-hosts", 403)
        if not self._checks_origins or origin in self._origins:
            return
        site = headers.get(b"sec-fetch-site")  # The browser's own verdict, which holds behind a proxy too.
        if origin:
            foreign = origin.partition("://")[2] != host and site != b"same-origin"
        else:  # An image's address can be /diagnose. A link is the user's own doing.
            foreign = site in (b"cross-site", b"same-site") and headers.get(b"sec-fetch-dest") != b"document"
        if foreign:
            named = f"the Origin {quote(origin, 100)}" if origin else "another site"
            raise RequestError(f"a page of {named} may not call this server; see --allowed-origins", 403)

    def check_key(self, headers: Headers) -> None:
        if not self._key:
            return
        scheme, _, sent = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() not in (b"bearer", b"api-key"):
            raise RequestError("this server needs its key, as `Authorization: Bearer KEY` or `Api-Key KEY`", 401)
        if not secrets.compare_digest(sent.strip(), self._key):
            raise RequestError("the key in the Authorization header is not this server's RHOPLAN_API_KEY", 401)

    def _answers_to(self, name: str, *, from_page: bool) -> bool:
        """A browser always names a host, and an address cannot be pointed elsewhere."""
        if not name or _address(name) or name in self._own_names or name.endswith(".localhost"):
            return True
        if self._knows_all_names:
            return name in self._hosts or f"*.{name.partition('.')[2]}" in self._hosts
        # On a network, programs reach the server by names that it cannot know. So does a container's published port.
        return not from_page or "." not in name or name.endswith(_PRIVATE)


def _name(host: str) -> str:
    """Without the port."""
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0].removesuffix(".")


@lru_cache(maxsize=16)
def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _address(host)
    return address.is_loopback if address else host.lower() == "localhost"
