"""Writes a simulated log, for `rhoplan-train build`.

python -m examples.record drone flight.csv      # Or rover, heater, quadrotor, house or switched-house.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from examples import drone, heater, house, quadrotor, rover
from examples.plant import Plant

SEED = 10_000_000  # Far from the seeds that tasks are judged on.
_FLIGHTS, _FLIGHT_DECISIONS = 3, 6000  # A quarter of an hour.

Row = tuple[float, ...]


def flights() -> Iterator[Row]:
    """A sloppy pilot flies between waypoints. The shake in the sticks is what shows how the drone answers them."""
    robot, rng = drone.Drone(), np.random.default_rng([SEED, 1])
    for flight in range(_FLIGHTS):
        seen, shake = robot.reset(seed=SEED + flight)[0], np.zeros(2)
        for decision in range(_FLIGHT_DECISIONS):
            if decision == 0 or rng.random() < 0.03:
                waypoint = rng.uniform([-3, 0.5], [3, 4.5])
            shake = 0.7 * shake + rng.normal(0, [0.08, 0.12])
            push = 3 * (waypoint - [seen["x"], seen["z"]]) - 2.5 * np.array([seen["vx"], seen["vz"]])
            wanted = np.array([(drone.GRAVITY + push[1]) / drone.MOST_THRUST, push[0] / drone.GRAVITY])
            action = np.clip(wanted + shake, drone.ACTION_LOW, drone.ACTION_HIGH)
            yield (flight, decision * robot.dt, *map(float, seen.values()), *action)
            seen = robot.step(action)[0]


def trials(plant: Plant, episodes: int, decisions: int) -> Iterator[Row]:
    rng = np.random.default_rng([SEED, 1])
    for episode in range(episodes):
        reading, left = plant.reset(seed=SEED + episode)[0], 0
        for decision in range(decisions):
            if not left:
                action, left = plant.excite(reading, rng)
                action = np.clip(action, plant.low, plant.high)
            yield (episode, decision * plant.dt, *reading, *action)
            reading, left = plant.step(action)[0], left - 1


_PLANTS: dict[str, tuple[type[Plant], Callable[[], Iterator[Row]]]] = {
    "rover": (rover.Rover, lambda: trials(rover.Rover(), **rover.LOG)),
    "heater": (heater.Heater, lambda: trials(heater.Heater(), **heater.LOG)),
    "quadrotor": (quadrotor.Quadrotor, lambda: quadrotor.flights(SEED)),
    "house": (house.House, lambda: house.weeks(SEED, switched=False)),
    "switched-house": (house.House, lambda: house.weeks(SEED, switched=True)),
}


def record(robot: str, path: Path) -> None:
    if robot == "drone":
        columns, rows = [*drone.Drone().reset()[0], *drone.ACTIONS], flights()
    else:
        plant, log_rows = _PLANTS[robot]
        columns, rows = [*plant.noise, *plant.actions, *plant.disturbances], log_rows()
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["episode", "time_s", *columns])
        log.writerows([f"{value:.7g}" for value in row] for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("robot", choices=["drone", *_PLANTS])
    parser.add_argument("path", type=Path)
    record(**vars(parser.parse_args()))
