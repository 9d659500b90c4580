"""Flies the drone's tasks, prints how each went, and plots them.

python -m examples.fly                                  # The zoo's drone, in this process.
python -m examples.fly mine --url http://127.0.0.1:8000 --seeds 10
"""

import argparse

from matplotlib.figure import Figure
from matplotlib.patches import Circle

import rhoplan
from examples.drone_tasks import MAST, MAST_RADIUS, TASKS, figures, fly
from rhoplan_client import Client

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("model", nargs="?", default="drone", help="A zoo name or a bundle's folder; with --url, its name.")
parser.add_argument("--url", help="Of a running `rhoplan serve`.")
parser.add_argument("--seeds", type=int, default=1)
parser.add_argument("--plot", default="flights.png")
arguments = parser.parse_args()
planner = Client(arguments.url) if arguments.url else rhoplan.load(arguments.model)
model = arguments.model if arguments.url else planner.models()[0].name

figure = Figure(figsize=(11, 5.5), layout="constrained")
for axes, (name, task) in zip(figure.subplots(2, 3).flat, TASKS.items(), strict=True):
    flights = [fly(planner, model, task, seed) for seed in range(arguments.seeds)]
    results = [figures(task, flight) for flight in flights]
    ranges = {key: sorted(result[key] for result in results) for key in results[0]}
    print(f"{name:6}", ", ".join(f"{key} {values[0]:.3f} to {values[-1]:.3f}" for key, values in ranges.items()))
    for flight in flights:
        axes.plot(*flight.states[:, :2].T, ".-", color="C0", linewidth=0.6, markersize=2)
    if task.goal:
        axes.plot(*task.goal, "x", color="C3")
    if name == "mast":
        axes.add_patch(Circle(MAST, MAST_RADIUS, color="0.8"))
    axes.set(title=name, xlabel="x, m", ylabel="z, m")
    axes.set_aspect("equal", adjustable="datalim")
figure.savefig(arguments.plot, dpi=90)
