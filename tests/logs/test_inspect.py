"""Tables through the command, as a user meets them."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.command import inspect

app = typer.Typer()
app.command()(inspect)

COLUMNS = ["--observation", "pos,vel", "--action", "u"]
STEPS = range(80)


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture
def inspected(tmp_path):
    def inspected(text, *flags):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return json.loads(run(tmp_path / "log.csv", *COLUMNS, *flags, "--json"))

    return inspected


def log(time=lambda step: f"{step * 0.05:.2f}", name="time"):
    return f"{name},pos,vel,u\n" + "".join(f"{time(step)},{step / 4},{step % 3},{step / 8}\n" for step in STEPS)


def date(step):
    return datetime(2026, 12, 31, 23, 59, 58) + timedelta(milliseconds=50 * step)


def test_the_clean_table(inspected):
    result = inspected(log())
    assert (result["episodes"], result["transitions"], result["period_s"]) == (1, 79, 0.05)
    assert result["observation_mean"] == [79 / 8, 79 / 80]
    assert result["action_mean"] == [78 / 16]  # The last row's action has no outcome.


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        (log().replace(",", ";").replace(".", ","), ""),
        ("\ufeff" + log().replace("\n", "\r\n"), ""),
        ("Pendulum, run 3\n# by the night shift\n" + log().replace("\n", "\n\n,,,\n# tick\n"), ""),
        (log().replace("time,pos,vel,u", " Time , POS,Vel ,U"), "--time time"),
        (log(lambda step: 50 * step), "--time-unit ms"),
        (log(lambda step: 50 * step, "time_ms"), ""),
        (log(lambda step: 50_000 * step, "Stamp [µs]"), "--time stamp[µs]"),
        (log(lambda step: 50_000_000 * step, "%time"), ""),
        (log(lambda step: 1.7e9 + 0.05 * step, "__time"), ""),
        (log(lambda step: 17 * 10**11 + 50 * step), ""),
        (log(lambda step: 17 * 10**14 + 50_000 * step), ""),
        (log(lambda step: 17 * 10**17 + 50_000_000 * step), ""),
        (log(lambda step: date(step).isoformat()), ""),
        (log(lambda step: f"{date(step)}Z"), ""),
        (log(lambda step: f"{date(step).isoformat()}+0530"), ""),
        (log(lambda step: (date(step) - timedelta(hours=14)).time()), ""),
        (log(lambda step: 0.05 * step + 0.002 * (step % 2) * (step < 79)), ""),
        (log(lambda step: "x", "note"), "--sample-period 0.05"),
    ],
    ids=lambda value: value[:25],
)
def test_the_same_table_saved_another_way_gives_the_same_result(inspected, text, flags):
    assert inspected(text, *flags.split()) == inspected(log())


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (log(lambda step: 50 * step), "", "advances by 50 a row.*--time-unit"),
        (log(lambda step: f"01/02/2026 10:00:{step / 2:04.1f}"), "", "row 2, column 'time'.*ISO date"),
        (log(lambda step: ""), "", "row 2, column 'time': the whole column is empty"),
        (log(lambda step: -step / 20), "", "row 3, column 'time': time runs backwards"),
        (log(lambda step: step // 4 / 10), "", "60 rows repeat the time"),
        (log().replace("vel", "speed"), "", "no column 'vel'. It has: 'time', 'pos', 'speed', 'u'"),
        (log().replace(",1.25,", ",1.2.5,"), "", r"log\.csv, row 7, column 'pos': '1\.2\.5'"),
        (log(name="n").replace(",1.25,", ",,"), "", "row 7, column 'pos': the value is missing"),
        (log(lambda step: step % 2, "episode"), "", "Sort the rows by episode"),
        (log(), "--reward u", "'u' is named twice"),
        (log(), "--angle theta", "'theta' is not among the observations. They are: 'pos', 'vel'"),
        (log(), "--action-low 0,1", "2 numbers, but there are 1 actions"),
        (log(), "--action-low 3 --action-high 2", "above its upper bound"),
        (log(), "--action-high nan", "action_high"),
        (log(), "--time-unit weeks", "time_unit"),
        (log(), "--decision-period 0.01", "cannot hold 1 samples of 50 ms"),
        (log(name="n"), "--decision-period 0.1", "has no clock"),
    ],
    ids=lambda value: value[:25],
)
def test_a_mistake_gets_a_message_that_names_it(inspected, text, flags, message):
    with pytest.raises(RhoplanError, match=message):
        inspected(text, *flags.split())


def test_a_table_without_column_flags_lists_its_columns(tmp_path):
    (tmp_path / "log.csv").write_text(log())
    with pytest.raises(RhoplanError, match=r"--observation.*It has: 'time', 'pos', 'vel', 'u'"):
        run(tmp_path / "log.csv")


def test_too_little_data_is_still_described(inspected):
    result = inspected("pos,vel,u\n1,2,3\n4,5,6\n7,8,9\n")
    assert result["transitions"] == 2
    assert "`build` will refuse this: too little data" in result["warnings"][-1]


def test_names_stay_text_in_the_terminal(tmp_path):
    (tmp_path / "log.csv").write_text(log().replace("pos", "[/bold]"))
    shown = run(tmp_path / "log.csv", "--observation", "[/bold]", "--observation", "vel", "--action", "u")
    assert "[/bold]" in shown
    assert "50 ms" in shown


def test_an_environment_is_sampled():
    pytest.importorskip("gymnasium")
    result = json.loads(run("gym:Pendulum-v1", "--action-repeat", 2, "--json"))
    assert (result["transitions"], result["period_s"], result["decision_period_s"]) == (600, 0.05, 0.1)
    assert np.abs(result["action_mean"]) < 0.2
