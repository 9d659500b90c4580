"""An explorer's return against processor time: python -m benchmarks.bench_explorer [TASK ...] [--arm single]

Each run is a build's collect stage. At each tenth of it, the greedy policy plays episodes that it never learns from,
off the clock. A run replaces its own entry in the results file, and its row of the table in docs/results.md.
"""

import shutil
import tempfile
import time
import tomllib
from pathlib import Path

import numpy as np
import torch

from benchmarks import harness
from rhoplan_client.envs import make_env
from rhoplan_training.config import make_config
from rhoplan_training.episodes.collect import collect, interface_of, run_wave
from rhoplan_training.explorer.learner import discounted_returns
from rhoplan_training.support.device import training_device

SEEDS = range(harness.DEVELOPMENT, harness.DEVELOPMENT + 20)  # The zoo's figures are from other seeds.
MARKS = 10

# For each task: its action repeat, its decisions, and the settings that differ from the default's.
_MORE_DATA = {"decisions_per_update": 4}
TASKS = {
    "acrobot-swingup": (4, 160_000, _MORE_DATA | {"discount": 0.985, "return_steps": 5}),
    "cheetah-run": (4, 50_000, {}),
    "finger-spin": (2, 80_000, {}),
    "hopper-hop": (4, 160_000, _MORE_DATA | {"return_steps": 3}),
    "quadruped-walk": (4, 50_000, {}),
    "gym:InvertedPendulum-v5": (1, 12_000, {}),
    "gym:Pendulum-v1": (1, 8_000, {}),
}
ONE_CRITIC = {"critics": 1, "critic_width": 192, "rate": 1e-3, "return_steps": 3}
ONE_CRITIC |= {"entropy_bonus": False, "noise_correlation": 0.5}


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


def record(folder: Path, name: dict, run: dict) -> list[dict]:
    """Store the run in place of any of that name, and give all that are stored."""
    runs = harness.stored(folder, "explorer").get("runs", [])
    runs = [each for each in runs if not name.items() <= each.items()] + [name | run]
    runs.sort(key=lambda each: [each[key] for key in name])
    return harness.store(folder, "explorer", {"runs": runs})["runs"]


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
    parser = harness.command(__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help="such as hopper-hop or gym:Pendulum-v1")
    parser.add_argument("--arm", default="default", help="default, single, or a name for --set's run")
    parser.add_argument("--set", action="append", default=[], metavar="NAME=VALUE", help="of collect.explorer")
    parser.add_argument("--decisions", type=int)
    parser.add_argument("--action-repeat", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder in which to leave each run's data and checkpoint")
    options = parser.parse_args()
    training_device()
    for task in options.tasks:
        repeat, decisions, settings = TASKS.get(task, (1 if ":" in task else 4, 40_000, {}))
        if options.arm == "single":
            settings = ONE_CRITIC | settings
        settings = settings | tomllib.loads("\n".join(options.set))
        name = {"task": task, "arm": options.arm, "seed": options.seed}
        with tempfile.TemporaryDirectory(prefix=f"{task}-{options.arm}-") as folder:
            size = options.action_repeat or repeat, options.decisions or decisions
            runs = record(options.results, name, measure(task, *size, settings, options.seed, Path(folder)))
            if options.keep:
                shutil.copytree(folder, options.keep / Path(folder).name)
    harness.publish(options.results, "explorer", table(runs))


if __name__ == "__main__":
    main()
