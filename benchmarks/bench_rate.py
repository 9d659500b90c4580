"""The arithmetic rate of `full`'s rollouts on the zoo's drone, over the core's sgemm rate. They take turns.

The rollouts are timed where they run, in a flight of the figure of eight. Only the multiply-adds of the network's own
layers count: not the kernel's padding, nor the copying that a graph does by matrix.
"""

from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
from examples.drone_tasks import TASKS, fly
from safetensors.numpy import load

import rhoplan
from benchmarks import harness
from benchmarks.sgemm import sgemm
from benchmarks.timing import Timed, timed
from rhoplan.bundle.store import read_bundle
from rhoplan.bundle.world_model import NETWORK_FILE
from rhoplan.engine.catalog import locate
from rhoplan.runtime import network_kernel
from rhoplan_training.support.markdown import table

TASK = replace(TASKS["eight"], seconds=2.5)


def useful_macs(network: bytes) -> int:
    """For one row and step, at the deepest exit."""
    layers = {name.removeprefix("model."): each for name, each in load(network).items()}
    used = layers["enter.weight"], layers["expand"], layers["shrink"], layers["exits"][-1], layers["linear"][:-1]
    return sum(each.size for each in used)


def measure(rounds: int) -> dict[str, Any]:
    bundle, model = read_bundle(locate("drone")), rhoplan.load("drone")
    macs, rates = useful_macs(bundle.files[NETWORK_FILE]), {"sgemm": [], "rollouts": [], "act": []}
    with sgemm() as reference:
        for seed in range(rounds):
            planner, rollout_ms = Timed(model, preset="full"), []
            with patch.object(network_kernel, "roll_out", timed(network_kernel.roll_out, rollout_ms)):
                plans = fly(planner, "drone", TASK, seed).plans
            megaflop = 2 * macs * sum(plan.compute.blocks for plan in plans) / bundle.manifest.depths[-1] / 1e6
            rates["rollouts"].append(megaflop / sum(rollout_ms))
            rates["act"].append(megaflop / sum(planner.ms))
            rates["sgemm"].append((blas := reference())["gflops"])
    about = {"processor": harness.processor(), "version": bundle.version, "kernel": blas["kernel"]}
    return {**about, "useful_macs": macs, "gflops": rates}


def summary(result: dict[str, Any]) -> str:
    rates = result["gflops"]
    titles = {"sgemm": f"sgemm ({result['kernel']})", "rollouts": "`full`'s rollouts", "act": "`full`'s whole `act`"}
    rows = [
        [title, f"{np.median(rates[name]):.0f}", f"{np.median(np.divide(rates[name], rates['sgemm'])):.0%}"]
        for name, title in titles.items()
    ]
    return table([f"One core of an {result['processor']}", "GFLOP/s", "Of sgemm's"], rows, words=1)


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args()
    harness.one_core()
    harness.publish(options.results, "rate", summary(harness.store(options.results, "rate", measure(options.rounds))))
