"""`improve` takes every column's kind from the bundle."""

import numpy as np
import polars as pl

import rhoplan
from commands import refusal, train

NAMES = ["x", "y", "qx", "qy", "qz", "qw", "vane"]


def sail(path, seed, leeway, decisions=500):
    """A boat with three positions of its rudder, which a current carries along. Its vane turns with it, in degrees."""
    rng, place, yaw, rows = np.random.default_rng(seed), np.zeros(2), 0.0, []
    for step, rudder in enumerate(np.repeat(rng.choice([-1, 0, 1], decisions // 5), 5)):
        current, quaternion = (
            np.sin(step / 11),
            rng.choice([-1, 1]) * np.array([0, 0, np.sin(yaw / 2), np.cos(yaw / 2)]),
        )
        rows.append([0.1 * step, *rng.normal(place, 0.002), *quaternion, np.degrees(yaw) % 360, rudder, current])
        place = place + 0.1 * (1 + leeway * current) * np.array([np.cos(yaw), np.sin(yaw)])
        yaw += 0.03 + 0.1 * rudder
    pl.DataFrame(np.array(rows), schema=["time", *NAMES, "rudder", "current"]).write_csv(path)
    return path


def test_a_table_needs_no_options(tmp_path, monkeypatch):
    monkeypatch.setattr("rhoplan_training.checks.report.write_report", lambda *_: None)  # It is slow.
    columns = ["--observation", ",".join(NAMES), "--action", "rudder", "--disturbance", "current"]
    kinds = ["--quaternion", "qx,qy,qz,qw", "--position", "x,y", "--degrees", "vane", "--discrete", "rudder"]
    old, new = tmp_path / "old", tmp_path / "new"
    train("export", sail(tmp_path / "a.csv", 0, 0.2), *columns, *kinds, "--profile", "smoke", "--no-twin", "--out", old)
    log = sail(tmp_path / "b.csv", 1, 0.8)
    assert train("improve", old, log, "--steps", 60, "--out", new, "--json")["written"]
    (info,) = rhoplan.load(new).models()
    assert (info.quaternion, info.position, info.degrees) == (NAMES[2:6], ["x", "y"], ["vane"])
    assert (info.action_levels, info.disturbance_names) == ([[-1, 0, 1]], ["current"])
    pl.read_csv(log).with_columns(pl.col("rudder") / 2).write_csv(log)
    assert "none of its levels, -1:0:1" in refusal("rhoplan-train", "improve", old, log, "--out", new)
