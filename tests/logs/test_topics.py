"""Bags, MCAP files and ULogs: their columns, and how their topics are joined."""

import math
from pathlib import Path

import numpy as np
import pytest
from examples import rover_bag
from hypothesis import given, settings
from hypothesis import strategies as st
from pyulog import ULog

from commands import refusal, train
from log_files import HOLD, PERIOD_NS, ROS, ROS2, ROWS, START_NS, U, X, bag, message, messages
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.formats.topics import read_topics
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.topics import _commands

PX4 = Path(__file__).parents[3] / "shared/data/px4/sample_log_small.ulg"


@pytest.fixture
def read(tmp_path):
    def read(sent, repeat=1, **options):
        bag(tmp_path / "run", sorted(sent, key=lambda each: each[1]))
        columns = {"observation": ["/state.point.x", "/state.point.y"], "action": ["/force.data"]}
        return read_corpus([tmp_path], LogOptions(**columns | options), repeat)

    return read


def step_of(arrival):
    return (arrival - START_NS) // PERIOD_NS


def test_inspect_lists_columns_and_rates(tmp_path):
    picture = message(ROS2, "sensor_msgs/msg/CompressedImage", "png", np.zeros(9000, np.uint8), stamp=START_NS)
    bag(path := tmp_path / "run", [("/camera", START_NS, picture), *messages(ROS2)])
    force, state = train("inspect", path, "--json")["topics"]
    assert (force["columns"], force["rate_hz"], force["messages"]) == (["/force.data"], 10, ROWS // HOLD)
    assert (state["columns"], state["rate_hz"]) == ([f"/state.point.{axis}" for axis in "xyz"], 50)
    assert "/state: 300 messages at 50 Hz\n  /state.point.x" in train("inspect", path)
    assert "inspect` lists them" in refusal("rhoplan-train", "build", path, "--out", tmp_path / "model")
    assert "That topic has: '/force.data'" in refusal("rhoplan-train", "inspect", path, *ROS[:3], "/force.value")
    assert "Its topics are: '/force', '/state'" in refusal("rhoplan-train", "inspect", path, *ROS[:3], "/push.data")


def test_a_decision_lasts_from_one_command_to_the_next(read):
    corpus = read([each for each in messages(ROS2) if step_of(each[1]) >= 2], repeat=None)
    assert (corpus.interface.period_s, corpus.interface.action_repeat) == (0.1, HOLD)
    np.testing.assert_allclose(corpus.decisions[0].actions[:, 0], U[HOLD:-HOLD:HOLD])
    np.testing.assert_array_equal(corpus.decisions[0].observations[:, 0], X[HOLD::HOLD])


def test_a_simulators_stamps_are_joined_with_commands_that_have_none(read):
    """The simulator runs at twice the recorder's speed, from a time of its own."""
    sent = messages(ROS2, stamp=lambda now: 2 * (now - START_NS) + 10**9)
    corpus = read([(topic, START_NS + step_of(arrival) * PERIOD_NS, each) for topic, arrival, each in sent])
    assert corpus.sample_period_s == 0.04
    np.testing.assert_allclose(corpus.samples[0].actions[:, 0], U[:-1], atol=1e-9)
    assert "joined by their arrivals" in corpus.warnings[0]


@pytest.mark.parametrize("stamp", [lambda now: 0, lambda now: 5, lambda now: (now - START_NS) % (2 * 10**9)])
def test_stamps_that_are_no_clock_give_way_to_arrivals(read, stamp):
    sent = [(topic, START_NS + step_of(arrival) * PERIOD_NS, each) for topic, arrival, each in messages(ROS2, stamp)]
    np.testing.assert_array_equal(read(sent).samples[0].observations[:, 0], X)


def test_a_periodic_command_is_not_held_through_a_silence(read):
    corpus = read([each for each in messages(ROS2) if each[0] == "/state" or not 100 <= step_of(each[1]) < 200])
    assert [len(episode) for episode in corpus.samples] == [112, 99]
    assert "at 2.260 s: '/force.data' has no value" in corpus.warnings[0]


def test_a_command_that_is_sent_only_now_and_then_is_held(read):
    sent = [0, 5, 10, 15, 60, 65, 100, 105, 110, 200, 205, 230]
    corpus = read([each for each in messages(ROS2) if each[0] == "/state" or step_of(each[1]) in sent], repeat=None)
    np.testing.assert_array_equal(corpus.decisions[0].actions[:, 0], np.repeat(U[sent], np.diff([*sent, ROWS - 1])))


def test_a_slower_observation_is_interpolated_with_a_warning(read):
    slow = [
        ("/slow", START_NS + step * PERIOD_NS, message(ROS2, "std_msgs/msg/Int32", step)) for step in range(0, ROWS, 4)
    ]
    corpus = read([*messages(ROS2), *slow], observation=["/state.point.x", "/slow.data"])
    np.testing.assert_allclose(corpus.samples[0].observations[:, 1], np.arange(ROWS - 3))
    assert "'/slow' is slower than '/state'" in corpus.warnings[0]


def test_joints_that_change_places_in_a_topic_are_refused(read):
    def joints(step):
        now, names = START_NS + step * PERIOD_NS, ["hip", "knee"][:: (-1) ** step]
        return "/joints", now, message(ROS2, "sensor_msgs/msg/JointState", names, *[np.ones(2)] * 3, stamp=now)

    with pytest.raises(RhoplanError, match="'/joints' mixes messages about"):
        read([*messages(ROS2), *map(joints, range(9))], observation=["/joints.position"])


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.dictionaries(st.integers(1, 70), st.integers(-9, 9), max_size=9))
def test_a_rows_action_is_the_mean_of_the_command_in_force(changes):
    times, values = np.array(sorted(({0: 3} | changes).items()), float).T
    ticks = values[np.searchsorted(times, np.arange(60), "right") - 1]
    found = _commands(times, values, np.arange(0.0, 61, 6), as_stamped=False, has_levels=False)
    np.testing.assert_allclose(found[:-1], ticks.reshape(10, 6).mean(axis=1), atol=1e-12)


def test_the_rovers_bag_gives_its_heading_and_ten_decisions_a_second(tmp_path):
    rover_bag.record(tmp_path / "bag", seconds=20)
    pose, action = "/odom.pose.pose", ["/cmd_vel.linear.x", "/cmd_vel.angular.z"]
    seen = [f"{pose}.orientation.{name}" for name in ("yaw", "z", "w")]
    corpus = read_corpus([tmp_path / "bag"], LogOptions(observation=seen, action=action, angle=seen[:1]), None)
    assert corpus.interface.period_s == 0.1
    for yaw, z, w in corpus.decisions[0].observations:
        assert math.remainder(yaw - 2 * math.atan2(z, w), math.tau) == pytest.approx(0, abs=1e-9)


@pytest.mark.skipif(not PX4.exists(), reason="needs PX4's sample log")
def test_a_real_ulog_has_pyulogs_values():
    listed = [column for topic in train("inspect", PX4, "--json")["topics"] for column in topic["columns"]]
    assert {"vehicle_attitude.q[0]", "actuator_outputs[1].output[0]"} <= set(listed)
    log = ULog(str(PX4))
    arrays = {
        column.rpartition("[")[0] for column in listed if column.startswith(("vehicle_attitude.q[", "sensor_com"))
    }
    for topic in read_topics(PX4, sorted(arrays - {""}), []):
        assert topic.values
        for column, values in topic.values.items():
            np.testing.assert_array_equal(values, log.get_dataset(topic.name).data[column.partition(".")[2]])
