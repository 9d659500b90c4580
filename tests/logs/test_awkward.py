"""Logs as loggers and people really write them: each is read right, or warned of, or refused with the cause."""

import gzip
import json
import shutil
import zipfile
from datetime import datetime, timedelta
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest

from commands import refusal, train
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.corpus import read_corpus
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.resample import wrap

FIXTURES = Path(__file__).parents[1] / "fixtures/logs"
ROWS = 60


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "log.csv"
        if isinstance(content, dict):
            pl.DataFrame(content, nan_to_null=True).write_csv(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_corpus([path], LogOptions(**{"observation": ["x"], "action": ["u"]} | options), 1)

    return read


def table(name, time, head=""):
    return f"{name},x,u\n{head}" + "".join(f'"{time(row)}",{np.sin(row / 9):.4f},{row / 8}\n' for row in range(ROWS))


def stamp(spelling, step_s=1, start=datetime(2026, 3, 22, 11, 59, 30)):
    """A day passes after the 40th row."""
    return lambda row: format(start + timedelta(seconds=step_s * row, days=row >= 40), spelling)


def shape(corpus):
    return [len(episode) for episode in corpus.samples], corpus.interface.period_s


@pytest.mark.parametrize(
    ("name", "period_s"),
    [
        *[(name, 30) for name in ("Time (min)", "time_minutes", "t [mins]", "Elapsed Time (min.)", "minutes")],
        *[(name, 1800) for name in ("Time (h)", "time_hr", "Time/hours")],
        *[(name, 0.0005) for name in ("time_msec", "TimeMS", "Time [milliseconds]", "millis")],
        ("Time (days)", 43200),
        ("t_max", 0.5),
    ],
)
def test_the_unit_in_a_clocks_name(read, name, period_s):
    assert read(table(name, lambda row: row / 2), time=name).interface.period_s == period_s


def test_a_spreadsheets_days_are_not_taken_for_seconds(read):
    text = table("time", lambda row: 46103.5 + row / 1440)
    with pytest.raises(RhoplanError, match="spreadsheet's dates count days"):
        read(text)
    assert read(text, time_unit="d").interface.period_s == 60
    assert read(table("time", lambda row: 46103.5 + row / 100)).interface.period_s == 0.01


def test_a_unit_that_is_not_known_is_not_taken_for_seconds(read):
    text = table("Time (ticks)", lambda row: row / 2)
    with pytest.raises(RhoplanError, match=r"'ticks', which is not known.*--time-unit"):
        read(text, time="Time (ticks)")
    assert read(text, time="Time (ticks)", time_unit="min").interface.period_s == 30


@pytest.mark.parametrize(
    ("spelling", "step_s"),
    [
        ("%Y-%m-%d %H:%M", 60),
        ("%Y/%m/%d %H:%M:%S", 1),
        ("%d.%m.%Y %H:%M:%S,%f", 0.25),
        ("%d/%m/%y %H:%M", 60),
        ("%y-%m-%d %H:%M:%S", 1),
        ("%m/%d/%Y %I:%M:%S %p", 1),
        ("%d-%b-%Y %H:%M:%S", 1),
        ("%B %d, %Y %H:%M:%S", 1),
        ("%Y-%m-%d %H:%M:%S +01:00", 1),
    ],
)
def test_dates_as_they_are_spelled(read, spelling, step_s):
    assert shape(read(table("time", stamp(spelling, step_s)))) == ([39, 19], step_s)


def test_dates_that_could_be_read_two_ways_are_refused(read):
    with pytest.raises(RhoplanError, match=r"row 2.*the day and the month could be in either order"):
        read(table("time", stamp("%d/%m/%Y %H:%M:%S", start=datetime(2026, 3, 2))))
    assert shape(read(table("time", stamp("%d/%m/%Y %H:%M:%S", start=datetime(2026, 3, 12))))) == ([39, 19], 1)
    with pytest.raises(RhoplanError, match="hours and minutes, or minutes and seconds"):
        read(table("time", lambda row: f"10:{row:02}"))
    for bad in ("soon", "2026-03-22", "2026-02-30 10:00:00", "2026-03-22 25:00:00"):
        with pytest.raises(RhoplanError, match="row 9, column 'time'"):
            read(table("time", lambda row, bad=bad: bad if row == 7 else stamp("%F %T")(row)))


@pytest.mark.parametrize(
    ("name", "time"),
    [
        ("datetime", stamp("%F %T.%f", 0.5)),
        ("Zeit", stamp("%d.%m.%Y %T.%f", 0.5)),
        *[(name, lambda row: row / 2 + 900 * (row >= 40)) for name in ("t", "sim_time", "X_Value")],
    ],
)
def test_a_clock_under_another_name_is_found(read, name, time):
    corpus = read(table(name, time))
    assert shape(corpus) == ([39, 19], 0.5)
    assert f"{name!r} is taken as the clock" in corpus.warnings[0]


def test_what_only_may_be_a_clock_is_warned_of_and_what_is_not_is_left_alone(read):
    for name in ("t", "tiempo"):
        corpus = read(table(name, lambda row: 50 * row + 9000 * (row >= 40)))
        assert shape(corpus) == ([59], None)
        assert f"{name!r} looks like a clock" in corpus.warnings[0] and "--time." in corpus.warnings[0]
    for name, cell in (("T", lambda row: 20 + np.sin(row)), ("row", lambda row: row), ("note", lambda _: "1:1 gear")):
        assert read(table(name, cell)).warnings == []
    assert read(table("spare,spare", lambda row: f'{row / 2}","v1.2.3')).warnings == []


def test_a_date_beside_a_time_of_day_shows_a_gap(read):
    assert shape(read(table("Date,Time", stamp('%d/%m/%Y","%T')))) == ([39, 19], 1)


@pytest.mark.parametrize("head", ["min,°C,%\n", "[min],[1/s],1\n", '"min","",""\n"","Smp","Avg"\n'])
def test_a_row_of_units_is_read_as_such(read, head):
    clean, found = read(table("time_min", lambda row: row / 2)), read(table("time", lambda row: row / 2, head))
    assert (shape(found), found.warnings) == (([59], 30), [])
    assert found.samples[0].observations.tolist() == clean.samples[0].observations.tolist()
    with pytest.raises(RhoplanError, match="It has: 'time', 'x', 'u'"):
        read(table("time", lambda row: row / 2, head.partition("\n")[0] + "\n"), observation=[], action=[])


def test_rows_may_leave_out_last_cells_that_nobody_asks_for(read):
    text = table("time", lambda row: row / 2).replace(",", "\t")
    commented = text.replace("\tu\n", "\tu\tComment\n").replace("\t0.25\n", "\t0.25\tlid open\n")
    assert (shape(read(commented)), read(commented).warnings) == (([59], 0.5), [])
    assert "taken to lack 'y'" in read(text.replace("\tu\n", "\tu\ty\n")).warnings[0]
    with pytest.raises(RhoplanError, match="row 2: 3 cells"):
        read(text.replace("\tu\n", "\ty\tu\n"))
    with pytest.raises(RhoplanError, match="row 62: 2 cells"):
        read(commented + "30\t0.")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-16-be", "utf-8-sig"])
@pytest.mark.parametrize("name", ["Temp (°C)", "Größe µm", "Débit ±1‰"])
def test_a_name_is_found_in_any_usual_encoding(read, monkeypatch, name, encoding):
    monkeypatch.setattr("rhoplan_training.episodes.table_text._SAMPLE_BYTES", 500)
    corpus = read(table(name, str).encode(encoding), observation=[name])
    assert corpus.samples[0].observations[:, 0].tolist() == list(range(ROWS))


@pytest.mark.parametrize("unit", ["-", "[-]"])
def test_a_dash_is_no_unit(read, unit):
    assert shape(read(table("time", lambda row: row / 2, f"{unit},m,N\n"))) == ([59], 0.5)


@pytest.mark.parametrize("name", ["time", "t"])
@pytest.mark.parametrize("time", [lambda row: row / 2 + 900 * (row >= 40), stamp("%F %T.%f", 0.5)])
def test_a_row_with_no_time_keeps_its_slot_or_is_left_out(read, name, time):
    found = read(table(name, lambda row: "" if row == 7 else time(row)))
    for one, other in zip(found.samples, read(table(name, time)).samples, strict=True):
        np.testing.assert_array_equal(one.observations, other.observations)
    assert any("row 9" in warning and "no time" in warning for warning in found.warnings)
    assert shape(read(table(name, lambda row: "" if row in (0, 40, 59) else time(row)))) == ([38, 17], 0.5)
    lines = table(name, time).splitlines(keepends=True)
    assert shape(read("".join([*lines[:11], ",1.5,3\n", *lines[11:]])))[0] == [9, 29, 19]


def test_zones_by_name(read):
    def summer(row, after="CEST"):
        return (
            stamp("%F %T", start=datetime(2026, 3, 29, 1 + (row >= 30), 59, 30))(row % 40)
            + (" CET", f" {after}")[row >= 30]
        )

    for zone in ("CET", "PDT", "Europe/Berlin", "(EST)"):
        assert shape(read(table("time", stamp(f"%F %I:%M:%S %p {zone}")))) == ([39, 19], 1)
    assert shape(read(table("time", summer))) == ([39, 19], 1)
    with pytest.raises(RhoplanError, match=r"row 32.*'CET', 'JST' are not one place's"):
        read(table("time", lambda row: summer(row, "JST")))


@pytest.mark.parametrize(("name", "unit"), [("time_ms", None), ("Time (min)", None), ("time", "ms")])
def test_a_duration_is_scaled_once(tmp_path, name, unit):
    rows = np.arange(ROWS)
    clock = pl.Series(name, 1500 * rows).cast(pl.Duration("ms"))
    pl.DataFrame({"x": np.sin(rows / 9), "u": rows / 8}).with_columns(clock).write_parquet(tmp_path / "a.parquet")
    options = LogOptions(observation=["x"], action=["u"], time_unit=unit)
    assert shape(read_corpus([tmp_path], options, None)) == ([59], 1.5)


@pytest.mark.parametrize("name", ["time", "X_Value"])
def test_a_clock_that_is_written_twice_is_one_clock_or_is_refused(read, name):
    def twice(lag):
        return table(f"{name},{name}", lambda row: f'{row / 2 + 9 * (row >= 40)}","{row / 2 + 9 * (row >= 40) + lag}')

    assert shape(read(twice(0))) == ([39, 19], 0.5)
    with pytest.raises(RhoplanError, match="2 columns named like"):
        read(twice(0.25))


@pytest.mark.parametrize("row", ["{},{},{}", "{}, {}, {}", "  {}\t {}\t{}\t", " {}   {} {}", "{};{};{}"])
def test_a_table_with_no_header(read, row):
    text = "% from the rig\n" + "".join(row.format(at / 2, at / 4, at / 8) + "\n" for at in range(ROWS))
    text = text.replace(".", ",") if ";" in row else text
    corpus = read(text, no_header=True, time="1", observation=["3"], action=["2"])
    assert shape(corpus) == ([59], 0.5)
    assert corpus.samples[0].observations[:, 0].tolist() == [at / 8 for at in range(ROWS)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'#ROSBAG V2.0\nE\0\0\0"\x12', "a ROS bag"),
        (b"\x89MCAP0\r\n\x01", "an MCAP file"),
        (b"SQLite format 3\0", "a ROS bag"),
        (gzip.compress(b"x,u\n1,2\n", mtime=0), "gzip"),
        (zipfile.stringFileHeader + b"xl/", "workbook"),
        (b'LOG 1\n\x01\0\0\x02"\n', "binary"),
    ],
)
def test_a_file_that_is_no_table_is_named_for_what_it_is(read, content, message):
    with pytest.raises(RhoplanError, match=message):
        read(content)


def test_so_is_a_bags_folder(tmp_path):
    (tmp_path / "metadata.yaml").touch()
    (tmp_path / "run_0.db3").write_bytes(b"SQLite format 3\0")
    with pytest.raises(RhoplanError, match="damaged, or is not a ROS bag"):
        read_corpus([tmp_path], LogOptions(), None)


def test_only_cells_that_are_kept_count_as_filled_in(read):
    rows = np.arange(ROWS)
    hole = np.where(((rows >= 10) & (rows < 16)) | (rows == 30), np.nan, rows / 8)
    interpolated, held, dropped = read({"time": rows / 10, "x": hole, "u": hole}).warnings
    assert all("row 32" in warning and "(1 in all)" in warning for warning in (interpolated, held))
    assert "row 12" in dropped and "(6 in all)" in dropped


def swings(count, steps, gain=0.0, dither=2.0, noise=0.0):
    """A pendulum from random starts. Row t has the action that was taken from its observation."""
    rng, rows = np.random.default_rng(0), []
    for episode in range(count):
        angle, speed = rng.uniform(-3, 3), rng.uniform(-1, 1)
        for step in range(steps):
            seen = np.array([wrap(angle), speed]) + noise * rng.normal(size=2)
            torque = -gain * seen.sum() + rng.uniform(-dither, dither)
            rows.append((episode, step / 20, *seen, torque, -(angle**2)))
            speed += 0.05 * (3 * torque - 10 * np.sin(angle) - 0.3 * speed)
            angle += 0.05 * speed
    return dict(zip(("episode", "time", "x", "v", "u", "r"), np.array(rows).T, strict=True))


PENDULUM = {"observation": ["x", "v"], "angle": ["x"], "reward": "r"}


@pytest.mark.parametrize("gain", [0, 1])
@pytest.mark.parametrize("clock", ["time", "unused"])
def test_observations_logged_after_their_action_are_noticed_and_put_right(read, gain, clock):
    right = swings(10, 60, gain)
    right[clock] = right.pop("time") if clock == "time" else 0 * right.pop("time")
    first = np.diff(right["episode"], prepend=-1) != 0
    late = right | {name: np.where(first, 0, np.roll(right[name], 1)) for name in "ur"}
    assert "--observation-after-action" in " ".join(read(late, **PENDULUM).warnings)
    late["u"][first] = np.nan  # Nothing ran before a reset.
    found, expected = read(late, **PENDULUM, observation_after_action=True), read(right, **PENDULUM)
    assert found.warnings == expected.warnings == []
    for one, other in zip(found.samples, expected.samples, strict=True):
        for part in ("observations", "actions", "rewards"):
            np.testing.assert_array_equal(getattr(one, part), getattr(other, part))


@pytest.mark.parametrize(("dither", "noise"), [(0, 0), (0, 0.05), (0.05, 0.05), (1, 0.05)])
def test_feedback_is_not_mistaken_for_that(read, dither, noise):
    assert "after-action" not in " ".join(read(swings(10, 60, 2, dither, noise), **PENDULUM).warnings)


def test_a_fast_speed_is_not_called_an_angle(read):
    rng, speed, rows = np.random.default_rng(0), 0.0, []
    for push in np.repeat(rng.normal(size=100), 10):
        rows.append((speed, push))
        speed += 0.5 * push - 0.003 * speed * abs(speed) - 0.02 * speed
    speeds, pushes = np.array(rows).T
    assert np.ptp(speeds) > 6 * np.pi
    assert (
        read(
            {"x": speeds, "heat": np.cumsum(np.minimum(speeds**2, 9) - 6), "u": pushes}, observation=["x", "heat"]
        ).warnings
        == []
    )


def test_resets_that_nothing_marks_start_new_episodes(read):
    log = {name: values for name, values in swings(6, 100).items() if name != "episode"}
    log["time"] = np.arange(600) / 20
    corpus = read(log, **PENDULUM)
    assert shape(corpus) == ([99] * 6, 0.05)
    (warning,) = corpus.warnings
    assert "step 99: the observation jumps" in warning and "--keep-jumps" in warning
    assert shape(read(log, **PENDULUM, keep_jumps=True)) == ([599], 0.05)


def test_a_reset_of_the_position_alone_is_cut_and_a_bounce_is_not(read):
    rng, x, v, rows = np.random.default_rng(0), 1.0, 0.0, []
    for push in rng.uniform(-3, 3, 1500):
        rows.append((x, v, push))
        v += 0.02 * (push - 9.8)
        x += 0.02 * v
        x, v = (-x, 4.0) if x < 0 else (x, v)
    x, v, u = np.array(rows).T
    assert shape(read({"x": x, "v": v, "u": u}, observation=["x", "v"]))[0] == [1499]
    moved = {"x": x + np.arange(1500) // 500, "v": v, "u": u}
    assert shape(read(moved, observation=["x", "v"]))[0] == [499] * 3


def test_a_sudden_answer_after_a_dead_time_is_no_reset(read):
    rng = np.random.default_rng(0)
    pushes = np.repeat(rng.uniform(-1, 1, 40), 50)
    assert shape(read({"x": np.roll(pushes, 7) + 0.005 * rng.normal(size=2000), "u": pushes}))[0] == [1999]


def test_no_model_is_built_from_rows_that_seem_out_of_step(tmp_path):
    log = swings(10, 60)
    pl.DataFrame(log | {"u": np.roll(log["u"], 1)}).write_csv(tmp_path / "late.csv")
    arguments = ["collect", tmp_path / "late.csv", "--observation", "x,v", "--action", "u", "--out", tmp_path / "m"]
    assert "--observation-before-action" in refusal("rhoplan-train", *arguments)
    for order in ("before", "after"):
        assert train(*arguments, f"--observation-{order}-action", "--json")["transitions"] > 500
    assert "not both" in refusal(
        "rhoplan-train", *arguments, "--observation-after-action", "--observation-before-action"
    )


def test_integer_actions_are_warned_of_unless_they_count_something_continuous(read):
    log = swings(4, 60)
    assert "integer values, from -1 to 1" in read(log | {"u": np.round(log["u"]).clip(-1, 1)}, **PENDULUM).warnings[0]
    assert read(log | {"u": np.round(1500 + 200 * log["u"])}, **PENDULUM).warnings == []


def test_actions_keep_their_names(read):
    log = swings(1, 60)
    log |= {"m[0]": log["u"], "M[1]": log["r"]}
    assert read(log, action=["U", "m"]).dataset().interface.action_names == ("U", "m[0]", "m[1]")


def d4rl(folder, log, **arrays):
    seen = np.column_stack([log["x"], log["v"]])
    with h5py.File(folder / "set.hdf5", "w") as file:
        file.update(
            {"observations": seen, "actions": log["u"], "rewards": log["r"], "terminals": 0 * log["r"]} | arrays
        )
    return read_corpus([folder], LogOptions(angle=["observation[0]"]), None)


def test_d4rl_is_cut_at_a_time_limit_that_has_no_flag(tmp_path):
    corpus = d4rl(tmp_path, swings(12, 50))
    assert shape(corpus)[0] == [49] * 12
    assert len(corpus.warnings) == 1 and "every 50 rows" in corpus.warnings[0]


@pytest.mark.parametrize("run", [1, 5])
def test_terminals_that_mark_success_without_a_reset_keep_their_rewards(tmp_path, run):
    log = swings(4, 100)
    success = (np.arange(400) % 50 >= 30) & (np.arange(400) % 50 < 30 + run)
    corpus = d4rl(tmp_path, log, rewards=1.0 * success, terminals=success, timeouts=np.arange(400) % 100 == 99)
    assert [(len(each), each.rewards.sum(), each.terminated) for each in corpus.samples] == [(99, 2 * run, False)] * 4


def test_a_reward_that_comes_only_with_a_real_termination_is_kept(tmp_path):
    ends = np.arange(400) % 100 == 99
    corpus = d4rl(tmp_path, swings(4, 100), rewards=1.0 * ends, terminals=ends, timeouts=0 * ends)
    assert [(len(each), each.rewards[-1], each.terminated) for each in corpus.samples] == [(99, 1, True)] * 4


def test_arrays_with_no_rows(tmp_path):
    with pytest.raises(RhoplanError, match=r"set\.hdf5 has no rows"):
        d4rl(tmp_path, {name: np.empty(0) for name in "xvur"})
    np.savez(tmp_path / "a.npz", obs=np.empty((0, 2)), acts=np.empty((0, 1)), indices=np.empty(0, int))
    with pytest.raises(RhoplanError, match=r"a\.npz has no rows"):
        read_corpus([tmp_path / "a.npz"], LogOptions(), None)


def test_arrays_are_shifted_too():
    corpus = read_corpus([FIXTURES / "imitation.npz"], LogOptions(observation_after_action=True), None)
    first = corpus.samples[0]
    assert (first.observations[:, 1].tolist(), first.rewards.tolist()) == ([0, 1, 2, 3], [1, 2, 3])


def test_a_lerobot_feature_of_two_dimensions(tmp_path):
    shutil.copytree(FIXTURES / "lerobot_v3", tmp_path / "set")
    (path,) = (tmp_path / "set/data").rglob("*.parquet")
    frame = pl.read_parquet(path.read_bytes())
    grid = pl.Series("grid", [[[row, 1.0, 2.0], [3.0, 4.0, 5.0]] for row in map(float, range(len(frame)))])
    # As Hugging Face's `datasets` stores an Array2D.
    kind = pl.Extension("datasets.features.features.Array2DExtensionType", grid.dtype, json.dumps([[2, 3], "float64"]))
    frame.with_columns(grid.ext.to(kind)).write_parquet(path)
    without = read_corpus([tmp_path], LogOptions(), None)
    assert (without.interface.observation_size, without.interface.action_names) == (2, ("motor",))
    flattened = read_corpus([tmp_path], LogOptions(observation=["grid"]), None)
    assert flattened.samples[0].observations[2].tolist() == [2, 1, 2, 3, 4, 5]
