"""The rover as ROS would record it: odometry at 50 Hz, and velocity commands at 10 Hz. No ROS is needed.

python -m examples.rover_bag record rover_bag      # Ten minutes, as a ROS 2 bag.
python -m examples.rover_bag park rover            # With the model of that name, which a server has.
"""

import argparse
import math
from pathlib import Path

import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from examples.record import SEED
from examples.rover import TASKS, Rover
from rhoplan_client import Client
from rhoplan_client.calls import Calls

_MESSAGES_A_COMMAND, _HALF_TRACK = 5, 0.2
_START_NS, _LATENCY_NS = 1_790_000_000 * 10**9, 2_000_000
_POSITION = "/odom.pose.pose.position"


class FastRover(Rover):
    dt = Rover.dt / _MESSAGES_A_COMMAND


def record(path: Path, seconds: float = 600) -> None:
    store = get_typestore(Stores.ROS2_JAZZY)
    kinds = {name.rpartition("/")[2]: kind for name, kind in store.types.items()}

    def twist(speed: float, turn: float) -> object:
        return kinds["Twist"](kinds["Vector3"](speed, 0.0, 0.0), kinds["Vector3"](0.0, 0.0, turn))

    def odometry(stamp: int, x: float, y: float, heading: float) -> object:
        attitude = kinds["Quaternion"](0.0, 0.0, math.sin(heading / 2), math.cos(heading / 2))
        pose = kinds["PoseWithCovariance"](kinds["Pose"](kinds["Point"](x, y, 0.0), attitude), np.zeros(36))
        header = kinds["Header"](kinds["Time"](*divmod(stamp, 10**9)), "odom")
        return kinds["Odometry"](header, "base_link", pose, kinds["TwistWithCovariance"](twist(0, 0), np.zeros(36)))

    rover, rng = FastRover(), np.random.default_rng([SEED, 1])
    reading, left = rover.reset(seed=SEED)[0], 0
    with Writer(path, version=9, storage_plugin=StoragePlugin.MCAP) as bag:
        odom = bag.add_connection("/odom", "nav_msgs/msg/Odometry", typestore=store)
        command = bag.add_connection("/cmd_vel", "geometry_msgs/msg/Twist", typestore=store)
        for step in range(round(seconds / rover.dt)):
            now = _START_NS + round(step * rover.dt * 1e9)
            if step % _MESSAGES_A_COMMAND == 0:
                if not left:
                    wheels, left = rover.excite(reading, rng)
                    wheels = np.clip(wheels, rover.low, rover.high)
                sent, left = twist(wheels.mean(), (wheels[1] - wheels[0]) / 2 / _HALF_TRACK), left - 1
                bag.write(command, now, store.serialize_cdr(sent, command.msgtype))
            bag.write(odom, now + _LATENCY_NS, store.serialize_cdr(odometry(now, *reading), odom.msgtype))
            reading = rover.step(wheels)[0]


def park(planner: Calls, model: str, seed: int = 0) -> float:
    """How far from its goal the rover ends, in metres."""
    task, rover = TASKS["park"], Rover()
    goal = {f"{_POSITION}.{axis}": value for axis, value in task.target.items()}
    controller, (x, y, heading) = planner.controller(model), rover.reset(seed=seed)[0]
    for _ in range(task.decisions):
        speed, turn = controller.act([x, y, math.remainder(heading, math.tau)], goal)
        x, y, heading = rover.step(speed + _HALF_TRACK * turn * np.array([-1, 1]))[0]
    controller.close()
    return math.dist(rover.state[:2], task.target.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["record", "park"])
    parser.add_argument("name", help="The bag's folder, or the model.")
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    given = parser.parse_args()
    if given.job == "record":
        record(Path(given.name))
    else:
        with Client(given.url) as client:
            print(f"The rover parked {100 * park(client, given.name):.1f} cm from its goal.")
