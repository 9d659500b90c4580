"""One model, three tasks, and nothing retrained between them. `make demo` runs it.

python -m examples.mast
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

import rhoplan
from examples.drone_tasks import MAST, MAST_RADIUS, TASKS, fly

_CLEAR = {"mast": f"hypot(x - {MAST[0]}, z - {MAST[1]}) >= {MAST_RADIUS}"}
_SLOW = {"speed": "abs(vx) <= 1.5"}
# It would otherwise climb to gain speed, and pass over the mast unasked.
_FIELDS = {"goal_weights": {"x": 1, "z": 3}}
# Where each character of the picture is, in metres. A character is about twice as tall as it is wide.
_XS, _ZS = np.arange(-2.4, 2.45, 0.08), np.arange(3.12, 0.85, -0.16)


def picture(path: NDArray[np.float64]) -> str:
    """The mast, and over it the drone's place at each decision."""
    cells = np.where(np.hypot(_XS - MAST[0], _ZS[:, None] - MAST[1]) < MAST_RADIUS, ".", " ")
    cells[np.abs(_ZS - path[:, 1:]).argmin(axis=1), np.abs(_XS - path[:, :1]).argmin(axis=1)] = "o"
    return "\n".join(line for row in cells if (line := "".join(row).rstrip()))


def main() -> None:
    drone, task = rhoplan.load("drone"), TASKS["mast"]
    print("\nThe zoo's drone flies from left to right. Its model has seen only a log, with no goal and no mast.")
    for constraints in ({}, _CLEAR, _CLEAR | _SLOW):
        flight = fly(drone, "drone", replace(task, fields=_FIELDS), seed=0, constraints=constraints)
        path = flight.states[:, :2]
        print(f"\nconstraints={constraints}\n{picture(path)}")
        print(
            f"Nearest to the mast's centre: {np.linalg.norm(path - MAST, axis=1).min():.2f} m. "
            f"Fastest: {np.abs(flight.states[:, 3]).max():.2f} m/s. "
            f"From the goal at the end: {100 * np.linalg.norm(path[-1] - task.goal):.1f} cm."
        )


if __name__ == "__main__":
    main()
