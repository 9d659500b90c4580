"""Builds a model of each plant from its log, with default settings, and runs it beside the plant's own controller.

    python -m benchmarks.trials --work FOLDER [--tanks dataBenchmark.csv] [TRIAL ...]

It installs TargetGym and rotorpy in FOLDER, and keeps each log and bundle there. All the trials take about 70 minutes
of one core. Each replaces its own entry in docs/results/trials.json, from which docs/results.md is then written.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from benchmarks import harness
from benchmarks.trials import arm, depth, others, processes, quadrotor
from benchmarks.trials.bench import Bench, Figures
from benchmarks.trials.page import page

parser = harness.command(__doc__)
parser.add_argument("trials", nargs="*", help="By default, all.")
parser.add_argument("--work", type=Path, required=True)
parser.add_argument("--tanks", type=Path, help="The cascaded tanks benchmark's dataBenchmark.csv.")
parser.add_argument("--first-seed", type=int, default=0, help=f"From {harness.DEVELOPMENT:,} when tuning.")
parser.add_argument("--seeds", type=int, default=30, help="The most for any task.")
given = parser.parse_args()

TRIALS: dict[str, Callable[[Bench], Figures]] = {
    **{plant: partial(processes.process, plant=plant) for plant in processes.DEVELOPED_ON | processes.HELD_BACK},
    "quadrotor": quadrotor.quadrotor,
    "quadrotor-one-way": quadrotor.facing_one_way,
    "arm": arm.arm,
    "house": partial(others.heated_house, switched=False),
    "switched-house": partial(others.heated_house, switched=True),
    "heater": others.heater_ceiling,
    "walker": others.walker_limit,
    **({"tanks": partial(others.tanks, data=given.tanks)} if given.tanks else {}),
    **{name: partial(processes.spoiled, name=name) for name in processes.SPOILED},
    "depth": depth.depth,
}
if unknown := set(given.trials) - set(TRIALS):
    parser.error(f"there is no trial {min(unknown)!r}; there are {', '.join(TRIALS)}")
with closing(Bench(given.work.resolve(), given.first_seed, given.seeds)) as bench:
    for name in given.trials or TRIALS:
        found = TRIALS[name](bench) | {"first_seed": given.first_seed, "processor": harness.processor()}
        harness.store(given.results, "trials", {name: found}, beside=True)
harness.publish(given.results, "trials", page(harness.stored(given.results, "trials")))
