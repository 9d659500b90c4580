"""Flow networks against an MLP on scikit-learn's wine and digits, with text labels. Too slow for the suite.

    python tests/flow/real_tables.py [SEED ...]

Each table is saved as a CSV file and trained as `rhoplan-train flow` does. Both models get the same rows.
"""

import contextlib
import csv
import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_wine
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rhoplan.bundle.store import read_bundle
from rhoplan.engine.flow import FlowEngine, InferRequest
from rhoplan.engine.messages import Limits
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_training.models.flow.command import HELDOUT_SHARE, flow
from rhoplan_training.models.flow.table import read_examples

TABLES = {
    "wine": (load_wine, ["class_0", "class_1", "class_2"]),
    "digits": (load_digits, ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]),
}


def save(name, folder):
    load, words = TABLES[name]
    data, path = load(), folder / f"{name}.csv"
    with path.open("w", newline="") as file:
        rows = ([*row, words[index]] for row, index in zip(data.data.tolist(), data.target, strict=True))
        csv.writer(file).writerows([[*data.feature_names, "label"], *rows])
    return path


def accuracies(path, seed):
    """Held out: the MLP, then the flow network on its trained grid and by step doubling."""
    training, heldout = read_examples(path, None, None).split(HELDOUT_SHARE, seed)
    mlp = make_pipeline(StandardScaler(), MLPClassifier(max_iter=2000, random_state=seed))
    scores = [mlp.fit(training.inputs, training.classes).score(heldout.inputs, heldout.classes)]

    with contextlib.redirect_stdout(sys.stderr):
        flow(str(path), out=path.with_suffix(""), seed=seed)
    engine = FlowEngine(read_bundle(path.with_suffix("")), RuntimeOptions(), Limits())
    expected = np.array(heldout.labels)[heldout.classes]
    for tol in (None, 0.03):
        reply = engine.infer(InferRequest(model=path.stem, inputs=heldout.inputs.tolist(), tol=tol))
        scores.append(np.mean([result.label for result in reply.results] == expected))
    return scores


if __name__ == "__main__":
    seeds = [int(seed) for seed in sys.argv[1:]] or [0, 1, 2]
    print("| Table | MLP | Flow, trained grid | Flow, tol 0.03 |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name in TABLES:
            scores = 100 * np.array([accuracies(save(name, Path(folder)), seed) for seed in seeds])
            cells = (f"{each.mean():.1f}% ({', '.join(f'{one:.1f}' for one in each)})" for each in scores.T)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
