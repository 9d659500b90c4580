"""What planning adds when the task changes at run time: a speed limit, and actions held to half their range.

    python -m benchmarks.bench_limits [TASK ...]

Each is run with `full` and with the prior alone, on evaluation seeds. zoo_page.py puts them in docs/results.md.
"""

from typing import Any

import numpy as np

import rhoplan
from benchmarks import harness
from rhoplan_client.drive import run_episode
from rhoplan_client.envs import make_env

# The place of the forward speed in the observation, and a limit on it in m/s: about half of what the prior runs at.
SPEEDS = {"cheetah-run": (8, 4.0), "walker-walk": (16, 0.7), "quadruped-walk": (44, 0.5)}
OVERSTEP = 1.1  # A decision counts as too fast beyond this multiple of the limit.


def measure(name: str, episodes: int) -> dict[str, Any]:
    model, env, (column, limit) = rhoplan.load(name), make_env(f"dmc:{name}"), SPEEDS[name]
    low, high = np.array([env.spec.action_low, env.spec.action_high])
    halved = {"action_low": (3 * low + high) / 4, "action_high": (low + 3 * high) / 4}
    arms = {
        "limit, prior": {"preset": "policy"},  # It cannot be told of the limit.
        "limit, full": {"preset": "full", "constraints": {"slow": f"observation[{column}] <= {limit}"}},
        "half, prior": {"preset": "policy", **halved},
        "half, full": {"preset": "full", **halved},
    }
    found = {}
    for arm, fields in arms.items():
        runs = [run_episode(model, env, seed, **fields) for seed in range(episodes)]
        speeds = np.array([run.trajectory.observations[1:, column] for run in runs])
        found[arm] = {
            "returns": [round(run.total_return, 1) for run in runs],
            "speeds": speeds.mean(axis=1).round(3).tolist(),
            "too_fast": float(np.mean(speeds > OVERSTEP * limit)),
        }
    return {"version": model.models()[0].version, "limit": limit, "arms": found}


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("models", nargs="*", default=list(SPEEDS))
    parser.add_argument("--episodes", type=int, default=5)
    arguments = parser.parse_args()
    for model in arguments.models:
        result = measure(model, arguments.episodes)
        others = harness.stored(arguments.results, "limits").get("models", {})
        harness.store(arguments.results, "limits", {"models": others | {model: result}})
