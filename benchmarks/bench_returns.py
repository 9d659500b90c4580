"""Closed-loop returns of zoo models, over HTTP, on evaluation seeds. zoo_page.py puts them in docs/results.md."""

from itertools import product
from typing import Any

from benchmarks import harness
from rhoplan.server.child import child_server
from rhoplan_client import Client
from rhoplan_client.drive import run_episode, summarise
from rhoplan_client.envs import make_env
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.checks.calibration.trials import Trials, Venue

ARMS: dict[str, dict[str, Any]] = {
    "policy": {"preset": "policy"},
    "depth 2": {"preset": "full", "depth": 2},
    "full": {"preset": "full"},
    "router": {"preset": "router"},
    "auto": {"preset": "auto"},
}


def measure(name: str, episodes: int, wanted: list[str], known: dict[str, Any]) -> dict[str, Any]:
    """The `wanted` arms. The others keep their `known` results, if those are of this bundle."""
    bundle, seeds = read_world_model(name), range(episodes)
    env_name = str(bundle.manifest.env)
    trials, env = Trials(Venue(bundle, env_name)), make_env(env_name)
    arms: dict[str, Any] = known["arms"] if known.get("version") == bundle.version else {}
    if "random" not in arms or "random" in wanted:
        arms["random"] = {"returns": [trials.run("random", seed).score for seed in seeds]}
    with child_server(args=["--workers", "1"]) as server, Client(server.url, timeout_s=600) as client:
        for arm, fields in ARMS.items():
            if arm in arms and arm not in wanted:
                continue
            summary = summarise([run_episode(client, env, seed, model=name, **fields) for seed in seeds])
            del summary["compute"]["median_ms"]  # Times need a quiet machine, and this does not.
            arms[arm] = {"returns": summary["returns"], **summary["compute"]}
    return {"model": name, "version": bundle.version, "arms": arms}


def plan_times(machine: str) -> dict[str, Any]:
    """Every model in one run, with the presets taking turns. The server has one worker, and so one core."""
    times: dict[str, Any] = {}
    with child_server(args=["--workers", "1"]) as server, Client(server.url, timeout_s=600) as client:
        for info in client.models():
            if info.env is None:
                continue
            env, runs = make_env(info.env), {arm: [] for arm in ARMS}
            for seed, arm in product(range(4), ARMS):
                runs[arm].append(run_episode(client, env, seed, model=info.name, max_decisions=50, **ARMS[arm]))
            summaries = {arm: summarise(each) for arm, each in runs.items()}
            times[info.name] = {
                arm: {"median_ms": found["compute"]["median_ms"], "p99_http_ms": found["latency_ms"]["p99"]}
                for arm, found in summaries.items()
            }
    return {"machine": machine, "models": times}


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--arm", action="append", choices=["random", *ARMS], help="Measure only these again.")
    parser.add_argument("--time", metavar="MACHINE", help="Time every model's plans, on a quiet machine so described.")
    arguments = parser.parse_args()
    for model in arguments.models:
        known = harness.stored(arguments.results, f"returns-{model}")
        found = measure(model, arguments.episodes, arguments.arm or ["random", *ARMS], known)
        harness.store(arguments.results, f"returns-{model}", found)
    if arguments.time:
        harness.store(arguments.results, "zoo-times", plan_times(arguments.time))
