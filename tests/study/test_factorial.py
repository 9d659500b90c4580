"""Studies with factors: their runs, their arithmetic, and one through the command in stacks."""

import json
import math
from statistics import fmean

import pytest

from commands import train
from made_up_runs import run
from rhoplan_training.config import make_config
from rhoplan_training.research.study.config import read_study, runs_of
from rhoplan_training.research.study.factorial import effect, ranked
from rhoplan_training.research.study.published import CARTPOLE, CHEETAH, Cell
from rhoplan_training.research.study.records import Results

TWO_FACTORS = """
profile = "smoke"
settings = { fit.steps = 50, fit.checkpoints = 2, collect.decisions = 400 }
factors = { whole = { model.exits = "whole" }, raw = { model.standardise = false } }
[[runs]]
tasks = ["gym:Pendulum-v1"]
k = [1]
seeds = [0]
"""


def under(reading, *runs):
    return [each.model_copy(update={"reading": reading}) for each in runs]


def test_the_screen_is_balanced_and_sees_two_tasks_alone():
    study = read_study("readings")[1]
    runs = runs_of(study)
    assert len(runs) == 128 and {each.task for each in runs} == {CARTPOLE, CHEETAH}
    for factor in study.factors:
        assert sum(factor in each for each in study.readings) == 16
    first = make_config("paper-v1")
    for each in runs:
        model, fit = each.settings.model, each.settings.fit
        on = {
            "whole": model.exits != first.model.exits,
            "cosine": fit.anneal != first.fit.anneal,
            "vicreg": fit.covariance_weight != first.fit.covariance_weight,
            "summed": fit.shallow_losses != first.fit.shallow_losses,
            "raw": model.standardise != first.model.standardise,
            "repeat": each.settings.action_repeat != first.action_repeat,
        }
        assert tuple(name for name in on if on[name]) == each.reading


def test_effects_are_recovered_from_a_made_up_law():
    runs = []
    for reading in read_study("readings")[1].readings:
        alike = ("raw" in reading) == ("summed" in reading)
        runs += under(reading, run("a", 1, (2 if "whole" in reading else 1) * (0.8 if alike else 1)))
    results, cell = Results(name="law", runs=tuple(runs)), Cell("a", 1)
    asked = ("whole",), ("raw",), ("raw", "summed"), ("whole", "raw")
    assert [effect(results, cell, *each) for each in asked] == pytest.approx([2, 1, 0.8, 1])


def test_the_nearest_healthy_reading_comes_first_whatever_other_tasks_say():
    def four(cartpole, single, healthy=True):
        ablated = run(CHEETAH, 4, 1.18, arm="first_step_only", healthy=healthy)
        return run(CARTPOLE, 1, cartpole), run(CHEETAH, 1, single), run(CHEETAH, 4, 0.85), ablated

    runs = (
        *under(("sick",), *four(2.15, 1.0, healthy=False)),
        *under((), *four(4.3, 2.3), run("walker-walk", 1, 1.67)),
        *under(("near",), *four(4.3, 0.5), run("walker-walk", 1, 99.0)),
    )
    assert list(ranked(Results(name="three", runs=runs)).items()) == [
        (("near",), pytest.approx(math.log(2) / 2)),
        ((), pytest.approx(math.log(2) / math.sqrt(2))),
        (("sick",), None),
    ]


def test_stacks_give_the_results_of_runs_made_alone(tmp_path):
    (tmp_path / "mine.toml").write_text(TWO_FACTORS)
    study = "study", tmp_path / "mine.toml", "--workers", "1", "--out"
    stacked = {
        tuple(each["reading"]): each for each in train(*study, tmp_path / "a", "--together", 4, "--json")["runs"]
    }
    train(*study, tmp_path / "b", "--only", "*/whole+raw")
    (alone,) = json.loads((tmp_path / "b/results.json").read_bytes())["runs"]
    assert stacked["whole", "raw"]["errors"] == pytest.approx(alone["errors"], rel=1e-2)
    assert (stacked["whole", "raw"]["stacked_on"], alone["stacked_on"]) == ("CPU", None)
    assert all(line in (tmp_path / "a/replication.md").read_text() for line in ("| whole × raw |", "| (none) |"))
    assert len({each["errors"]["12"] for each in stacked.values()}) == 4
    for each in (*stacked.values(), alone):
        assert list(each["checkpoints"]) == ["49", "50"] and len(set(each["checkpoints"].values())) == 2
        assert each["rho"] == pytest.approx(fmean(each["checkpoints"].values()))
