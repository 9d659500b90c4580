"""Closed-loop returns of zoo models, over HTTP, on evaluation seeds. With no model named, only prints the table."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from rhoplan.server.child import child_server
from rhoplan_client import Client
from rhoplan_client.drive import run_episode, summarise
from rhoplan_client.envs import make_env
from rhoplan_training.calibration.choose import margin
from rhoplan_training.calibration.command import read_world_model
from rhoplan_training.calibration.trials import Trials, Venue

RESULTS = Path(__file__).parents[1] / "docs/results"
ARMS: dict[str, dict[str, Any]] = {
    "`policy`": {"preset": "policy"},
    "depth 2": {"preset": "full", "depth": 2},
    "`full`": {"preset": "full"},
    "`router`": {"preset": "router"},
    "`auto`": {"preset": "auto"},
}


def measure(name: str, episodes: int) -> dict[str, Any]:
    bundle, seeds = read_world_model(name), range(episodes)
    env_name = str(bundle.manifest.env)
    trials, env = Trials(Venue(bundle, env_name)), make_env(env_name)
    arms: dict[str, Any] = {"random": {"returns": [trials.run("random", seed).score for seed in seeds]}}
    with child_server(args=["--workers", "1"]) as server, Client(server.url, timeout_s=600) as client:
        for arm, fields in ARMS.items():
            summary = summarise([run_episode(client, env, seed, model=name, **fields) for seed in seeds])
            del summary["compute"]["median_ms"]  # Times come from bench_plan.py, which needs a quiet machine.
            arms[arm] = {"returns": summary["returns"], **summary["compute"]}
    return {"format_version": 1, "model": name, "version": bundle.version, "arms": arms}


def table(result: dict[str, Any]) -> str:
    returns = {arm: np.array(found["returns"]) for arm, found in result["arms"].items()}
    full, random = returns["`full`"], returns["random"].mean()
    lines = [
        f"| {result['model']} | Return | Against `full`, paired | Kept | Blocks a plan | Saved | MMAC a plan |",
        "|---|---:|---:|---:|---:|---:|---:|",
    ]
    for arm, found in result["arms"].items():
        mine, gap = returns[arm], returns[arm] - full
        cells = [
            arm,
            f"{mine.mean():.1f} ± {margin(mine, 0.975):.1f}",
            "" if arm == "`full`" else f"{gap.mean():+.1f} ± {margin(gap, 0.975):.1f}",
            f"{(mine.mean() - random) / (full.mean() - random):.3f}",
            f"{found.get('blocks_per_plan', 0):,.0f}",
            f"{found['blocks_saved']:.1%}" if "blocks_saved" in found else "",
            f"{found.get('macs_per_plan', 0) / 1e6:.1f}",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--episodes", type=int, default=20)
    arguments = parser.parse_args()
    for model in arguments.models:
        (RESULTS / f"returns-{model}.json").write_text(json.dumps(measure(model, arguments.episodes)) + "\n")
    print("\n\n".join(table(json.loads(path.read_bytes())) for path in sorted(RESULTS.glob("returns-*.json"))))
