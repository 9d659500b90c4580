"""Logs that are too large for the limits, or for the memory that there is."""

import os
import subprocess
import sys

import h5py
import numpy as np
import polars as pl
import pytest

from commands import refusal, train

COLUMNS = ("--observation", "x", "--action", "u")
ROWS = 5000


def table(rows=ROWS):
    return pl.DataFrame(dict(zip(("x", "u", "other"), np.random.default_rng(0).normal(size=(3, rows)), strict=True)))


def d4rl(path, rows=ROWS, written=True):
    with h5py.File(path, "w") as file:
        for name in ("observations", "actions", "terminals"):
            values = table(rows)["x"].to_numpy() * (name != "terminals") if written else None
            file.create_dataset(name, (rows, 1), "f4", values, chunks=True)


def minari(path):
    with h5py.File(path, "w") as file:
        for number, (x, u, reward) in enumerate(np.split(table().to_numpy().T, 5, axis=1)):
            parts = {"observations": x[:, None], "actions": u[1:, None], "rewards": reward[1:]}
            for name, values in {**parts, "terminations": np.zeros(len(x) - 1)}.items():
                file[f"episode_{number}/{name}"] = values


WRITERS = {
    "a.csv": lambda path: table().write_csv(path),
    "commas.csv": lambda path: table().write_csv(path, separator=";", decimal_comma=True, line_terminator="\r"),
    "spaces.dat": lambda path: table().write_csv(path, separator=" "),
    "a.parquet": lambda path: table().write_parquet(path),
    "a.npz": lambda path: np.savez_compressed(path, obs=table()["x"], acts=table()["u"][1:], indices=[]),
    "d4rl.hdf5": d4rl,
    "minari.hdf5": minari,
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_formats_rows_are_known_within_a_tenth_before_it_is_read(tmp_path, monkeypatch, name):
    WRITERS[name](tmp_path / name)
    arguments = ["inspect", tmp_path / name, *COLUMNS * (name != "minari.hdf5")]
    monkeypatch.setattr("rhoplan_training.episodes.limits.MAX_ROWS", int(1.1 * ROWS))
    assert train(*arguments, "--json")["transitions"] >= ROWS - 5
    monkeypatch.setattr("rhoplan_training.episodes.limits.MAX_ROWS", int(0.9 * ROWS))
    assert "rows, and the limit is 4,500" in refusal("rhoplan-train", *arguments)


def test_logs_count_together_and_a_list_counts_as_its_numbers(tmp_path, monkeypatch):
    for name in "ab":
        table().with_columns(other=pl.concat_list(["x"] * 8)).write_parquet(tmp_path / f"{name}.parquet")
    monkeypatch.setattr("rhoplan_training.episodes.limits.MAX_VALUES", 15 * ROWS)
    assert "b.parquet, have about 100,000 values" in refusal("rhoplan-train", "inspect", tmp_path, *COLUMNS)


def test_small_files_that_claim_too_much_are_refused(tmp_path):
    d4rl(tmp_path / "tall.hdf5", 10**10, written=False)
    (tmp_path / "wide.csv").write_text("\n".join([",".join(["1"] * 20_000)] * 3) + "\n")
    (tmp_path / "line.csv").write_text("x,u\n1,2\n")
    os.truncate(tmp_path / "line.csv", 50_000_000)
    for name, cause in {
        "tall.hdf5": "10,000,000,000 rows",
        "wide.csv": "20,000 columns",
        "line.csv": "a line of",
    }.items():
        assert cause in refusal("rhoplan-train", "inspect", tmp_path / name, *COLUMNS)
    assert "a line of" in refusal("rhoplan-train", "flow", tmp_path / "line.csv", "--out", tmp_path / "out")


CAPPED = """
import resource, psutil, rhoplan_training.episodes.logs.corpus
from rhoplan_training.cli import main
cap = psutil.Process().memory_info().data + 100 * 2**20
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts mapped memory as data")
def test_two_million_rows_under_a_cap_get_one_line(tmp_path):
    header, _, rows = table(2000).write_csv(float_precision=3).partition("\n")
    (tmp_path / "long.csv").write_text(f"{header}\n{rows * 1000}")
    command = [sys.executable, "-c", CAPPED, "inspect", tmp_path / "long.csv", *COLUMNS]
    (line,) = subprocess.run(command, capture_output=True, text=True, timeout=120).stderr.splitlines()
    assert line.startswith("error: reading about ") and "MB of memory" in line


def test_a_containers_quota_counts(tmp_path, monkeypatch):
    table().write_csv(tmp_path / "a.csv")
    monkeypatch.setattr("rhoplan_training.support.memory._QUOTAS", [tmp_path / "memory.max"])
    (tmp_path / "memory.max").write_text("max\n")
    train("inspect", tmp_path / "a.csv", *COLUMNS)
    (tmp_path / "memory.max").write_text("1000000\n")
    assert "may take only 0 MB more" in refusal("rhoplan-train", "inspect", tmp_path / "a.csv", *COLUMNS)
