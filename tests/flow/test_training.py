"""`rhoplan-train flow`, its table reader, and the command that writes the replication page."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from typer.testing import CliRunner

from rhoplan import terminal
from rhoplan.bundle.store import read_bundle
from rhoplan.engine.flow import FlowEngine, InferRequest
from rhoplan.engine.messages import Limits
from rhoplan.errors import RhoplanError
from rhoplan.flow import uniform_grid
from rhoplan.runtime.graph import Graph, RuntimeOptions
from rhoplan_training.models.flow.build import export
from rhoplan_training.models.flow.command import flow
from rhoplan_training.models.flow.examples import TOYS, toy
from rhoplan_training.models.flow.network import LeapfrogClassifier
from rhoplan_training.models.flow.recipe import Recipe
from rhoplan_training.models.flow.table import read_examples
from rhoplan_training.research.flow import replicate
from rhoplan_training.research.flow.measure import Run
from rhoplan_training.research.flow.page import write_page
from rhoplan_zoo import BUNDLES

DOCS = Path(__file__).parents[2] / "docs"
CLEAN = "a,b,label\n1.5,20,up\n2.5,10,down\n0.5,40,up\n3.5,30,down\n"


def train(*arguments):
    app = terminal.make_app("")
    app.command()(flow)
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def saved(folder, text):
    path = folder / "table.csv"
    path.write_text(text, encoding="utf-8")
    return path


def test_a_table_with_text_labels_becomes_a_model_that_returns_them(tmp_path):
    centres = {"rosé": [0, 1e4, 0.01], "[red]": [5, 1e4, 0.02], "white, dry": [0, 2e4, 0.03]}
    rng = np.random.default_rng(0)
    rows = [
        f'"{name}",' + ",".join(map(str, rng.normal(centre, [0.3, 500, 0.001]))) + ",7"
        for name, centre in centres.items()
        for _ in range(20)
    ]
    table = saved(tmp_path, "\n".join(["Kind,acid,sugar,salt,constant", *rows]))
    report = json.loads(train(table, "--out", tmp_path / "wines", "--label", "kind", "--updates", 40, "--json"))
    assert report["features"] == ["acid", "sugar", "salt", "constant"]
    assert (report["training_rows"], report["heldout_rows"], report["heldout_accuracy"]) == (48, 12, 1)

    engine = FlowEngine(read_bundle(tmp_path / "wines"), RuntimeOptions(), Limits())
    request = InferRequest(model="wines", inputs=[[*centre, 7] for centre in centres.values()], tol=0.03)
    assert [result.label for result in engine.infer(request).results] == list(centres)


def test_the_graphs_and_the_served_grid_compute_what_was_trained():
    torch.manual_seed(0)
    network, inputs = LeapfrogClassifier(3, 5, Recipe(relief=0.2)), torch.randn(8, 3)
    encoder, force, readout = (
        Graph(export(network), name, RuntimeOptions()) for name in ("encoder", "force", "readout")
    )
    end = uniform_grid(lambda q, _: force(q), *np.hsplit(encoder(inputs.numpy()), 2), 6.0, 16)
    assert np.allclose(readout(np.hstack([end.q, end.p])), network(inputs).detach().numpy(), atol=1e-4)


def test_a_seed_gives_one_set_of_weights(tmp_path):
    def weights(seed):
        train("rings", "--out", tmp_path / "rings", "--updates", 2, "--seed", seed)
        return read_bundle(tmp_path / "rings").files["weights.bin"]

    assert weights(1) == weights(1) != weights(2)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        "\ufeff" + CLEAN.replace("label", " Label ").replace("\n", "\r\n"),
        "Trials of May\n\n" + CLEAN.replace("down\n", "down \n\n"),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    examples = read_examples(saved(tmp_path, text), None, None)
    assert (examples.features, examples.labels) == (("a", "b"), ("down", "up"))
    assert examples.inputs.tolist() == [[1.5, 20], [2.5, 10], [0.5, 40], [3.5, 30]]
    assert examples.classes.tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("up", "down", "labels"),
    [("10", "9", (9, 10)), ("1.0", "-1.0", (-1, 1)), ("007", "7", ("007", "7")), ("a", "A", ("A", "a"))],
)
def test_labels_are_whole_numbers_only_when_all_are(tmp_path, up, down, labels):
    assert read_examples(saved(tmp_path, CLEAN.replace("up", up).replace("down", down)), None, None).labels == labels


def test_features_are_taken_in_the_order_named(tmp_path):
    examples = read_examples(saved(tmp_path, CLEAN), None, ["B", "a"])
    assert (examples.features, examples.inputs[0].tolist()) == (("b", "a"), [20, 1.5])


def test_two_encodings_of_an_accent_are_one_label(tmp_path):
    text = CLEAN.replace("20,up", "20,ros\u00e9").replace("40,up", "40,rose\u0301")
    assert read_examples(saved(tmp_path, text), None, None).labels == ("down", "rosé")


def test_a_label_with_one_row_is_pointed_out(tmp_path, capsys):
    read_examples(saved(tmp_path, CLEAN + "1.5,20,up\n2.5,10,dwon\n"), None, None)
    assert "may be misspelt: 'dwon'" in capsys.readouterr().err


def test_a_column_of_row_numbers_is_pointed_out(tmp_path, capsys):
    read_examples(saved(tmp_path, "id,a,label\n1,5,x\n2,3,x\n3,9,y\n4,1,y\n"), None, None)
    assert "column 'id' counts the rows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (CLEAN.replace("label", "kind"), [], "with --label.* has: 'a', 'b', 'kind'"),
        (CLEAN, ["--label", "colour"], "no column 'colour'"),
        (CLEAN, ["--label", "a", "--features", "b"], "4 different value"),
        (CLEAN, ["--features", "a,label"], "not 'label', the label"),
        (CLEAN.replace("down", "up"), [], "1 different value"),
        (CLEAN.replace("10", "ten"), [], "row 3, column 'b': 'ten' is not a finite number.*--features"),
        (CLEAN.replace("10", ""), [], "row 3, column 'b': the cell is empty"),
        (CLEAN.replace("10", "1e300"), [], "row 3, column 'b': the cell is beyond float32"),
        (CLEAN.replace("40,up", "40,"), [], "row 4, column 'label': the label is empty"),
        (CLEAN.replace("40,up", "40,Up"), [], "row 4.*'Up' and the earlier 'up' differ only in case"),
        (CLEAN.replace("40,up", "40,up."), [], "row 4.*Spell one class one way"),
    ],
)
def test_a_bad_table_is_refused_with_the_place_and_nothing_is_written(tmp_path, text, flags, cause):
    with pytest.raises(RhoplanError, match=cause):
        train(saved(tmp_path, text), "--out", tmp_path / "model", *flags)
    assert not (tmp_path / "model").exists()


def test_an_unknown_source_is_answered_with_the_toys(tmp_path):
    with pytest.raises(RhoplanError, match="'moon' is neither a file nor one of moons, rings, spirals"):
        train("moon", "--out", tmp_path / "model")


@pytest.mark.parametrize("name", TOYS)
def test_the_zoo_was_trained_with_the_default_recipe_on_its_toy(name):
    manifest, training = read_bundle(BUNDLES / name).manifest, toy(name, 0)[0]
    assert manifest.provenance.config == Recipe().model_dump()
    assert manifest.normalisation.mean == pytest.approx(training.inputs.mean(axis=0))


def test_the_committed_page_is_what_its_results_give():
    results = json.loads((DOCS / "results/flow.json").read_text())
    runs = {name: [Run(**run) for run in results["runs"] if run["data"] == name] for name in TOYS}
    assert write_page(runs, Recipe(**results["recipe"])) == (DOCS / "research/flow-replication.md").read_text("utf-8")


def test_one_command_writes_the_page_and_its_figures(tmp_path, monkeypatch):
    monkeypatch.setattr(replicate.figures, "_MAP_POINTS", 16)
    replicate.replicate(out=tmp_path, work=tmp_path / "work", seeds=1, updates=2)
    page = (tmp_path / "research/flow-replication.md").read_text("utf-8")
    figures = [f"figures/{path.name}" for path in (tmp_path / "research/figures").iterdir()]
    assert len(figures) == 3 and all(f"]({figure})" in page for figure in figures)
    runs = json.loads((tmp_path / "results/flow.json").read_text())["runs"]
    assert [(run["data"], len(run["tolerances"])) for run in runs] == [(name, 5) for name in TOYS]
