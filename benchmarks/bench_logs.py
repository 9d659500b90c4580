"""Time and peak memory of `read_logs` against rows: python -m benchmarks.bench_logs [ROWS ...]

Each reading runs in a fresh process, and its time includes starting Python and the imports.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import harness
from benchmarks.workers import worker

READ = """
import sys, pathlib
from rhoplan_training.episodes.logs import LogOptions, read_logs
options = LogOptions(observation=tuple("abcdef"), action=("u", "v"), reward="r")
dataset = read_logs([pathlib.Path(sys.argv[1])], options, 1)
print(sum(map(len, dataset.train + dataset.heldout)))
"""
NAMES = ("plain.csv", "european.csv", "plain.parquet", "d4rl.hdf5")


def write(place: str, rows: int) -> None:
    """Eleven columns at full precision. The European file also has ISO dates and jitter to resample."""
    import h5py
    import numpy as np
    import polars as pl

    folder = Path(place)
    rng, steps = np.random.default_rng(0), np.arange(rows)
    frame = pl.DataFrame(rng.normal(size=(rows, 9)), schema=list("abcdefuvr"))
    plain = frame.with_columns(time=steps * 0.01, episode=steps // 1000)
    plain.write_csv(folder / "plain.csv")
    plain.write_parquet(folder / "plain.parquet")
    dates = np.datetime64("2026-01-01", "us") + steps * 10_000 + rng.integers(0, 3000, rows)
    plain.with_columns(time=dates).write_csv(folder / "european.csv", separator=";", decimal_comma=True)
    with h5py.File(folder / "d4rl.hdf5", "w") as file:
        file.update(observations=frame[:, :6].to_numpy(), actions=frame[:, 6:8].to_numpy())
        file.update(rewards=frame["r"].to_numpy(), terminals=steps % 1000 == 999)


def measure(path: Path) -> dict[str, float]:
    started = time.perf_counter()
    environment = os.environ | {"POLARS_MAX_THREADS": "1"}
    with subprocess.Popen([sys.executable, "-c", READ, path], stdout=subprocess.PIPE, env=environment) as child:
        transitions = int(child.stdout.read())
        usage = os.wait4(child.pid, 0)[2]
    return {
        "transitions": transitions,
        "seconds": round(time.perf_counter() - started, 2),
        "peak_mb": round(usage.ru_maxrss / 1024),
        "file_mb": round(path.stat().st_size / 2**20),
    }


if __name__ == "__main__":
    parser = harness.command(__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[250_000, 1_000_000])
    options, readings = parser.parse_args(), []
    for rows in options.rows:
        # Written by another process, since a child's peak memory starts from its parent's.
        with tempfile.TemporaryDirectory() as folder, worker(__spec__.name, "write", os.environ) as writer:
            writer(folder, rows)
            for name in NAMES:
                readings.append({"file": name, "rows": rows} | measure(Path(folder) / name))
                print(readings[-1], flush=True)
    harness.store(options.results, "logs", {"processor": harness.processor(), "readings": readings})
