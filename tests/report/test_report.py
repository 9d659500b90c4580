"""`write_report` on the guide's bundle."""

import re
from dataclasses import replace

import numpy as np
import pytest

from rhoplan.bundle.interface import Entry
from rhoplan.bundle.store import read_bundle
from rhoplan_training.checks.report import Report, show, write_report
from rhoplan_training.episodes.logs import LogOptions, read_logs

NAME = "<script>$\\x$ 速[/b]"


@pytest.fixture(scope="module")
def built(guide):
    options = LogOptions(observation=("angle", "speed"), action=("torque",), angle=("angle",))
    return read_bundle(guide.folder / "models/pendulum"), read_logs([guide.folder / "pendulum.csv"], options)


def test_errors_are_in_the_users_units_and_names_stay_text(built, tmp_path, capsys):
    bundle, dataset = built
    entries = (Entry(name="angle"), Entry(name=NAME))
    interface = bundle.manifest.interface.model_copy(update={"observation": entries, "period_s": 1e-6})
    manifest = bundle.manifest.model_copy(update={"interface": interface, "goal": None})
    dataset = replace(dataset, warnings=(f"`{NAME}` is odd",))
    report = write_report(replace(bundle, name=NAME, manifest=manifest), dataset, tmp_path / "report.html", 10)

    speeds = np.array([episode.observations[:, 1] for episode in dataset.heldout])
    changes = [speeds[:, ahead : ahead + 80] - speeds[:, :80] for ahead in range(1, 21)]
    assert report.horizon == report.plan_horizon == 20 and report.windows == 80 * len(speeds)
    assert report.rmse[NAME].persistence == pytest.approx(np.sqrt(np.mean(np.square(changes))))
    assert report.mse.linear < report.mse.persistence
    assert report.mse.model < report.mse.shuffled_actions / 100
    assert "too slow" in report.warnings[-1]
    assert Report.model_validate_json(report.model_dump_json()) == report

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert page.count("&lt;script&gt;$\\x$") == 5  # Title, heading, plot, table and warning.
    assert "<li><code>&lt;script&gt;" in page
    assert page.count("<svg") == 2
    assert not re.search(r'(src|href)="(?!#)', page)
    show(report)
    assert NAME in capsys.readouterr().out


def test_short_episodes_and_constant_actions_are_reported(built, tmp_path):
    bundle, dataset = built
    short = [
        replace(episode, observations=episode.observations[:4], actions=0 * episode.actions[:3])
        for episode in dataset.heldout
    ]
    report = write_report(bundle, replace(dataset, heldout=short), tmp_path / "report.html", 10)
    assert report.horizon == 3
    assert "ignores actions" in " ".join(report.warnings)
