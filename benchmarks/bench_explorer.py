"""An explorer's return against processor time: python benchmarks/bench_explorer.py [TASK ...] [--arm classic]

Each run is a build's collect stage. At each tenth of it, the greedy policy plays episodes that it never learns from,
off the clock. A run replaces its own entry in the results file, and the table of docs/explorer.md is printed.
"""

import argparse
import json
import shutil
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import torch

from rhoplan_client.envs import make_env
from rhoplan_training.config import make_config
from rhoplan_training.episodes.collect import collect, interface_of, run_wave
from rhoplan_training.explorer.learner import discounted_returns
from rhoplan_training.support.device import training_device

RESULTS = Path(__file__).parents[1] / "docs/results/explorer.json"
SEEDS = range(4_000_000, 4_000_020)  # Kept for development: the zoo's figures are from other seeds.
MARKS = 10

# For each task: its action repeat, and for each arm, the decisions and settings.
_LEAN = {"kind": "classic", "batch": 256, "decisions_per_update": 4, "actor_every": 2}
TASKS = {
    "acrobot-swingup": (4, {"default": (160_000, {}), "classic": (160_000, _LEAN)}),
    "finger-spin": (2, {"default": (160_000, {}), "classic": (160_000, _LEAN)}),
    "hopper-hop": (4, {"default": (160_000, {}), "classic": (160_000, _LEAN)}),
    "quadruped-walk": (4, {"default": (160_000, {}), "classic": (160_000, _LEAN)}),
}


class Curve:
    """A watcher for `collect`."""

    def __init__(self, source: str, repeat: int, decisions: int, discount: float) -> None:
        self._envs = [make_env(source) for _ in SEEDS]
        self._interface = interface_of(self._envs[0].spec, repeat)
        self._decisions, self._discount, self._marks = decisions, discount, 0
        self._origin = time.process_time()
        self.points: list[list[float]] = []  # Decisions, processor seconds and mean return.
        self.final: dict[str, object] = {}

    def __call__(self, teacher, decisions: int) -> None:
        marks = decisions * MARKS // self._decisions
        if marks == self._marks:
            return
        self._marks, paused, device = marks, time.process_time(), next(teacher.parameters()).device

        def teach(observations):
            return [part.cpu().numpy() for part in teacher.teach(torch.from_numpy(observations).float().to(device))]

        count = len(SEEDS) if marks >= MARKS else 5
        episodes = run_wave(self._envs[:count], self._interface, lambda seen: teach(seen)[0], SEEDS[:count])
        returns = [float(episode.rewards.sum()) for episode in episodes]
        self.points.append([decisions, round(paused - self._origin), round(np.mean(returns), 1)])
        self.final = {
            "returns": [round(each) for each in returns],
            # What the critic expects of the states visited, beside the discounted rewards that followed them.
            "value": round(float(np.mean([teach(each.observations[:-1])[1].mean() for each in episodes])), 2),
            "earned": round(float(np.mean([discounted_returns(each, self._discount).mean() for each in episodes])), 2),
        }
        print(*self.points[-1], self.final, flush=True)
        self._origin += time.process_time() - paused


def measure(task: str, repeat: int, decisions: int, settings: dict, seed: int, folder: Path) -> dict:
    source = task if ":" in task else f"dmc:{task}"
    config = make_config("compact", {"collect": {"decisions": decisions, "explorer": settings}}).collect
    curve = Curve(source, repeat, decisions, config.explorer.discount)
    collect(source, repeat, config, seed, folder, curve)
    return {"action_repeat": repeat, "settings": settings, "curve": curve.points, **curve.final}


def table(runs: list[dict]) -> str:
    lines = ["| Task | Explorer | Seed | Decisions | Core-minutes | Return | Worst | Value | Earned |"]
    lines.append("|---|---|" + "---:|" * 7)
    for run in runs:
        decisions, seconds, _ = run["curve"][-1]
        returns = np.array(run["returns"])
        mean = f"{returns.mean():.0f} ± {returns.std(ddof=1) / len(returns) ** 0.5:.0f}"
        cells = run["task"], run["arm"], run["seed"], f"{round(decisions, -3):,}", f"{seconds / 60:.1f}", mean
        lines.append(
            "| " + " | ".join(map(str, [*cells, returns.min(), f"{run['value']:.0f}", f"{run['earned']:.0f}"])) + " |"
        )
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help="such as hopper-hop or gym:Pendulum-v1")
    parser.add_argument("--arm", action="append", help="default, classic, or a name for the default with --set")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="of collect.explorer")
    parser.add_argument("--decisions", type=int)
    parser.add_argument("--action-repeat", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each run's data and checkpoint")
    options = parser.parse_args()
    training_device()
    for task in options.tasks:
        repeat, arms = TASKS.get(task, (1 if ":" in task else 4, {"default": (40_000, {})}))
        for arm in options.arm or arms:
            decisions, settings = arms.get(arm, arms["default"])
            settings = settings | tomllib.loads("\n".join(options.set))
            name = {"task": task, "arm": arm, "seed": options.seed}
            folder = Path(tempfile.mkdtemp(prefix=f"{task}-{arm}-", dir=options.keep))
            run = measure(
                task, options.action_repeat or repeat, options.decisions or decisions, settings, options.seed, folder
            )
            if not options.keep:
                shutil.rmtree(folder)
            runs = json.loads(options.results.read_text())["runs"] if options.results.exists() else []
            runs = [each for each in runs if not name.items() <= each.items()] + [name | run]
            runs.sort(key=lambda each: [each[key] for key in name])
            lines = ",\n".join(map(json.dumps, runs))
            options.results.write_text(f'{{"format_version": 1, "runs": [\n{lines}\n]}}\n')
    print(table(runs))


if __name__ == "__main__":
    main()
