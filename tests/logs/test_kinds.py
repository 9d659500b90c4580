"""Columns that are more than plain numbers: disturbances, attitudes, degrees and discrete actions."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.spatial.transform import Rotation

from commands import refusal, train
from log_files import PERIOD_NS, ROS2, START_NS, bag, message
from rhoplan.bundle import rotations
from rhoplan.errors import RhoplanError
from rhoplan.terminal import duration
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.flags import log_options

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROWS = 400
Q = ["qx", "qy", "qz", "qw"]
BODY = {"observation": ["x,y,z,vx,vy,vz,qx,qy,qz,qw"], "action": ["thrust"]}
FRAMES = {"quaternion": Q, "position": ["x,y,z"], "velocity": ["vx,vy,vz"]}


@pytest.fixture
def read(tmp_path):
    def read(columns, repeat=1, **flags):
        pl.DataFrame(columns, nan_to_null=True, strict=False).write_csv(tmp_path / "log.csv")
        return read_corpus([tmp_path / "log.csv"], log_options(**flags), repeat)

    return read


def flight():
    """A body that is pushed along its third axis, while it rocks and turns round many times."""
    time, rng = np.arange(ROWS) * 0.05, np.random.default_rng(0)
    attitude = Rotation.from_euler(
        "xyz", np.column_stack([0.5 * np.sin(1.7 * time), 0.4 * np.cos(1.1 * time), 2 * time])
    )
    thrust = 10 + np.repeat(rng.normal(size=ROWS // 5), 5)
    velocity = 0.05 * np.cumsum(attitude.apply([0, 0, 1]) * thrust[:, None] - [0, 0, 9], axis=0)
    velocity = np.vstack([np.zeros(3), velocity[:-1]])
    quaternions = attitude.as_quat()
    names = ["x", "y", "z", "vx", "vy", "vz", *Q]
    table = np.hstack([0.05 * np.cumsum(velocity, axis=0), velocity, quaternions])
    return {"time": time, **dict(zip(names, table.T, strict=True)), "thrust": thrust}


def flipped(log, signs):
    return log | {name: log[name] * signs for name in Q}


def room():
    time, rng = np.arange(ROWS) * 900.0, np.random.default_rng(0)
    outside, pump, inside = 5 * np.sin(time / 9000), np.repeat(rng.integers(0, 2, ROWS // 5), 5) * 1.0, [20.0]
    for weather, heat in zip(outside[:-1], pump, strict=False):
        inside.append(inside[-1] + 0.02 * (weather - inside[-1]) + 0.8 * heat)
    return {"time_s": time, "T": np.array(inside), "Tout": outside, "u": pump}


ROOM = {"observation": ["T"], "action": ["u"], "disturbance": ["Tout"], "discrete": ["u"]}


def test_flips_of_sign_change_nothing_through_gaps_glitches_resets_and_resampling(read):
    log = flight()
    log["time"] = log["time"] + np.random.default_rng(1).uniform(0, 0.02, ROWS)
    log["x"][300:] += 500
    for name in Q:
        log[name][::7], log[name][101] = np.nan, 0
    log["qy"][200] = 9999
    signs = [np.ones(ROWS), np.random.default_rng(0).choice([-1, 1], ROWS), np.where(log["qw"] < 0, -1, 1)]
    smooth, *others = (read(flipped(log, each), 2, **BODY, **FRAMES) for each in signs)
    assert len(smooth.decisions) == 3 and not smooth.refusals
    for other in others:
        assert [each.replace("-9999", "9999")[:60] for each in other.warnings] == [
            each[:60] for each in smooth.warnings
        ]
        for ours, theirs in zip(other.decisions, smooth.decisions, strict=True):
            assert ours.observations.tolist() == theirs.observations.tolist()
    stored = np.concatenate([each.observations[:, 6:] for each in smooth.decisions])
    np.testing.assert_allclose(stored, rotations.canonical(stored), atol=1e-12)


def test_a_quaternion_far_from_unit_length_is_refused_with_its_place(read):
    log = flight()
    with pytest.raises(RhoplanError, match=r"step 0: .* length of 100, .*400 such"):
        read(flipped(log, 100), **BODY, **FRAMES)
    with pytest.raises(RhoplanError, match=r"step 50: .* length of 0.8, .*\(1 such"):
        read(flipped(log, np.where(np.arange(ROWS) == 50, 0.8, 1)), **BODY, **FRAMES)


def test_a_bags_slow_quaternion_weather_and_switch_are_joined_as_what_they_are(tmp_path):
    def sent():
        for step in range(200):
            now = START_NS + step * PERIOD_NS
            yield "/x", now, message(ROS2, "std_msgs/msg/Float64", np.sin(step / 9))
            if step % 2 == 0:
                quaternion = (-1) ** (step // 2) * Rotation.from_euler("z", step / 10).as_quat()
                yield "/q", now, message(ROS2, "geometry_msgs/msg/Quaternion", *quaternion)
            if step % 10 == 0:
                yield "/wind", now, message(ROS2, "std_msgs/msg/Float64", float(step))
            if step % 5 == 0:  # Between two rows.
                yield "/on", now + PERIOD_NS // 4, message(ROS2, "std_msgs/msg/Float64", step // 5 % 2 * 3.0)

    bag(tmp_path / "run", sorted(sent(), key=lambda each: each[1]))
    parts = ["/q.x,/q.y,/q.z,/q.w"]
    flags = {
        "observation": ["/x.data", *parts],
        "action": ["/on.data"],
        "disturbance": ["/wind.data"],
        "quaternion": parts,
    }
    (episode,) = read_corpus([tmp_path], log_options(**flags, discrete=["/on.data"]), 1).decisions
    steps = np.arange(1, 191)
    wanted = rotations.canonical(Rotation.from_euler("z", steps[:, None] / 10).as_quat())
    np.testing.assert_allclose(episode.observations[:, 1:], wanted, atol=1e-9)
    np.testing.assert_allclose(episode.actions, np.column_stack([steps // 5 % 2 * 3, steps])[:-1], atol=1e-9)
    assert "--discrete /on.data" in read_corpus([tmp_path], log_options(**flags), 1).refusals[0]


def test_degrees_are_interpolated_the_short_way_round(read):
    true = np.arange(ROWS) * 7.0
    log = {"time": np.arange(ROWS) * 0.1, "yaw": np.where(np.arange(ROWS) % 2, np.nan, true % 360), "u": np.sin(true)}
    log["rate"], flags = np.cos(true / 50), {"observation": ["yaw,rate"], "action": ["u"]}
    corpus = read(log, **flags, degrees=["yaw"], heading="yaw")
    assert (corpus.interface.kinds.turns, corpus.interface.kinds.heading, corpus.refusals) == ((360,), 0, ())
    np.testing.assert_allclose(corpus.samples[0].observations[:, 0] % 360, true[:-1] % 360)
    assert "--degrees yaw" in read(log, **flags).refusals[0]
    with pytest.raises(RhoplanError, match="in radians: leave it out of --degrees"):
        read(log | {"yaw": np.radians(log["yaw"])}, **flags, degrees=["yaw"])


@pytest.mark.parametrize("after", [False, True])
def test_a_decision_has_its_first_disturbance_and_the_level_held_longest(read, after):
    log = room() | {
        "Tout": np.where(np.arange(ROWS) % 4, np.nan, np.arange(ROWS)),
        "u": np.resize([4, 0, 0, 1, 4, 4], ROWS),
    }
    order = {"observation_after_action" if after else "observation_before_action": True}
    corpus = read(log | {"u": np.roll(log["u"], after)}, 3, **ROOM, **order)
    interface, (episode,) = corpus.interface, corpus.decisions
    assert (interface.columns, interface.action_levels, interface.action_high) == (["T"], ((0, 1, 4),), (4,))
    np.testing.assert_allclose(episode.actions, [[4 * (at % 2), 3 * at] for at in range(len(episode))])
    assert (interface.disturbances[0].low, interface.disturbances[0].high) == pytest.approx((-39.5, 434.5))
    assert not [warning for warning in corpus.warnings if "Action" in warning]


def test_resampling_makes_no_new_level(read):
    log = room()
    log["time_s"] = log["time_s"] + np.random.default_rng(0).uniform(0, 300, ROWS)
    (episode,) = read(log, **ROOM).decisions
    assert set(episode.actions[:, 0]) == {0, 1} and episode.actions[:, 0].mean() == pytest.approx(
        log["u"].mean(), abs=0.02
    )


def test_an_entry_of_arrays_can_be_a_disturbance_and_a_part_of_one_cannot():
    source = FIXTURES / "logs/minari/dict-v0"
    whole = read_corpus([source], log_options(), 1)
    last = whole.interface.observation[-1]
    split = read_corpus([source], log_options(disturbance=[last.name]), 1)
    assert split.interface.observation == whole.interface.observation[:-1]
    assert (
        split.samples[0].actions[:, -last.size :].tolist() == whole.samples[0].observations[:-1, -last.size :].tolist()
    )
    with pytest.raises(RhoplanError, match="export the log as a table"):
        read_corpus([FIXTURES / "logs/d4rl.hdf5"], log_options(disturbance=["observation[0]"]), 1)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"position": ["x,y"]}, "--position needs --quaternion or --heading. .* --invariant"),
        ({"velocity": ["vx,vy"]}, "--velocity needs --quaternion or --heading"),
        ({"quaternion": ["qx,qy,qz"]}, "four different columns"),
        ({"quaternion": ["qw,qx,qy,qz"]}, "give --quaternion qx,qy,qz,qw"),
        ({"quaternion": Q, "heading": "x"}, "not both"),
        ({"quaternion": Q, "position": ["x"]}, "two or three"),
        ({"quaternion": Q, "angle": ["qx"]}, "'qx' cannot be both --angle and --quaternion"),
        ({"quaternion": Q, "plain": ["qx"]}, "cannot be both --quaternion and --plain"),
        ({"degrees": ["thrust"]}, "--degrees 'thrust' is not among the observations"),
        ({"discrete": ["x"]}, "--discrete 'x' is not among the actions"),
        ({"discrete": ["thrust"]}, "takes 80 values in the logs"),
        ({"discrete": ["thrust=0:1"]}, "step 0: 'thrust' is 10.1.*none of its levels, 0:1"),
        ({"discrete": ["thrust=0;1"]}, "as in fan=0:1:2"),
        ({"discrete": ["thrust=0:30"], "action_high": ["20"]}, "leaves some out"),
        ({"disturbance": ["thrust"]}, "leave it out of --action"),
        ({"plain": ["typo"]}, "--plain 'typo' is not among the columns"),
    ],
)
def test_each_mistake_is_named(read, flags, cause):
    with pytest.raises(RhoplanError, match=cause):
        read(flight(), **BODY, **flags)


def test_columns_in_another_frame_than_declared_are_refused(read):
    log = flight()
    attitude = Rotation.from_quat(np.column_stack([log[name] for name in Q]))
    own = attitude.inv().apply(np.column_stack([log["vx"], log["vy"], log["vz"]]))
    with pytest.raises(RhoplanError, match="body's frame"):
        read(log | dict(zip(["vx", "vy", "vz"], own.T, strict=True)), **BODY, **FRAMES)
    with pytest.raises(RhoplanError, match="from world to body"):
        read(log | {"qw": -log["qw"]}, **BODY, **FRAMES)
    numbered = {"observation": ["x,y,z,vx,vy,vz,q0,q1,q2,q3"], "quaternion": ["q0,q1,q2,q3"]}
    with pytest.raises(RhoplanError, match="give --quaternion q1,q2,q3,q0"):
        read(log | {f"q{at}": log[Q[at - 1]] for at in range(4)}, **BODY | FRAMES | numbered)
    # North, east and down, as PX4 has them: the world and the body are both turned half round their first axes.
    down = log | {name: -log[name] for name in ("y", "z", "vy", "vz", "qy", "qz")}
    assert read(down, **BODY, **FRAMES).interface.kinds.is_body


def test_a_compass_turns_north_towards_east(read):
    bearing, speed = np.arange(ROWS) * 3.0, 1 + np.sin(np.arange(ROWS) / 20) / 2
    east, north = (0.1 * np.cumsum(speed * part(np.radians(bearing))) for part in (np.sin, np.cos))
    log = {"time": np.arange(ROWS) * 0.1, "east": east, "north": north, "bearing": bearing % 360, "u": speed}
    flags = {"observation": ["east,north,bearing"], "action": ["u"], "heading": "bearing", "degrees": ["bearing"]}
    with pytest.raises(RhoplanError, match="give --position north,east"):
        read(log, **flags, position=["east,north"])
    assert read(log, **flags, position=["north,east"]).interface.kinds.position == (1, 0)


TURN = np.arange(ROWS) * 0.05
NOISE = np.random.default_rng(0).normal(0, 0.01, (2, ROWS))
PLAINLY = {
    "named": ({name: flight()[name] for name in ("qw", "qx", "qy", "qz")}, "--quaternion qx,qy,qz,qw"),
    "unnamed": ({"abcd"[at]: flight()[name] for at, name in enumerate(Q)}, "--quaternion X,Y,Z,W"),
    "planar": ({"qz": np.sin(TURN) * np.sign(np.cos(TURN)), "qw": np.abs(np.cos(TURN))}, "--quaternion"),
    "radians": ({"yaw": TURN % (2 * np.pi)}, "--angle yaw"),
    "about south": ({"yaw": (5 * np.sin(TURN)) % 360 - 180}, "--degrees yaw"),
}
NOT_PLAINLY = {
    "sine and cosine": {"s": np.sin(TURN), "c": np.cos(TURN), "a": NOISE[0], "b": NOISE[1]},
    "two of those": {"s": np.sin(TURN), "c": np.cos(TURN), "a": np.sin(2.3 * TURN), "b": np.cos(2.3 * TURN)},
    "gravity": dict(
        zip("abc", Rotation.from_quat(np.column_stack([flight()[n] for n in Q])).as_matrix()[:, 2].T, strict=True)
    )
    | {"d": NOISE[0]},
    "modes": {name: (TURN.astype(int) % 4 == at) * 1.0 for at, name in enumerate("abcd")},
    "touch": {"force": (np.sin(3 * TURN) > 0) * (5.2 + np.cos(20 * TURN))},
    "six volts": {"v": 6.0 * (np.sin(TURN) > 0) + NOISE[0]},
}


@pytest.mark.parametrize("case", PLAINLY)
def test_an_undeclared_kind_is_refused_until_it_is_called_plain(read, case):
    columns, option = PLAINLY[case]
    log, flags = columns | {"u": np.sin(3 * TURN)}, {"observation": list(columns), "action": ["u"]}
    (found,) = read(log, **flags).refusals
    assert option in found and f"--plain {','.join(columns)}" in found
    assert not read(log, **flags, plain=list(columns)).refusals


@pytest.mark.parametrize("case", NOT_PLAINLY)
def test_a_lookalike_is_not_refused(read, case):
    columns = NOT_PLAINLY[case]
    assert not read(columns | {"u": np.sin(3 * TURN)}, observation=list(columns), action=["u"]).refusals


def test_build_stops_where_inspect_says_that_it_will(tmp_path):
    pl.DataFrame(room()).write_csv(log := tmp_path / "room.csv")
    given = [log, "--observation", "T", "--action", "u", "--disturbance", "Tout"]
    assert "`build` will refuse this: the action 'u' is only ever 0 or 1" in train("inspect", *given)
    assert "--discrete u, and if it can, --plain u" in refusal(
        "rhoplan-train", "build", *given, "--out", tmp_path / "m"
    )
    found = train("inspect", *given, "--discrete", "u=0:1:2", "--json")
    assert (found["action_levels"], found["disturbance_names"]) == ([[0, 1, 2]], ["Tout"])
    assert (found["action_max"], found["disturbance_max"]) == ([1], [pytest.approx(5, abs=0.01)])


def test_a_version_2_data_set_opens_whole():
    dataset = Dataset.load(FIXTURES / "dataset-v2")
    interface, (episode,) = dataset.interface, dataset.train
    assert (interface.kinds.heading, interface.kinds.degrees, interface.kinds.position) == (2, (2,), (0, 1))
    assert (interface.action_levels, interface.disturbance_names) == (((0, 2),), ["wind"])
    assert episode.actions.tolist() == [[2, 0.5], [0, -1]]


def test_periods_print_as_people_say_them():
    said = [duration(seconds) for seconds in (5e-4, 0.02, 1, 90, 900, 3600, 5400, 86400)]
    assert said == ["500 µs", "20 ms", "1 s", "90 s", "15 min", "1 h", "90 min", "1 d"]
    assert duration(0.0123456, 3) == "12.3 ms"
