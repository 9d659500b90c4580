"""The openpi protocol: with the real client where it is installed, and message by message."""

import json
from contextlib import suppress

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.server.openpi import unpack_request
from rhoplan_client import Client, RequestError
from rhoplan_client.envs import hold, make_env
from servers import HANGING, Scrape


def array(values=HANGING, dtype="<f4", **changes):
    values = np.array(values, dtype)
    fields = {"__ndarray__": True, "data": values.tobytes(), "dtype": dtype, "shape": values.shape, **changes}
    return {key.encode(): value for key, value in fields.items()}


def claiming(dtype):
    return array() | {b"dtype": dtype}


@pytest.fixture
def socket(server):
    with connect(server.url.replace("http", "ws"), proxy=None) as opened:
        assert msgpack.unpackb(opened.recv())["name"] == "cartpole-swingup"
        yield opened


@pytest.mark.filterwarnings("ignore::DeprecationWarning:openpi_client")
def test_openpis_own_client_drives_cartpole_exactly_as_http_does(server, http):
    pytest.importorskip("openpi_client", reason="pip install --no-deps openpi-client==0.1.2")
    from openpi_client.action_chunk_broker import ActionChunkBroker
    from openpi_client.websocket_client_policy import WebsocketClientPolicy

    policy = WebsocketClientPolicy(server.url.replace("http", "ws") + "/models/cartpole-swingup/ws")
    assert policy.get_server_metadata() == http.get("/models/cartpole-swingup").json()
    repeat = policy.get_server_metadata()["action_repeat"]
    broker, env = ActionChunkBroker(policy, action_horizon=repeat), make_env("dmc:cartpole-swingup")
    before, state, blocks = Scrape(http), env.reset(0), 0
    for step in range(10 * repeat):
        image = np.zeros((32, 32, 3), np.uint8)
        reply = broker.infer(
            {"observation/state": state, "image": image, "prompt": "up", "seed": np.int64(step), "predict": True}
        )
        state = env.step(reply["actions"]).observation
        blocks += reply["compute"]["blocks"] if step % repeat == 0 else 0
        assert len(reply["predicted_observations"]) == policy.get_server_metadata()["horizon"]  # Not sliced.
        assert reply["server_timing"]["infer_ms"] > 0
    assert Scrape(http)("rhoplan_blocks_total") - before("rhoplan_blocks_total") == blocks > 0
    with pytest.raises(RuntimeError, match="expects 5"):
        policy.infer({"state": np.zeros(3)})
    policy._ws.close()

    expected = env.reset(0)
    with Client(server.url) as client:
        for step in range(0, 10 * repeat, repeat):
            expected = hold(env, client.plan(expected, seed=step, predict=True).action, repeat).observation
    np.testing.assert_array_equal(state, expected)


@pytest.mark.parametrize(
    "state",
    [HANGING, array(), array(dtype=">f8"), array(dtype="|i1"), {"velocity": [0, 0], "position": array([0, -1, 0])}],
)
def test_each_decision_is_repeated_for_its_steps(socket, http, state):
    socket.send(msgpack.packb({"state": state, "seed": 1, "horizon": 2, "label": claiming("|O")}))
    actions = msgpack.unpackb(socket.recv())["actions"]
    plan = http.post("/plan", json={"observation": HANGING, "seed": 1, "horizon": 2}).json()
    rows = np.frombuffer(actions[b"data"], actions[b"dtype"]).reshape(actions[b"shape"])
    assert rows.tolist() == [row for row in plan["actions"] for _ in range(plan["action_repeat"])]


def test_a_task_passes_both_ways_as_it_does_over_http(socket, http):
    task = {
        "reference": [{"position": [0.1, None, None]}, {"position": [0.2, None, None], "velocity": [0, None]}],
        "costs": {"effort": "k * action[0]**2"},
        "constraints": {"rail": "abs(position[0]) <= end"},
        "parameters": {"k": 0.5, "end": [1.0, 0.5]},
        "history": [HANGING],
        "past_actions": [[0.25]],
        "predict": True,
        "adapt": True,
        "candidates": 16,
        "seed": 1,
    }
    task["adaptation"] = http.post("/plan", json={"observation": HANGING, **task}).json()["adaptation"]
    expected = http.post("/plan", json={"observation": HANGING, **task}).json()
    arrays = {"history": array([HANGING]), "parameters": {"k": array(0.5), "end": array([1.0, 0.5])}}
    socket.send(msgpack.packb({"state": HANGING, **task, **arrays}))
    reply = msgpack.unpackb(socket.recv())
    plain = expected.keys() - {"action", "actions", "timing", "compute"}
    assert {"margins", "costs", "predicted_observations", "unfamiliar", "source", "surprise", "adaptation"} < plain
    assert {name: reply[name] for name in plain} == {name: expected[name] for name in plain}


CASES = {
    "text": ("{}", "text frame"),
    "not msgpack": (b"\xc1", "not one msgpack map"),
    "cut short": (msgpack.packb({"state": HANGING})[:-3], "not one msgpack map"),
    "deep nesting": (b"\x91" * 100_000, "not one msgpack map"),
    "too large": (bytes(300_000), "the limit is 262,144"),
    "not a map": ([1], "expected a map"),
    "no state": ({"qpos": HANGING}, "its keys are 'qpos'"),
    "objects": ({"state": claiming("|O")}, "dtype '|O'"),
    "booleans": ({"state": claiming("|b1")}, "dtype '|b1'"),
    "short data": ({"state": array(data=b"123")}, "3 bytes of data"),
    "negative shape": ({"state": array(shape=[-1])}, "shape"),
    "endless empty rows": ({"state": array(data=b"", shape=[10**12, 0])}, "more than 32,768 values"),
    "many rows": ({"state": HANGING, "history": [[0] * 200] * 100, "reference": [[0] * 200] * 100}, "32,768 values"),
    "NaN": ({"state": array([np.nan] * 5)}, "finite"),
    "misspelt option": ({"state": HANGING, "constraint": {"low": "action[0] <= 0"}}, "did you mean 'constraints'?"),
    "another model": ({"state": HANGING, "model": "drone"}, "open /models/drone/ws"),
    "many keys": ({"state": HANGING, **dict.fromkeys(map(str, range(256)))}, "257 keys"),
    "bad option": ({"state": HANGING, "preset": "fast"}, "preset"),
}


@pytest.mark.parametrize(("message", "cause"), CASES.values(), ids=CASES)
def test_an_error_is_a_text_frame_and_the_connection_lives(socket, message, cause):
    socket.send(message if isinstance(message, (str, bytes)) else msgpack.packb(message))
    socket.send(msgpack.packb({"state": HANGING, "preset": "policy"}))  # Sent early, and answered in order.
    assert cause in json.loads(socket.recv())["detail"]
    assert "actions" in msgpack.unpackb(socket.recv())


@pytest.mark.parametrize(("path", "status"), [("/models/nope/ws", 404), ("/models/moons/ws", 422), ("/plan", 403)])
def test_the_handshake_refuses_what_cannot_plan(server, path, status):
    with pytest.raises(InvalidStatus) as refusal:
        connect(server.url.replace("http", "ws") + path, proxy=None)
    assert refusal.value.response.status_code == status


@pytest.mark.parametrize("name", sorted(PlanRequest.model_fields.keys() - {"model", "observation"}))
def test_a_slip_in_any_options_name_is_refused(name):
    slips = [name.upper(), name[:-1], name + "s", name[0] + name[2] + name[1] + name[3:], "q" + name[1:], name.encode()]
    slips += [name.replace("_", "-"), name.title().replace("_", ""), name.removesuffix("_ms")]
    for key in {*slips} - PlanRequest.model_fields.keys():
        with pytest.raises(RequestError, match=f"did you mean '{name}'"):
            unpack_request(msgpack.packb({"state": HANGING, key: 1}))


def test_what_else_a_robot_sends_is_ignored():
    words = "prompt image images actions reset speed tool task timestamp step last_action goal_image observation/goal"
    message = {"state": HANGING, "depth_0": array([[1.0]]), **dict.fromkeys(words.split(), 1)}
    assert unpack_request(msgpack.packb(message)).model_fields_set == {"observation"}


_keys = st.sampled_from([b"__ndarray__", b"__npgeneric__", b"data", b"dtype", b"shape", b"\xff", "position"])
_leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**64 - 1),
    st.floats(),
    st.binary(max_size=8),
    st.sampled_from(["<f4", "|u1", "<U1", "", msgpack.ExtType(1, b"x"), msgpack.Timestamp(1)]),
)
_values = st.recursive(_leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_keys, inner), max_leaves=8)
_damaged = st.dictionaries(_keys, _values, max_size=2).map(lambda changes: array() | changes)


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.binary() | st.dictionaries(st.sampled_from(["state", "goal", "seed"]), _values | _damaged).map(msgpack.packb))
def test_any_message_is_read_as_finite_numbers_or_refused(data):
    with suppress(RequestError):
        state = unpack_request(data).observation
        assert all(np.isfinite(part).all() for part in (state.values() if isinstance(state, dict) else state))
