"""The routes and their accounts, over a real socket."""

import codecs
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import rhoplan
from rhoplan_client import Client
from servers import HANGING, Scrape, logged, until

MODEL = "cartpole-swingup"


def untimed(reply):
    return {name: value for name, value in reply.items() if name != "timing"}


def test_http_gives_what_the_library_gives(server):
    local = rhoplan.load(MODEL)
    with Client(server.url) as client:
        assert untimed(client.plan(HANGING, seed=3).raw) == untimed(local.plan(HANGING, seed=3).raw)
        assert client.diagnose(horizon=2, space="observation").raw == local.diagnose(horizon=2, space="observation").raw
        episodes = [([HANGING, [0.1, -1, 0, 0.3, 0.2]], [[0.5]])]
        assert client.diagnose(horizon=1, episodes=episodes).raw == local.diagnose(horizon=1, episodes=episodes).raw
        served = client.infer([[0.1, 0.4]], "spirals", tol=0.03, trace=True)
        assert untimed(served.raw) == untimed(rhoplan.load("spirals").infer([[0.1, 0.4]], tol=0.03, trace=True).raw)


def test_models_describes_each_model(http):
    listing = http.get("/models").json()
    assert (listing["default"], listing["refused"]) == (MODEL, {})
    for model in listing["models"]:
        assert http.get(f"/models/{model['name']}").json() == model
    assert {"moons": "flow", MODEL: "world_model"}.items() <= {m["name"]: m["kind"] for m in listing["models"]}.items()


def test_every_example_in_the_docs_runs(http):
    paths = http.get("/openapi.json").json()["paths"]
    for path in ("/plan", "/infer", "/diagnose"):
        example = paths[path]["post"]["requestBody"]["content"]["application/json"]["example"]
        assert http.post(path, json=example).status_code == 200
    name = paths["/models/{name}"]["get"]["parameters"][0]["schema"]["examples"][0]
    assert http.get(f"/models/{name}").status_code == 200


def test_a_body_may_come_as_people_really_send_it(http):
    def actions(body, **headers):
        return http.post("/plan", content=body, headers=headers).json()["actions"]

    body = json.dumps({"observation": HANGING, "preset": "policy"}).encode()
    expected = actions(body)
    assert actions(body, **{"Content-Type": "application/x-www-form-urlencoded"}) == expected  # curl -d
    assert actions(codecs.BOM_UTF8 + body + b"\r\n") == expected
    assert actions(iter([body[:9], body[9:]])) == expected
    for keyed in ({"position": [0, -1, 0], "velocity": [0, 0]}, {"velocity": [0, 0], "position": [0, -1, 0]}):
        assert actions(json.dumps({"observation": keyed, "preset": "policy"})) == expected


def test_metrics_equal_the_replies_and_seeds_repeat_under_load(http):
    searches = [{"preset": "router"}, {"preset": "full", "depth": "cascade"}, {"preset": "auto"}, {"depth": 2}]
    asked = [("/plan", {"observation": HANGING, "candidates": 24, "seed": 5, **search}) for search in searches]
    asked += [
        ("/plan", {"observation": HANGING, "preset": "policy", "seed": 5}),
        ("/plan", {"observation": HANGING, "preset": "full", "deadline_ms": 1e-6, "seed": 5}),
        ("/infer", {"model": "rings", "inputs": [[0.3, 0.4], [1, 0]], "tol": 0.1}),
    ]

    def send(request):
        return untimed(http.post(request[0], json=request[1]).raise_for_status().json())

    alone = [send(request) for request in asked]
    before = Scrape(http)
    with ThreadPoolExecutor(12) as pool:
        replies = list(pool.map(send, asked * 10))
    after = Scrape(http)
    assert replies == alone * 10

    def grew(name, **labels):
        return after(f"rhoplan_{name}", **labels) - before(f"rhoplan_{name}", **labels)

    plans = [reply for reply in replies if "settings" in reply]
    assert {plan["stopped"] for plan in plans} == {"done", "deadline"}
    for preset, stopped in {(plan["settings"]["preset"], plan["stopped"]) for plan in plans}:
        alike = [
            plan["compute"] for plan in plans if (plan["settings"]["preset"], plan["stopped"]) == (preset, stopped)
        ]
        for name in ("blocks", "baseline_blocks"):
            assert grew(f"{name}_total", model=MODEL, preset=preset, stopped=stopped) == sum(c[name] for c in alike)
    exits = sum((Counter(plan["compute"]["exits"]) for plan in plans), Counter())
    assert {depth: grew("exits_total", depth=depth) for depth in exits} == exits
    assert grew("blocks_total") == grew("request_blocks_sum") == sum(int(d) * calls for d, calls in exits.items())
    forces = sum(reply["compute"]["field_evaluations"] for reply in replies)
    assert grew("field_evaluations_total", model="rings") == grew("request_field_evaluations_sum") == forces > 0
    assert grew("requests_total", model=MODEL, route="/plan", status=200) == grew("request_blocks_count") == 60
    assert grew("queue_seconds_count") == grew("compute_seconds_count") == grew("request_seconds_count") == 70
    assert grew("cpu_seconds_total") > 0
    assert after("rhoplan_queue_depth") == 0


def test_a_plan_that_should_not_be_trusted_is_counted_and_logged(server, http):
    before = Scrape(http)
    doubtful = {"observation": [40.0, *HANGING[1:]], "constraints": {"fine": "pi > 3", "impossible": "action[0] > 2"}}
    for fields in (doubtful, {"observation": HANGING, "constraints": {"fine": "pi > 3"}}):
        http.post("/plan", json={**fields, "candidates": 8}).raise_for_status()
    http.post("/plan", json={**doubtful, "candidates": 8}, headers={"X-Rhoplan-Trial": "1"}).raise_for_status()
    after = Scrape(http)
    for name in ("rhoplan_unfamiliar_total", "rhoplan_infeasible_total"):
        assert after(name, model=MODEL) - before(name, model=MODEL) == 1
    warned = {"name": "rhoplan_warnings_total", "model": MODEL, "code": "unfamiliar"}
    assert after(**warned) - before(**warned) == 1
    codes = {each.labels["code"] for each in before.samples if each.name == "rhoplan_warnings_total"}
    assert codes == {"unfamiliar", "surprised", "stale", "broken", "stuck", "unconverged"}  # From zero, for `rate`.
    line = until(lambda: [line for line in logged(server) if "infeasible" in line])[-1]
    assert line["warnings"]["unfamiliar"] == ["position[0]"]
    assert (line["infeasible"], line["unfamiliar"], line["source"]) == (["impossible"], ["position[0]"], "search")


def test_surprise_is_counted_only_where_a_reply_has_one(http):
    before = Scrape(http)
    past = {"history": [HANGING], "past_actions": [[1.0]]}
    replies = [http.post("/plan", json={"observation": HANGING, **fields}).json() for fields in (past, {})]
    after = Scrape(http)
    count, total = (after(name) - before(name) for name in ("rhoplan_surprise_count", "rhoplan_surprise_sum"))
    assert (count, total) == (1, pytest.approx(replies[0]["surprise"]))


def test_a_large_body_is_answered_beside_plans(http):
    body = {"model": "moons", "inputs": [[0.123456789012, 0.123456789012]] * 10_000, "steps": 1}
    with ThreadPoolExecutor(1) as pool:
        large = pool.submit(http.post, "/infer", json=body)
        while not large.done():
            http.post("/plan", json={"observation": HANGING}).raise_for_status()
    assert len(large.result().json()["results"]) == 10_000


def test_the_rho_gauge_is_the_diagnosed_one(http):
    assert Scrape(http)("rhoplan_rho", model=MODEL) == pytest.approx(http.get("/diagnose").json()["rho"], rel=1e-3)


def test_unknown_names_add_no_series(http):
    def series():
        return {(each.name, *sorted(each.labels.items())) for each in Scrape(http).samples}

    before = series()
    for name in ("a", "<script>", 'x"}\n'):
        assert http.post("/plan", json={"model": name, "observation": HANGING}).status_code == 404
        assert http.post("/plan", json={"preset": name, "observation": HANGING}).status_code == 422
        assert http.post("/infer", json={"model": name, "inputs": [[0, 0]]}).status_code == 404
        assert http.get("/diagnose", params={"model": name}).status_code == 404
        assert http.get(f"/models/{name.strip()}").status_code == http.get(f"/{name.strip()}").status_code == 404
    assert series() == before


def test_a_models_first_500_is_a_rise_from_zero(http):
    """Prometheus's `rate` misses a series that first appears at 1."""
    errors = [each for each in Scrape(http).samples if each.labels.get("status") == "500"]
    declared = {(each.labels["model"], each.labels["route"]) for each in errors if each.value == 0}
    assert {(MODEL, "/plan"), (MODEL, "websocket"), (MODEL, "/diagnose"), ("moons", "/infer")} <= declared


def test_a_request_can_be_found_in_the_log_by_its_id(server, http):
    reply = http.post("/plan", json={"observation": HANGING, "seed": 11}, headers={"X-Request-ID": "robot-7.42"})
    assert reply.headers["x-request-id"] == "robot-7.42"
    (line,) = until(lambda: [line for line in logged(server) if line.get("request_id") == "robot-7.42"])
    assert (line["path"], line["status"], line["model"], line["seed"]) == ("/plan", 200, MODEL, 11)
    assert (line["version"], line["blocks"]) == (reply.json()["version"], reply.json()["compute"]["blocks"])
    assert http.get("/models", headers={"X-Request-ID": 'a "b'}).headers["x-request-id"].isalnum()


def test_the_page_may_load_only_its_own_files(http):
    kinds = {"/": "html", "/docs": "html", "/page/page.js": "javascript", "/page/page.css": "css"}
    for path, kind in kinds.items():
        reply = http.get(path)
        assert reply.headers["content-type"].startswith(f"text/{kind}")
        assert reply.headers["content-security-policy"].startswith("default-src 'self';")
    for path in ("/page/..%2Froutes.py", "/page/%2E%2E", "/page/%00", "/page/"):
        assert http.get(path).status_code == 404
