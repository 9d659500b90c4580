"""How soon input past each limit is refused under a cap on memory, and what ten times the usual size costs.

    python -m benchmarks.bench_sizes [--cap-mb 700]

Linux. Each figure is of a whole command in a process of its own, the best of three. It writes about 600 MB.
"""

import io
import os
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import h5py
import numpy as np
import onnx
import onnx.parser
import polars as pl

import rhoplan_zoo
from benchmarks import harness
from rhoplan.bundle.store import read_bundle, seal, write_bundle

Case = tuple[str, list[Any]]  # A name, and a command's package and arguments.

USUAL_ROWS, USUAL_WIDTH = 100_000, 256  # A log of an hour or so, and a graph with two hidden layers.
CART = ["--observation", "x,v", "--action", "u"]
# The kernel's own figure for a child would include this process's memory at the fork.
_COMMAND = """
import atexit, importlib, sys, time
atexit.register(lambda: print(*[line for line in open("/proc/self/status") if "VmHWM" in line], time.process_time()))
importlib.import_module(sys.argv.pop(1) + ".cli").main()
"""


def measure(arguments: list[Any], cap_mb: int | None = None) -> dict[str, Any]:
    def cap() -> None:
        if cap_mb:
            resource.setrlimit(resource.RLIMIT_DATA, (cap_mb * 10**6,) * 2)

    runs = []
    for _ in range(3):
        started, command = time.perf_counter(), [sys.executable, "-c", _COMMAND, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap, timeout=600)
        *_, peak_kb, _, cpu_s = done.stdout.split()
        runs.append((time.perf_counter() - started, float(cpu_s), int(peak_kb) * 1024 / 1e6))
    best = dict(zip(("seconds", "cpu_s", "peak_mb"), np.min(runs, axis=0).round(2).tolist(), strict=True))
    return {**best, "error": done.stderr if done.returncode else ""}


def log(path: Path, rows: int) -> list[Any]:
    x, v, u = np.random.default_rng(0).normal(size=(3, rows))
    table = pl.DataFrame({"time": 0.05 * np.arange(rows), "x": np.cumsum(x), "v": v, "u": u})
    if path.suffix == ".hdf5":
        with h5py.File(path, "w") as file:
            file.update(observations=table["x", "v"].to_numpy(), actions=u[:, None], terminals=np.zeros(rows))
    elif path.suffix == ".csv":
        table.write_csv(path, float_precision=4)
    else:
        table.write_parquet(path)
    return inspect(path)


def inspect(path: Path) -> list[Any]:
    return ["rhoplan_training", "inspect", path, *CART]


def graph(path: Path, width: int, more: str = "") -> list[Any]:
    body = "p = MatMul(s, a) q = Gemm(u, b, p) h = Tanh(q) k = MatMul(h, c) next = Gemm(k, d, s)"
    signature = "(float[n, 2] s, float[n, 1] u) => (float[n, 2] next)"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {signature} {{ {more} {body} }}')
    for name, shape in {"a": (2, width), "b": (1, width), "c": (width, width), "d": (width, 2)}.items():
        weights = np.random.default_rng(0).normal(0, 1 / width, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    onnx.save(model, path)
    bounds = ["--action-low", -1, "--action-high", 1, "--period", 1]
    return ["rhoplan_training", "import", path, *CART, *bounds, "--out", path.with_suffix("")]


def past_the_limits(folder: Path, cap_mb: int) -> Iterator[Case]:
    yield "a table too long for the cap", log(folder / "capped.csv", cap_mb * 6000)
    (folder / "rows.csv").write_text("x,v,u\n" + "1,2,3\n" * 21_000_000)
    yield "21 million rows of CSV", inspect(folder / "rows.csv")
    for name, shape in {"21 million rows": (21_000_000, 3), "600 million values": (6_000_000, 100)}.items():
        columns = ["x", "v", "u", *map(str, range(shape[1] - 3))]
        path = folder / f"{shape[1]}.parquet"
        pl.LazyFrame().select(pl.repeat(1, shape[0], dtype=pl.Int8).alias(each) for each in columns).sink_parquet(path)
        yield f"{name} of Parquet", inspect(path)
    with h5py.File(folder / "rows.hdf5", "w") as file:
        for name in ("observations", "actions", "terminals"):
            file.create_dataset(name, (10**10, 1), "f4", chunks=True)
    yield "10 billion rows of HDF5", inspect(folder / "rows.hdf5")
    np.savez_compressed(folder / "rows.npz", obs=np.zeros(21_000_001, "f4"), acts=np.zeros(21_000_000, "f4"))
    yield "21 million rows of npz", inspect(folder / "rows.npz")
    (folder / "wide.csv").write_text((",".join(["1"] * 20_000) + "\n") * 10)
    yield "20,000 columns", inspect(folder / "wide.csv")
    (folder / "line.csv").write_text("x,v,u\n")
    os.truncate(folder / "line.csv", 1_500_000_000)
    yield "a line of 1.5 GB", inspect(folder / "line.csv")

    for size in (1_500_000_000, 250_000_000):
        arguments = graph(folder / f"{size}.onnx", 8)
        os.truncate(folder / f"{size}.onnx", size)
        yield f"a graph of {size // 10**6:,} MB", arguments
    yield "a graph of 100,005 nodes", graph(folder / "nodes.onnx", 8, " ".join(f"n{n} = Neg(s)" for n in range(10**5)))

    drone = read_bundle(rhoplan_zoo.BUNDLES / "drone")
    for file, size in (("weights.bin", 1_500_000_000), ("weights.bin", 500_000_000), ("manifest.json", 1_500_000_000)):
        write_bundle(bundle := folder / f"{size}-{file}", drone)
        os.truncate(bundle / file, size)
        yield f"a bundle's {file} of {size // 10**6:,} MB", ["rhoplan", "diagnose", bundle]
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("observations.npy", bytes(600_000_000))
    write_bundle(folder / "packed", seal("packed", drone.manifest, {**drone.files, "heldout.npz": packed.getvalue()}))
    yield "episodes that unpack to 600 MB", ["rhoplan", "diagnose", folder / "packed"]


def of_a_size(folder: Path, times: int) -> Iterator[Case]:
    for suffix in ("csv", "parquet", "hdf5"):
        yield f"inspect, {suffix}", log(folder / f"log.{suffix}", times * USUAL_ROWS)
    yield "import", graph(folder / "graph.onnx", round(USUAL_WIDTH * times**0.5))
    yield "load what was imported", ["rhoplan", "diagnose", folder / "graph"]
    shutil.rmtree(folder / "graph")


def main() -> None:
    parser = harness.command(__doc__)
    parser.add_argument("--cap-mb", type=int, default=700, help="As `ulimit -d` sets it.")
    options = parser.parse_args()
    refusals: dict[str, Any] = {}
    growth: dict[str, Any] = {}
    with TemporaryDirectory() as folder:
        for name, arguments in past_the_limits(Path(folder), options.cap_mb):
            found = refusals[name] = measure(arguments, options.cap_mb)
            found["error"] = found["error"].replace(f"{folder}/", "").strip()
            assert found["error"].startswith("error: ") and "\n" not in found["error"], found
            print(name, found, flush=True)
        for times in (1, 10):
            for name, arguments in of_a_size(Path(folder), times):
                found = growth.setdefault(name, {})[times] = measure(arguments)
                assert not found.pop("error"), name
                print(f"{name}, {times} × the usual size", found, flush=True)
    harness.store(options.results, "sizes", {"cap_mb": options.cap_mb, "refusals": refusals, "growth": growth})


if __name__ == "__main__":
    main()
