"""A plan's time in this checkout, over its time in another.

    git worktree add ../old f1f5798
    python benchmarks/bench_against.py ../old ../old/model_zoo/rhoplan_zoo/bundles/walker-walk

Each runs in a process of its own, and they take turns on one core. Requests come from held-out episodes.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np

ROUNDS, PLANS = 25, 12


def serve(bundle: Path, preset: str, with_history: bool) -> None:
    """For each line read, prints a median time. It uses only what every release has."""
    import rhoplan
    from rhoplan.bundle.episodes import load_episodes

    model, episode = rhoplan.load(bundle), load_episodes(bundle / "heldout.npz")[-1]
    info = model.models()[0].raw
    for _ in sys.stdin:
        taken = []
        for now in np.linspace(8, len(episode) - 30, PLANS).astype(int):
            fields = {
                "warm_start": episode.actions[now : now + info["horizon"] - 1],
                "previous_action": episode.actions[now - 1],
            }
            fields |= {"history": episode.observations[now - 1 : now]} if with_history else {}
            fields |= {} if info["has_reward"] else {"goal": episode.observations[now + 20]}
            taken.append(
                model.plan(episode.observations[now], preset=preset, seed=int(now), **fields).timing.compute_ms
            )
        print(np.median(taken), flush=True)


def compare(sides: list[tuple[Path, Path, str]], with_history: bool) -> dict[str, float]:
    """Each side is a checkout, a bundle and a preset."""
    with ExitStack() as stack:
        workers = []
        for checkout, bundle, preset in sides:
            path = os.pathsep.join(str(checkout / part) for part in ("service", "clients", "model_zoo"))
            command = [sys.executable, __file__, "--serve", str(bundle), preset, "yes" * with_history]
            environment = os.environ | {"PYTHONPATH": path, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"}
            workers.append(
                stack.enter_context(
                    subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment)
                )
            )
        rounds = []
        for _ in range(ROUNDS):
            for worker in workers:
                print(file=worker.stdin, flush=True)
                rounds.append(float(worker.stdout.readline()))
    old, new = np.reshape(rounds, (-1, 2)).T
    return {"old_ms": np.median(old), "new_ms": np.median(new), "ratio": np.median(new / old)}


if __name__ == "__main__" and sys.argv[1:2] == ["--serve"]:
    serve(Path(sys.argv[2]), sys.argv[3], bool(sys.argv[4]))
elif __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("bundle", type=Path, help="For the other checkout, and by default for this one too.")
    parser.add_argument("--preset", default="auto", help="For the other checkout. This one uses `auto`.")
    parser.add_argument("--against", type=Path, help="This checkout's bundle.")
    arguments = parser.parse_args()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    both = [
        (arguments.checkout, arguments.bundle, arguments.preset),
        (Path(__file__).parents[1], arguments.against or arguments.bundle, "auto"),
    ]
    print(json.dumps({"without history": compare(both, False), "with history": compare(both, True)}, indent=1))
