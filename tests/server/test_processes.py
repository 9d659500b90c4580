"""Starting, replacing bundles, losing a worker and stopping, with clients that never pause."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import msgpack
import onnxruntime
import pytest
from typer.testing import CliRunner
from websockets.exceptions import ConnectionClosed
from websockets.sync import client as websockets

import rhoplan
import rhoplan_zoo
from rhoplan.bundle.store import read_bundle, seal, write_bundle
from rhoplan.cli import app
from rhoplan.server.child import child_server
from rhoplan.server.settings import usable_cpus
from rhoplan_client import Client
from servers import ENDLESS, HANGING, Scrape, connect, logged, until

STORED = read_bundle(rhoplan_zoo.BUNDLES / "cartpole-swingup")
CARTPOLE = seal(STORED.name, STORED.manifest, STORED.files)  # Writing spells out defaults, which changes the version.
SEARCH = {"preset": "full", "candidates": 8, "iterations": 1, "seed": 1}
PLAN = {"model": "robot", "observation": HANGING, **SEARCH}
FRESH = {"Connection": "close"}  # So that requests spread over the workers.


def with_a_shorter_horizon(bundle):
    search = bundle.manifest.search.model_copy(update={"horizon": bundle.manifest.search.horizon - 1})
    return seal(bundle.name, bundle.manifest.model_copy(update={"search": search}), bundle.files)


@contextmanager
def load(http, clients=3):
    replies, done = [], threading.Event()

    def client():
        while not done.wait(0.02):
            replies.append(http.post("/plan", json=PLAN).raise_for_status().json())

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            yield replies
        finally:
            done.set()
        for each in running:
            each.result()


def pids(server, message):
    return [line["pid"] for line in logged(server) if line["message"] == message]


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", httpx.URL(url).port)) == 0


@pytest.fixture
def models(tmp_path):
    write_bundle(tmp_path / "robot", CARTPOLE)
    return tmp_path


def test_two_workers_follow_a_replaced_bundle_and_survive_a_kill_with_their_totals(models):
    (models / "damaged").mkdir()
    with child_server(models, ["--no-zoo", "--workers", "2"]) as server, connect(server, headers=FRESH) as http:
        until(lambda: len(pids(server, "ready")) == 2)
        assert "bundle 'damaged' is refused: manifest.json" in http.get("/models/damaged").json()["detail"]
        shorter = with_a_shorter_horizon(CARTPOLE)
        expected = {}
        with load(http) as replies:
            expected[CARTPOLE.version] = rhoplan.load(models / "robot").plan(HANGING, **SEARCH).raw["actions"]
            until(lambda: replies)
            write_bundle(models / "robot", shorter)
            expected[shorter.version] = rhoplan.load(models / "robot").plan(HANGING, **SEARCH).raw["actions"]
            until(lambda: len(set(pids(server, "loaded"))) == 2)
            (models / "robot/step.onnx").write_bytes(b"damaged")
            until(lambda: "robot" in http.get("/models").json()["refused"])
            until(lambda: len({line["pid"] for line in logged(server) if line.get("path") == "/plan"}) == 2)
        assert expected[CARTPOLE.version] != expected[shorter.version]
        assert {reply["version"] for reply in replies} == expected.keys()
        assert all(reply["actions"] == expected[reply["version"]] for reply in replies)
        before = Scrape(http)
        assert before("rhoplan_blocks_total") == sum(reply["compute"]["blocks"] for reply in replies)
        assert before("rhoplan_requests_total", route="/plan", status=200) == len(replies)

        write_bundle(models / "robot", shorter)
        os.kill(pids(server, "ready")[0], signal.SIGKILL)
        until(lambda: len(pids(server, "ready")) == 3)
        after = Scrape(http)
        counters = [each for each in before.samples if each.name.endswith(("_total", "_count"))]
        assert all(after(each.name, **each.labels) >= each.value for each in counters)
        assert after("process_resident_memory_bytes") < 1.3 * before("process_resident_memory_bytes")  # Two, not three.
        assert http.post("/plan", json=PLAN).json()["version"] == shorter.version

        os.kill(server.pid, signal.SIGHUP)  # Each worker is replaced, and ends only after its successor has started.
        until(lambda: len(pids(server, "stopped")) == 2)
        until(lambda: Scrape(http)("process_resident_memory_bytes") < 1.3 * before("process_resident_memory_bytes"))

        server.process.kill()
        until(lambda: not listening(server.url))  # Workers do not outlive their supervisor.


def test_a_controller_that_adapts_loses_no_decision_when_its_bundle_is_replaced(models):
    with child_server(models, ["--no-zoo"]) as server, Client(server.url) as client:
        controller = client.controller("robot", adapt=True, max_action_change=0.5, candidates=8, timeout_s=60)

        def version():
            controller.act(HANGING)
            assert controller.status in ("planned", "doubtful")  # A cart that never moves comes to surprise its model.
            return controller.last_plan.version

        assert {version() for _ in range(3)} == {CARTPOLE.version}
        successor = with_a_shorter_horizon(CARTPOLE)
        write_bundle(models / "robot", successor)
        until(lambda: version() == successor.version)
        assert version() == successor.version
        assert all(line["status"] == 200 for line in logged(server) if line["message"] == "request")


def test_sigterm_answers_everything_that_was_accepted(models):
    args = ["--no-zoo", "--threads", "1", "--default-model", "robot", "--max-predictor-calls", str(10**8)]
    with child_server(models, [*args, "--grace-s", "60"]) as server, connect(server) as http:
        holder, *waiting = (HTTPConnection(server.url.removeprefix("http://"), timeout=60) for _ in range(4))
        with websockets.connect(server.url.replace("http", "ws"), proxy=None) as policy:
            policy.recv()
            holder.request("POST", "/plan", json.dumps(ENDLESS))
            # Each can end only at its deadline, however quick the machine, and so after the signal.
            timed = {**ENDLESS, "deadline_ms": 4000}
            for connection in waiting:
                connection.request("POST", "/plan", json.dumps(timed))
            policy.send(msgpack.packb({"state": HANGING, **timed}))
            until(lambda: Scrape(http)("rhoplan_queue_depth", queue="plan") == 4)
            server.process.terminate()
            until(lambda: not listening(server.url))
            holder.close()
            assert "actions" in msgpack.unpackb(policy.recv())
            with pytest.raises(ConnectionClosed, match="1012"):
                policy.recv()
        for connection in waiting:
            with closing(connection):
                assert "actions" in json.load(connection.getresponse())
        assert server.process.wait(60) == 0
        assert sorted(line["status"] for line in logged(server) if line["message"] == "request") == [200] * 4 + [499]


def test_with_two_workers_sigterm_closes_the_port_while_a_plan_still_runs(models):
    args = ["--no-zoo", "--workers", "2", "--default-model", "robot", "--max-predictor-calls", str(10**8)]
    with child_server(models, args) as server:
        until(lambda: len(pids(server, "ready")) == 2)
        with closing(HTTPConnection(server.url.removeprefix("http://"), timeout=60)) as holder:
            holder.request("POST", "/plan", json.dumps(ENDLESS))
            server.process.terminate()
            until(lambda: not listening(server.url))
            assert server.process.poll() is None
        assert server.process.wait(60) == 0


def test_an_empty_server_is_alive_but_not_ready_and_ends_with_its_parent(tmp_path):
    script = """if True:
        import sys
        from rhoplan.server.child import child_server
        with child_server(sys.argv[1], ["--no-zoo"]) as server:
            print(server.url, flush=True)
            input()
    """
    command, env = [sys.executable, "-c", script, tmp_path], {**os.environ, "TMPDIR": str(tmp_path.parent)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as parent:
        url = parent.stdout.readline().strip()
        assert [httpx.get(url + path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        write_bundle(tmp_path / "robot", CARTPOLE)
        until(lambda: httpx.get(f"{url}/readyz").is_success)
        parent.kill()
    until(lambda: not listening(url))


@pytest.mark.parametrize(("folder", "args"), [("cartpole-swingup", []), ("mine", ["--default-model", "mine"])])
def test_a_server_is_not_ready_while_its_default_model_is_refused(models, folder, args):
    (models / folder).mkdir()
    with child_server(models, ["--no-zoo", *args]) as server, connect(server) as http:
        assert "the default model is not served" in http.get("/readyz").json()["detail"]
        write_bundle(models / folder, CARTPOLE)
        until(lambda: http.get("/readyz").is_success)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--models", "nowhere"], "nowhere is not a folder"),
        (["--models", str(rhoplan_zoo.BUNDLES / "moons")], "give the folder that holds it"),
        (["--no-zoo"], "nothing to serve"),
        (["--provider", "cuda"], "no CUDAExecutionProvider"),
        (["--workers", "0"], "--workers is 0"),
        ([], "cannot listen on 127.0.0.1"),
    ],
)
def test_a_server_that_cannot_work_says_why(args, cause, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(app, ["serve", *args], env={"RHOPLAN_PORT": str(taken.getsockname()[1])})
    assert isinstance(result.exception, rhoplan.RhoplanError)
    assert cause in str(result.exception)


def test_a_log_that_nobody_reads_holds_up_neither_work_nor_the_exit():
    script = "from rhoplan.server import logs; logs.configure('info'); [logs.announce('x') for _ in range(12_000)]"
    with subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE) as process:
        assert process.wait(60) == 0
        assert 0 < len([json.loads(line) for line in process.stderr]) < 12_000


def test_an_option_wins_over_its_variable_and_a_bad_variable_is_named(monkeypatch):
    started = []
    monkeypatch.setattr("rhoplan.server.run.run", started.append)
    env = {"RHOPLAN_PORT": "tcp://a", "RHOPLAN_ZOO": "false", "RHOPLAN_LOG_LEVEL": "DEBUG", "RHOPLAN_THREADS": ""}
    assert "RHOPLAN_PORT is 'tcp://a'" in str(CliRunner().invoke(app, ["serve"], env=env).exception)
    CliRunner().invoke(app, ["serve", "--port", "0", "--max-inputs", "7"], env=env)
    (settings,) = started
    assert (settings.port, settings.zoo, settings.log_level, settings.threads) == (0, False, "debug", None)
    assert settings.limits.max_inputs == 7


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 64),
        ({"cpu.max": "max 100000\n"}, 64),
        ({"cpu.max": "250000 100000\n"}, 2),
        ({"cpu.max": "50000 100000\n"}, 1),
        ({"cpu.max": "9900000 100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 64),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
    ],
)
def test_threads_follow_the_containers_quota(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert usable_cpus(tmp_path) == expected
