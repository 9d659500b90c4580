"""What a web page can reach, and what the log may hold."""

import json

import httpx
import msgpack
import pytest
from pydantic import ValidationError
from websockets.exceptions import InvalidStatus
from websockets.sync import client as websockets

from rhoplan.server.settings import Settings
from rhoplan_client import RequestError
from servers import HANGING, logged, until

QUICK = {"observation": HANGING, "preset": "policy"}
SITE = "https://site.example"


@pytest.mark.parametrize("origin", [SITE, "null", "http://127.0.0.1:1", "http://127.0.0.1.site.example"])
def test_another_sites_page_can_neither_post_nor_open_the_websocket(server, http, origin):
    refused = http.post("/plan", content=json.dumps(QUICK), headers={"Origin": origin, "Content-Type": "text/plain"})
    assert refused.status_code == 403
    assert "--allowed-origins" in refused.json()["detail"]
    with pytest.raises(InvalidStatus) as refusal:
        websockets.connect(server.url.replace("http", "ws"), origin=origin, proxy=None)
    assert refusal.value.response.status_code == 403


def test_the_servers_own_page_can_do_both(server, http):
    own = f"localhost:{httpx.URL(server.url).port}"
    assert http.post("/plan", json=QUICK, headers={"Origin": f"http://{own}", "Host": own}).status_code == 200
    with websockets.connect(server.url.replace("http", "ws"), origin=server.url, proxy=None) as policy:
        assert msgpack.unpackb(policy.recv())["kind"] == "world_model"


def test_a_page_that_points_its_own_name_at_loopback_gets_only_the_probes(http):
    rebound = {"Host": "site.example:8000", "Origin": "http://site.example:8000"}
    assert "--allowed-hosts" in http.post("/plan", json=QUICK, headers=rebound).json()["detail"]
    paths = ("/models", "/metrics", "/", "/healthz", "/readyz")
    assert [http.get(path, headers={"Host": "site.example"}).status_code for path in paths] == [403] * 3 + [200] * 2


ANYWHERE, KEYED = {"host": "192.0.2.1"}, {"api_key": "k"}  # Nothing is bound to this address.
PROXIED = {"host": "site.example", "origin": SITE}


@pytest.mark.parametrize(
    ("settings", "headers", "allowed"),
    [
        ({}, {"host": "[::1]:8000"}, True),
        ({}, {"host": "LOCALHOST.:8000"}, True),
        ({}, {"host": "localhost.site.example"}, False),
        ({"host": "::1"}, {"host": "site.example"}, False),
        ({}, {"host": "localhost", "sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, False),
        ({}, {"host": "localhost", "sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, True),
        ({}, PROXIED, False),
        ({"allowed_hosts": "other.example, Site.example:443"}, PROXIED, True),
        ({"allowed_hosts": "*.example"}, PROXIED, True),
        ({"allowed_hosts": "*"}, PROXIED, True),
        ({"allowed_hosts": "*"}, {"host": "localhost", "origin": SITE}, False),
        # A proxy that puts its target in Host.
        ({}, {"host": "127.0.0.1:8000", "origin": SITE, "sec-fetch-site": "same-origin"}, True),
        ({"allowed_origins": f"{SITE}:443/"}, {"host": "127.0.0.1:8000", "origin": SITE}, True),
        ({"allowed_origins": SITE}, {"host": "127.0.0.1:8000", "origin": "http://site.example"}, False),
        (ANYWHERE, {"host": "rhoplan.default.svc:8000"}, True),
        (ANYWHERE, {"host": "robot.local:8000", "origin": "http://robot.local:8000"}, True),
        (ANYWHERE, {"host": "192.0.2.1:8000", "origin": SITE}, False),
        (ANYWHERE, PROXIED, False),  # A container's port, published on loopback.
        ({**ANYWHERE, "allowed_hosts": "site.example"}, {"host": "rhoplan"}, False),
        (KEYED, {"host": "site.example", "origin": "https://other.example"}, True),
        ({**KEYED, "allowed_origins": SITE}, {"host": "site.example", "origin": "https://other.example"}, False),
    ],
)
def test_the_settings_say_which_hosts_and_origins_are_foreign(settings, headers, allowed):
    from rhoplan.server.access import Access

    try:
        Access(Settings(**{"api_key": "", **settings})).check_site({k.encode(): v.encode() for k, v in headers.items()})
    except RequestError as error:
        assert (error.status, allowed) == (403, False)
    else:
        assert allowed


@pytest.mark.parametrize("settings", [{"allowed_hosts": SITE}, {"allowed_origins": "site.example"}])
def test_an_entry_that_could_match_nothing_is_refused(settings):
    with pytest.raises(ValidationError, match="expected entries like"):
        Settings(**settings)


def test_no_refusal_puts_a_part_of_the_body_in_the_log(server, http):
    secret = "formula_x7"
    bodies = [
        {"costs": {"c": f"{secret} +* 2"}},
        {"constraints": {secret: f"{secret} <= 1"}},
        {"goal": {secret: 1}},
        {"model": secret},
        {secret: 1, "horizon": 0},
    ]
    for number, body in enumerate(bodies):
        reply = http.post("/plan", json={"observation": HANGING, **body}, headers={"X-Request-ID": f"quoted-{number}"})
        assert secret in reply.json()["detail"]
    with websockets.connect(server.url.replace("http", "ws"), proxy=None) as policy:
        policy.recv()
        policy.send(msgpack.packb({secret: 1}))
        assert secret in policy.recv()
    http.get("/models", headers={"X-Request-ID": "quoted-last"})
    until(lambda: "quoted-last" in server.log.read_text())
    assert secret not in server.log.read_text()
    lines = {line.get("request_id"): line for line in logged(server)}
    assert [lines[f"quoted-{number}"]["fields"] for number in (0, 1, 4)] == [["costs"], ["constraints"], ["horizon"]]
