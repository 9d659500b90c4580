"""Flies the quadrotor twice round a tilted circle, nose first, and plots it.

python -m examples.circle models/quadrotor
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

import rhoplan
from examples.quadrotor import Quadrotor, hovering

RADIUS, SPEED, DECISIONS, SETTLING = 2.0, 2.0, 340, 50

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", help="A bundle's folder.")
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--plot", default="circle.png")
arguments = parser.parse_args()
model = rhoplan.load(arguments.model)

times = Quadrotor.dt * np.arange(1, DECISIONS + 100)  # On past the end, so that the last plans do not brake.
angles = SPEED / RADIUS * np.where(times < 2, times**2 / 4, times - 1)
places = RADIUS * np.column_stack([np.sin(angles), 1 - np.cos(angles), (1 - np.cos(angles)) / 4])
course = [{"x": x, "y": y, "z": z, "yaw": yaw} for (x, y, z), yaw in zip(places, angles, strict=True)]

for seed in range(arguments.seeds):
    robot, controller = Quadrotor(hovering(np.zeros(3), yaw=0)), model.controller(seed=seed * 2**20)
    controller.follow(course)
    reading, readings, flown = robot.reset(seed=seed)[0], [], []
    for _ in range(DECISIONS):
        reading = robot.step(controller.act(reading))[0]
        readings.append(reading)
        flown.append(robot.state[:3])
    errors = 100 * np.linalg.norm(flown - places[:DECISIONS], axis=1)
    print(f"seed {seed}: RMS error {np.sqrt(np.square(errors[SETTLING:]).mean()):.1f} cm")

figure = Figure(figsize=(10, 4.5), layout="constrained")
panels = figure.subplot_mosaic("ab;ac", per_subplot_kw={"a": {"projection": "3d"}})
panels["a"].plot(*places[:DECISIONS].T, color="0.8", linewidth=4)
panels["a"].plot(*np.transpose(flown), linewidth=1)
panels["a"].set(xlabel="x, m", ylabel="y, m", zlabel="z, m")
panels["a"].locator_params(nbins=4)
panels["b"].plot(times[:DECISIONS], errors)
panels["b"].set(ylabel="error, cm")
panels["c"].plot(times[:DECISIONS], np.array(readings)[:, 6:10], label=["qx", "qy", "qz", "qw"])
panels["c"].set(xlabel="seconds", ylabel="as read")
panels["c"].legend(ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False)
figure.savefig(arguments.plot, dpi=90)
