"""`improve` on logs: what it learns, what it says of the result, and what it refuses."""

import json
import shutil
import threading

import numpy as np
import pytest

import rhoplan
from commands import refusal, train
from kills import Killed, kill_after
from lift import run, write_log
from plants import imported, linear_graph
from rhoplan.bundle.store import read_bundle
from rhoplan.server.child import child_server
from rhoplan_client import Client
from rhoplan_training.models.state import fit
from rhoplan_training.rounds import improvement
from rhoplan_training.rounds.ledger import heldout_of
from servers import until


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def median_surprise(folder, episode):
    model, (seen, taken) = rhoplan.load(folder), (episode.observations.tolist(), episode.actions.tolist())
    small = {"goal": [0, 0], "candidates": 2, "iterations": 1, "horizon": 1}
    plans = [
        model.plan(seen[now], history=seen[now - 9 : now], past_actions=taken[now - 9 : now], **small)
        for now in range(10, 110)
    ]
    return np.median([plan.surprise for plan in plans])


def rows_of(episodes):
    return {row.astype(np.float32).tobytes() for episode in episodes for row in episode.observations[1:]}


def test_it_learns_a_load_from_a_plain_table_and_is_no_longer_surprised(built, loaded):
    folder, _, result = loaded
    assert result["written"] and result["changed"]
    assert result["new_heldout"]["ratio"] < 0.2 and result["old_heldout"]["ratio"] > 3
    assert "the robot seems to have changed" in result["warnings"][0]
    heavy, light = run(7, load=1.0), run(7)
    assert median_surprise(built, heavy) > 3
    assert 0.6 < median_surprise(folder, heavy) < 1.4
    assert median_surprise(folder, light) > 3
    assert not folder.with_name("loaded.run").exists()


def test_one_reading_of_9999_does_not_spoil_it(built, tmp_path):
    lines = write_log(tmp_path / "log.csv", seed=1, load=1.0, decisions=1200).read_text().splitlines()
    time, _, *rest = lines[300].split(",")
    lines[300] = ",".join([time, "9999", *rest])
    (tmp_path / "log.csv").write_text("\n".join(lines))
    result = train("improve", built, tmp_path / "log.csv", "--out", tmp_path / "new", "--json")
    assert result["new_heldout"]["ratio"] < 0.2 and read_bundle(tmp_path / "new").manifest.extent.high[0] < 10


def test_the_manifest_is_true_of_the_new_weights_and_keeps_its_units(built, loaded):
    old, new = read_bundle(built).manifest, read_bundle(loaded[0]).manifest
    for frozen in ("interface", "normalisation", "goal_units", "state", "search"):
        assert getattr(new, frozen) == getattr(old, frozen)
    assert new.extent.low[0] < old.extent.low[0] and new.extent.high[0] == old.extent.high[0]
    diagnosis = rhoplan.load(loaded[0]).diagnose()
    assert len(old.twins) > 1 and len(new.twins) == 1 and diagnosis.regime == "undetermined"
    assert new.twins[0].rho == pytest.approx(diagnosis.rho)


def test_a_narrow_log_of_a_changed_robot_still_teaches_the_whole_range(built, tmp_path):
    log = write_log(tmp_path / "calm.csv", seed=2, load=1.0, reach=0.05)
    train("improve", built, log, "--out", tmp_path / "new")
    assert median_surprise(tmp_path / "new", run(7, load=1.0)) < 2


@pytest.mark.parametrize("again", ["alone", "copied and grown", "with the first log"])
def test_nothing_that_was_held_out_is_ever_trained_on(built, loaded, tmp_path, monkeypatch, again):
    folder, log, _ = loaded
    sources = {
        "alone": [log],
        "copied and grown": [shutil.copy(log, tmp_path / "a.csv"), write_log(tmp_path / "b.csv", seed=3, load=1.0)],
        "with the first log": [log, built.with_name("first.csv")],
    }[again]
    taught = []

    def spy(bundle, experience, *arguments, **options):
        taught.extend(experience.episodes)
        raise Killed

    monkeypatch.setattr(improvement, "LaterRound", spy)
    with pytest.raises(Killed):
        train("improve", folder, *sources, "--out", tmp_path / "new")
    first, second = (rows_of(heldout_of(read_bundle(each))) for each in (built, folder))
    assert len(rows_of(taught)) > 400 and not first & second
    assert not rows_of(taught) & (first | second)


def test_more_of_the_same_robot_is_no_better_and_writes_nothing(lift, tmp_path):
    before, log = contents(lift), write_log(tmp_path / "same.csv", seed=4)
    for out in (lift, tmp_path / "new"):
        message = refusal("rhoplan-train", "improve", lift, log, "--out", out)
        assert "no better on the new held-out episodes" in message and "Nothing was written" in message
    assert contents(lift) == before and sorted(path.name for path in tmp_path.iterdir()) == ["models", "same.csv"]


def test_a_log_far_outside_the_old_data_is_warned_of(built, tmp_path):
    log = write_log(tmp_path / "sunk.csv", seed=1, load=6.0)
    result = train("improve", built, log, "--steps", 5, "--out", tmp_path / "new", "--json")
    assert "z" in result["unfamiliar"] and "Check the units" in result["warnings"][-1]


def test_a_killed_run_harms_nothing_and_resumes_to_the_same_weights(lift, loaded, monkeypatch):
    before, command = contents(lift), ["improve", lift, loaded[1], "--out", lift]
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_after(patch, fit, 40)
        train(*command)
    assert contents(lift) == before
    steps, batch = [], fit.Sampler.batch
    monkeypatch.setattr(fit.Sampler, "batch", lambda *given: steps.append(given[2]) or batch(*given))
    train(*command)
    assert steps == list(range(40, 60))
    assert contents(lift)["weights.bin"] == contents(loaded[0])["weights.bin"]


def test_a_server_takes_up_the_bundle_written_over_its_own_with_no_failed_request(lift, loaded):
    versions, failures, stop = [], [], threading.Event()
    with (
        child_server(lift.parent, ["--workers", "1"], {"RHOPLAN_API_KEY": ""}) as server,
        Client(server.url, timeout_s=60) as client,
    ):

        def ask():
            while not stop.wait(0.02):
                try:
                    versions.append(client.plan([0, 0], "lift", goal=[1, 0], candidates=4, iterations=1).version)
                except Exception as error:
                    failures.append(error)

        (asking := threading.Thread(target=ask)).start()
        try:
            old = until(lambda: versions and versions[0])
            new = train("improve", lift, loaded[1], "--out", lift, "--json")["version"]
            until(lambda: new in versions)
        finally:
            stop.set()
            asking.join()
    assert not failures and list(dict.fromkeys(versions)) == [old, new]


def record(model, folder, episode):
    with rhoplan.load(model).controller(record=folder, goal=[0, 0], candidates=2, iterations=1) as controller:
        for observation in episode.observations:
            controller.act(observation)
    return next(folder.glob("*.csv"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"period_s": 0.05}, "a period of 50 ms, but the model's decisions last 100 ms"),
        ({"period_s": 0.2}, "a period of 200 ms, but the model's decisions last 100 ms"),
        ({"observation": {"v": [], "z": []}}, "observes v, z (2 numbers), but the model observes z, v"),
        ({"observation": {"x": [], "v": []}}, "observes x, v (2 numbers), but the model observes z, v"),
        ({"action_names": ["torque"]}, "has the actions torque, but the model has force"),
    ],
)
def test_a_recording_of_another_robot_is_refused_with_the_difference(built, tmp_path, change, message):
    file = record(built, tmp_path / "recorded", run(0, 5))
    mark, _, rest = file.read_text().partition("{")
    about, header, rows = rest.split("\n", 2)
    about = json.loads("{" + about) | change
    header = ",".join(["time_s", *about["observation"], *about["action_names"], *header.split(",")[4:]])
    file.write_text(f"{mark}{json.dumps(about)}\n{header}\n{rows}")
    said = refusal("rhoplan-train", "improve", built, file.parent, "--out", tmp_path / "new")
    assert message.replace("'", "") in said.replace("'", "") and file.name in said


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"period": 0.05}, [], "To resample it, give --decision-period 0.1"),
        ({"period": 0.2}, ["--decision-period", 0.1], "cannot hold"),
        ({"header": "time,height,v,force"}, [], "height"),
        ({}, ["--observation", "z"], "(1 numbers), but the model observes"),
        ({}, ["--observation", "v,z"], "but the model observes"),
        ({"reach": 100}, [], "the model's bounds are -3 and 3"),
        ({"decisions": 20}, [], "too little data"),
        ({}, ["--rounds", 2], "are for an environment"),
        ({}, ["gym:Pendulum-v1"], "but not both"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(built, tmp_path, options, flags, message):
    log = write_log(tmp_path / "log.csv", seed=1, **options)
    assert message in refusal("rhoplan-train", "improve", built, log, *flags, "--out", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_faster_table_with_other_names_is_used_when_described(built, tmp_path):
    log = write_log(tmp_path / "log.csv", header="time,height,speed,u", seed=1, load=1.0, period=0.05)
    flags = ["--observation", "height,speed", "--action", "u", "--decision-period", 0.1, "--steps", 20]
    result = train("improve", built, log, *flags, "--out", tmp_path / "new", "--json")
    assert result["new_heldout"]["ratio"] < 0.3
    assert 280 < result["training_decisions"] + result["new_heldout"]["decisions"] <= 300


def test_a_model_that_rhoplan_did_not_train_is_refused_with_the_reason(loaded, tmp_path):
    own = imported(tmp_path / "own", linear_graph(tmp_path / "plant.onnx"))
    assert "was imported" in refusal("rhoplan-train", "improve", own, loaded[1], "--out", tmp_path / "new")
    assert "is a flow model" in refusal("rhoplan-train", "improve", "moons", loaded[1], "--out", tmp_path / "new")
