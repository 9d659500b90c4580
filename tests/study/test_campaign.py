import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from commands import refusal, train
from rhoplan.errors import RhoplanError
from rhoplan_training.research.study.backends import isolated
from rhoplan_training.research.study.config import read_study, runs_of

STORED = Path(__file__).parents[2] / "docs/results"
TINY = 'profile = "smoke"\nsettings = { fit.steps = 5, heads.steps = 2, collect.decisions = 400 }\n'
PENDULUM = '[[runs]]\ntasks = ["gym:Pendulum-v1"]\nk = [1]\n'


def written(tmp_path, text):
    (tmp_path / "mine.toml").write_text(text)
    return tmp_path / "mine.toml"


def test_smoke_runs_every_arm(smoke_study, findings_in):
    results = findings_in(smoke_study)
    runs = {(run["arm"], run["k"]): run for run in results["runs"]}
    assert list(runs) == [("standard", 1), ("standard", 4), ("first_step_only", 4), ("pixels", 1)]
    for run in runs.values():
        assert (run["task"], run["seed"], run["steps"]) == ("cartpole-swingup", 0, run["settings"]["fit"]["steps"])
        assert run["rho"] == pytest.approx(run["errors"]["2"] / run["errors"]["12"])
        assert run["horizons"]["1"]["errors"]["12"] < run["errors"]["12"] < run["horizons"]["50"]["errors"]["12"]
    standard = runs["standard", 4]
    assert standard["errors"] != runs["first_step_only", 4]["errors"]
    assert standard["errors"] != standard["observation_space"]["errors"] and 0 < standard["probe_r2"] < 1
    assert len(standard["jacobian_norms"]) == len(standard["latent_norms"]) == 6
    assert standard["planning"]["deep"] != standard["planning"]["shallow"]
    assert 0 <= standard["planning"]["calibrated"]["saved"] <= 5 / 6 and runs["standard", 1]["planning"] is None
    assert runs["pixels", 1]["observation_size"] == 3 * 64 * 64
    assert list(results["regimes"]) == list(results["gates"]["gate_b"]) == ["cartpole-swingup"]
    assert len(list(smoke_study.glob("work/*/collect-*"))) == 1  # All three twins learned from one data set.


def test_killed_halfway_it_resumes_to_the_same_results(smoke_study, findings_in, tmp_path):
    command = [Path(sys.executable).with_name("rhoplan-train"), "study", "smoke", "--out", tmp_path, "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as study:
        # The first run is in the results, and the second has trained but not yet been measured.
        while study.poll() is None and not list(tmp_path.glob("work/*/*/fit-k4-*")):
            time.sleep(0.01)
        workers = psutil.Process(study.pid).children(recursive=True)
        study.kill()
    _, alive = psutil.wait_procs(workers, timeout=10, callback=None)
    assert workers and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    assert 0 < len(findings_in(tmp_path)["runs"]) < 4
    train("study", "smoke", "--out", tmp_path)
    assert findings_in(tmp_path) == findings_in(smoke_study)


def test_results_alone_are_enough_to_skip_finished_runs_and_to_redraw(smoke_study, tmp_path):
    (tmp_path / "results.json").write_bytes((smoke_study / "results.json").read_bytes())
    assert train("study", "smoke", "--out", tmp_path, "--estimate", "--json")["runs"] == 0
    train("redraw", tmp_path / "results.json", "--out", tmp_path / "again")
    assert (tmp_path / "again/replication.md").read_text() == (smoke_study / "replication.md").read_text()
    figures = [sorted(path.name for path in each.glob("figures/*")) for each in (tmp_path / "again", smoke_study)]
    assert figures[0] == figures[1] != []


@pytest.mark.parametrize("name", ["reduced", "readings-reduced", "confirmation", "pixels"])
def test_our_stored_runs_still_count_as_finished(tmp_path, name):
    shutil.copy(STORED / f"{name}.json", tmp_path / "results.json")
    assert train("study", name, "--out", tmp_path, "--estimate", "--json")["runs"] == 0


@pytest.mark.parametrize(
    ("name", "profile", "other", "decisions"),
    [("reduced", "paper-v1", "paper", 40_000), ("confirmation", "paper", "paper-v1", 20_000)],
)
def test_a_study_goes_on_only_under_the_profile_that_it_began_with(tmp_path, name, profile, other, decisions):
    """`reduced` was run under the first reading, and `confirmation` under the one that `paper` now has."""
    shutil.copy(STORED / f"{name}.json", tmp_path / "results.json")
    study = written(
        tmp_path,
        f"""
        profile = "{profile}"
        [settings]
        collect.decisions = {decisions}
        model = {{ width = 128, encoder_width = 128, action_embedding = 32 }}
        fit = {{ steps = 3000, batch = 128, rate = 1e-3, warmup = 200, anneal = true }}
        {"heads.steps = 1000" * (name == "reduced")}
        [[runs]]
        tasks = ["finger-spin"]
        k = [1]
        """,
    )
    assert train("study", study, "--out", tmp_path, "--estimate", "--json")["runs"] == 0
    study.write_text(study.read_text().replace(f'"{profile}"', f'"{other}"'))
    assert "under other settings" in refusal("rhoplan-train", "study", study, "--out", tmp_path, "--estimate")


def test_it_survives_a_failed_run_and_never_mixes_settings(tmp_path):
    diverging = PENDULUM + "seeds = [0]\nsettings.fit.rate = 1e30\n"
    arguments = "study", written(tmp_path, TINY + diverging + PENDULUM + "seeds = [1]\n"), "--out", tmp_path / "out"
    assert "1 of 2 runs failed" in refusal("rhoplan-train", *arguments)
    before = (tmp_path / "out/results.json").read_bytes()
    results = json.loads(before)
    assert [run["seed"] for run in results["runs"]] == [1]
    assert "diverged" in results["failed"]["gym:Pendulum-v1/standard/k1/seed0"]
    cost = train(*arguments, "--estimate", "--json")
    assert cost["runs"] == 1 and 0 < cost["core_hours"] == cost["longest_hours"]

    written(tmp_path, TINY + PENDULUM + "settings.fit.steps = 6\n")
    assert "seed1 under other settings" in refusal("rhoplan-train", *arguments)
    assert (tmp_path / "out/results.json").read_bytes() == before


def test_a_run_whose_process_dies_is_an_ordinary_failure():
    with pytest.raises(RhoplanError, match="process died"):
        isolated(os._exit, 1)


def test_the_built_in_studies_have_the_runs_that_they_claim():
    paper, reduced, pixels = (runs_of(read_study(name)[1]) for name in ("paper", "reduced", "pixels"))
    assert (len(paper), len(reduced), len(pixels)) == (91, 9 * 2 * 3 + 9, 7 * 3)
    states = {(run.task, run.k, run.seed): run.settings for run in pixels if run.arm == "standard"}
    assert all(run.settings == states[run.task, run.k, run.seed] for run in pixels)
    assert {(run.task == "humanoid-walk", run.settings.fit.steps) for run in paper} == {(True, 80_000), (False, 60_000)}
    assert {(run.settings.action_repeat, run.settings.collect.decisions) for run in paper} == {(2, 40_000)}
    for single, multi in zip(reduced[:18:2], reduced[1:18:2], strict=True):
        assert single.settings.model_copy(update={"fit": multi.settings.fit}) == multi.settings
        assert single.settings.fit.model_copy(update={"k": 4}) == multi.settings.fit != single.settings.fit


def test_names_may_be_typed_in_any_case(tmp_path):
    text = 'profile = "Smoke"\n[[runs]]\ntasks = ["Walker-Walk", "dmc:walker-walk ", "gym:Pendulum-v1"]\nseeds = [0]'
    runs = runs_of(read_study(str(written(tmp_path, text)))[1])
    assert [run.env for run in runs] == 2 * ["dmc:walker-walk"] + 2 * ["gym:Pendulum-v1"]


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("", (), "runs: Field required"),
        ("[[runs]]\ntask = ['walker-walk']", (), "task: unknown field"),
        ("[[runs]]\ntasks = ['walker-wlak']", (), "no task 'walker-wlak'"),
        ("[[runs]]\ntasks = ['walker-walk']\nk = [2]", (), "1 or 4"),
        ("[[runs]]\ntasks = ['walker-walk']\nseeds = [-1]", (), "seed"),
        (f"[[runs]]\ntasks = ['walker-walk']\nseeds = {list(range(6000))}", (), "at most 10,000"),
        ("gate_1 = ['x']\n" + PENDULUM, (), "'x', which has no runs"),
        (PENDULUM + "arm = 'pixels'", (), "needs dm_control"),
        (PENDULUM + PENDULUM + "settings.fit.steps = 2", (), "listed twice"),
        (PENDULUM + "settings.fit.k = 2", (), "a study sets fit.k"),
        (PENDULUM, ("--only", "walker*"), "matches no run"),
        (TINY + PENDULUM, ("--ray", "local"), "running cluster"),
        (PENDULUM, ("--together", "8", "--estimate"), "leave out --ray and --estimate"),
        ("factors = { a = { fit.k = 2 } }\n" + PENDULUM, (), "a study sets fit.k"),
        ("factors = { a = { fit.rate = 1 }, b = { fit.rate = 2 } }\n" + PENDULUM, (), "a and b both set fit.rate"),
        ("factors = { 'a/b' = { fit.rate = 1 } }\n" + PENDULUM, (), "should match pattern"),
        ("factors = { a = { fit.rate = 1 } }\nfraction = 'half'\n" + PENDULUM, (), "three factors or more"),
        ("factors = { a = { fit.rate = 1 } }\n[planning]\n" + PENDULUM, (), "take [planning] out"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_mistake_is_named_before_any_run(tmp_path, text, flags, message):
    assert message in refusal("rhoplan-train", "study", written(tmp_path, text), "--out", tmp_path / "out", *flags)
    assert not (tmp_path / "out/work").exists()


def test_a_folder_that_is_in_use_or_holds_other_results_is_left_alone(tmp_path):
    assert "one of confirmation, paper, pixels, readings, readings-reduced, reduced, smoke" in refusal(
        "rhoplan-train", "study", "smok", "--out", tmp_path
    )
    with FileLock(tmp_path / ".lock"):
        assert "another study" in refusal("rhoplan-train", "study", "smoke", "--out", tmp_path)
    (tmp_path / "results.json").write_text('{"mine": 1}')
    assert "not a study's results" in refusal("rhoplan-train", "study", "smoke", "--out", tmp_path)
    assert (tmp_path / "results.json").read_text() == '{"mine": 1}'
