"""Every mistake gets a short 4xx that names it, and the next request works."""

import asyncio
import json
import socket
import urllib.error
import urllib.request

import httpx
import pytest

from rhoplan.engine.catalog import Catalog
from rhoplan.server.app import create_app
from rhoplan.server.settings import Settings
from servers import HANGING

MIB = 1024 * 1024


def plan(**fields):
    return json.dumps({"observation": HANGING, **fields})


def filled(start, item, end, size):
    return start + ",".join([item] * ((size - len(start + end)) // (len(item) + 1))) + end


def unknown_keys(count):
    return "{" + ",".join(f'"{index:x}":0' for index in range(count)) + "}"


CASES = {
    "wrong length": ("/plan", plan(observation=[0, 1]), 422, "has 2 numbers; this model expects 5"),
    "NaN": ("/plan", plan(observation=[0, float("nan"), 0, 0, 0]), 422, "observation.1: Input should be a finite"),
    "1e39": ("/plan", plan(observation=[0, 0, 1e39, 0, 0]), 422, "observation[2] is 1e+39"),
    "1e999": ("/plan", '{"observation": [1e999, 0, 0, 0, 0]}', 422, "finite"),
    "string": ("/plan", plan(observation=["1.5", 0, 0, 0, 0]), 422, "observation.0: Input should be a valid number"),
    "boolean": ("/plan", plan(observation=[True, 0, 0, 0, 0]), 422, "observation.0: Input should be a valid number"),
    "unknown field": ("/plan", plan(horizn=3), 422, "horizn: unknown field"),
    "unknown model": ("/plan", plan(model="nope"), 404, "no model 'nope'; the models are acrobot-swingup, cartpole"),
    "flow model": ("/plan", plan(model="moons"), 422, "takes /infer"),
    "unknown depth": ("/plan", plan(depth=5), 422, "depth 5 does not exist"),
    "fields in the URL": ("/plan?model=moons", plan(), 422, "not in the URL"),
    "empty": ("/plan", "", 422, "not valid JSON"),
    "broken JSON": ("/plan", plan()[:-1], 422, "not valid JSON"),
    "not an object": ("/plan", "[]", 422, "should be a JSON object"),
    "binary": ("/plan", bytes(range(256)), 422, "not valid JSON"),
    "UTF-16": ("/plan", plan().encode("utf-16"), 422, "not valid JSON"),
    "lone surrogate": ("/plan", plan(model="\ud800"), 422, "not valid JSON"),
    "deep nesting": ("/plan", '{"observation":' + "[" * 50_000 + "]" * 50_000 + "}", 422, "recursion limit"),
    "endless digits": ("/plan", plan()[:-1] + ', "candidates": ' + "9" * 4000 + "}", 413, "predictor calls"),
    "oversized plan": ("/plan", plan(candidates=100_000), 413, "the limit is 250,000"),
    "oversized body": ("/plan", plan() + " " * 262_144, 413, "the limit is 262,144"),
    "wrong values": ("/plan", filled('{"observation":[', '"a"', "]}", MIB // 4), 422, "observation.0"),
    "wrong rows": ("/plan", filled(plan()[:-1] + ',"warm_start":[', "[true]", "]}", MIB // 4), 422, "warm_start.0.0"),
    "long keys": ("/plan", plan(**{"\x01" * 900 + str(key): 0 for key in range(40)}), 422, "unknown field"),
    "many unknown keys": ("/plan", unknown_keys(1000), 422, "and 991 more"),
    "a body of unknown keys": ("/infer", unknown_keys(400_000), 413, "400,000 keys"),
    "a body of rows": ("/infer", filled('{"model":"moons","inputs":[', "[0]", "]}", MIB), 413, "lists"),
    "a body of numbers": ("/infer", filled('{"model":"moons","inputs":[[', "0", "]]}", 4 * MIB), 413, "values"),
    "a body of objects": ("/diagnose", filled('{"episodes":[', "{}", "]}", MIB), 413, "objects"),
    "oversized /infer": ("/infer", " " * (4 * MIB + 1), 413, "the limit is 4,194,304"),
    "too many inputs": ("/infer", json.dumps({"model": "moons", "inputs": [[0, 0]] * 10_001}), 413, "10,000"),
    "short episode": ("/diagnose", json.dumps({"episodes": [{"observations": [HANGING], "actions": []}]}), 422, "10"),
    "horizon": ("/diagnose?horizon=51", None, 422, "horizon: Input should be less than or equal to 50"),
    "unknown parameter": ("/diagnose?modle=x", None, 422, "modle: unknown field"),
    "bytes in a query": ("/diagnose?model=%ff%00", None, 404, "no model"),
    "unknown route": ("/plans", plan(), 404, "the routes are /plan"),
    "wrong method": ("/plan", None, 405, "takes POST"),
}


@pytest.mark.parametrize(("path", "body", "status", "cause"), CASES.values(), ids=CASES)
def test_refused_by_name(http, path, body, status, cause):
    reply = http.request("GET" if body is None else "POST", path, content=body)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json")
    assert reply.json().keys() - {"errors"} == {"type", "title", "status", "detail"}
    assert reply.json()["status"] == status
    assert cause in reply.json()["detail"]
    assert len(reply.content) < 4096
    assert http.post("/plan", content=plan(preset="policy")).status_code == 200


def test_a_chunked_body_has_the_same_limit(http):
    assert http.post("/plan", content=iter([b" " * 65_536] * 5)).status_code == 413


def test_a_client_that_closes_after_each_request_still_sees_its_413(server):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with pytest.raises(urllib.error.HTTPError) as refusal:
        direct.open(f"{server.url}/plan", b" " * 32 * MIB, timeout=60)
    with refusal.value as reply:
        assert json.load(reply)["status"] == 413


def test_headers_have_a_limit_that_a_body_does_not_count_towards(server, http):
    assert http.post("/plan", content=plan() + " " * 200_000, headers={"X-Pad": "a" * 60_000}).status_code == 200
    with socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Pad: ".ljust(65_537, b"a"))
        assert b"headers are over 65,536 bytes" in connection.recv(4096)


@pytest.mark.parametrize("path", ["/plan", "/diagnose"])
def test_a_fault_in_the_server_gives_its_request_id_and_no_traceback(path, monkeypatch, caplog):
    def broken(*_):
        raise ZeroDivisionError("a secret")

    async def send():
        transport = httpx.ASGITransport(lambda scope, *rest: app({**scope, "state": {}}, *rest))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.post(path, content=plan() if path == "/plan" else "{}")

    app = create_app(Settings(zoo=False))
    monkeypatch.setattr(Catalog, "world_model", broken)
    reply = asyncio.run(send())
    assert reply.json()["status"] == 500
    assert reply.headers["x-request-id"] in reply.json()["detail"]
    assert "a secret" not in reply.text
    assert caplog.text.count("ZeroDivisionError: a secret") == 1
