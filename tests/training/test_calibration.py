"""Calibration from end to end, on a linear plant whose cheap level is known to be wrong."""

import numpy as np
import pytest

from commands import refusal
from plants import A, B, imported, linear_graph, simulate, write_graph
from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Entry, Interface
from rhoplan.bundle.store import seal
from rhoplan.engine.local import Local
from rhoplan.views import show_calibration
from rhoplan_client.episode import play
from rhoplan_training.checks.calibration.anchor import choose_anchor
from rhoplan_training.checks.calibration.command import read_world_model
from rhoplan_training.checks.calibration.stand_in import Faults, StandIn
from rhoplan_training.checks.calibration.table import calibrated
from rhoplan_training.checks.calibration.tasks import KINDS, Moment, StatedTask, Tasks
from rhoplan_training.checks.calibration.timing import predicted_s, quickest_first
from rhoplan_training.checks.calibration.trials import Course, Outcome, Trials, Venue
from rhoplan_training.config import CalibrateConfig
from rhoplan_training.models.imported.bundle import Usage, import_graphs

FULL = Planner(depth=2)
QUICK = CalibrateConfig(states=12, decisions=8, workers=1)


def bundle_of(folder, *graphs, copies=1, period_s=None):
    """`copies` of the plant side by side, each with an action of its own."""
    a, b = np.kron(np.eye(copies), A), np.kron(np.eye(copies), B)
    rng, episodes = np.random.default_rng(0), []
    for _ in range(3):
        states, actions = [np.zeros(2 * copies)], []
        for _ in range(150):
            actions.append(np.clip(rng.normal(-0.3 * states[-1].reshape(-1, 2).sum(axis=1), 0.4), -2, 2))
            states.append(a @ states[-1] + b @ actions[-1] + rng.normal(0, 0.003, 2 * copies))
        episodes.append(Episode(np.array(states), np.array(actions)))
    state = f"float[rows, {2 * copies}]"
    shapes = {"inputs": f"{state} s, float[rows, {copies}] u", "outputs": f"{state} next"}
    paths = [
        linear_graph(folder / f"{level}.onnx", a, b, np.resize(offset, 2 * copies), **shapes)
        for level, offset in enumerate(graphs)
    ]
    bounds = {"action_low": (-2,) * copies, "action_high": (2,) * copies}
    interface = Interface(observation=(Entry(name="s", shape=(2 * copies,)),), period_s=period_s, **bounds)
    bundle = import_graphs("plant", paths, None, interface, 5, episodes).bundle
    # Measured times would put the planners in another order on each run.
    times = {
        name: each.model_copy(update={"call_s": 1e-5, "row_s": 1e-7 * 1000**level})
        for level, (name, each) in enumerate(bundle.manifest.run_times.items())
    }
    return seal("plant", bundle.manifest.model_copy(update={"run_times": times}), bundle.files)


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    """Its cheap level drifts by 0.2 a decision."""
    return bundle_of(tmp_path_factory.mktemp("plant"), (0.2, 0.0), (0.0, 0.0))


def test_a_cheap_level_that_is_wrong_is_used_only_with_its_correction(plant, tmp_path, capsys):
    bundle = calibrated(plant, QUICK, tmp_path)
    table = bundle.manifest.calibration
    assert (table.auto.planner.depth, table.auto.qualified, table.auto.error_target) == ("corrected", True, 1.1)
    rows = {row.label: row for row in table.rows}
    assert (
        "depth 1 has" in table.notes[0]
        and rows["depth 1, 128 × 3"].error_ratio > 1.5
        and rows["doing nothing"].error_ratio > 1.5
    )
    assert (table.mode, table.controls, table.shallow_suffices) == ("offline", None, False)
    assert len({row.trials for row in table.rows}) == len({row.trials for row in table.checks}) == 1
    assert table.auto.check in table.checks and FULL in [row.planner for row in table.checks]
    settings = Local(Trials(Venue(bundle, None)).engine).plan([0, 0], goal=[1, None]).settings
    assert (settings.depth, settings.calibrated) == ("corrected", False)
    show_calibration(table)
    assert "worst kind" in capsys.readouterr().out


def test_a_model_with_a_reward_and_no_prior_is_tried_on_goals_too(tmp_path):
    bundle = read_world_model("cartpole-swingup")
    for env in (bundle.manifest.env, None):
        manifest = bundle.manifest.model_copy(update={"heads": ("reward",), "env": env})
        config = CalibrateConfig(episodes=2, check_episodes=2, states=2, decisions=2, workers=1)
        table = calibrated(seal("bare", manifest, bundle.files), config, tmp_path).manifest.calibration
        assert (table.env, table.auto.target, table.auto.error_target) == (env, 0.95, 1.1)
        assert all(row.error_ratio is None for row in table.rows) and all(row.error_ratio for row in table.goal_rows)
        assert "depth 12, 128 × 3" in {row.label for row in table.rows} & {row.label for row in table.goal_rows}


def test_an_import_without_data_is_refused_with_the_remedy(tmp_path):
    folder = imported(tmp_path / "plant", linear_graph(tmp_path / "plant.onnx"))
    assert "--data" in refusal("rhoplan-train", "calibrate", folder)


def test_planners_are_ordered_by_predicted_time(plant):
    trials = Trials(Venue(plant, None))
    wide, small_and_deep = Planner(depth=1, iterations=1), Planner(depth=2, candidates=32, iterations=1)
    # The wide one runs twice the blocks.
    assert quickest_first(trials, [FULL, small_and_deep, wide], {}) == [wide, small_and_deep, FULL]
    assert predicted_s(trials, wide) == predicted_s(trials, wide)


@pytest.mark.parametrize(
    ("quick", "fits", "said"),
    [
        (lambda planner: planner.depth == 1, True, "the best that fits the period"),
        (lambda _: False, False, "No planner"),
    ],
)
def test_a_planner_that_fits_the_period_is_preferred_and_a_lack_is_said(tmp_path, monkeypatch, quick, fits, said):
    def times(trials, planners, limit_ms):
        return {planner: 1.0 if quick(planner) and planner.iterations == 1 else 99.0 for planner in planners}

    monkeypatch.setattr("rhoplan_training.checks.calibration.presets.slow_plan_ms", times)
    plant = bundle_of(tmp_path, (0.2, 0.0), (0.0, 0.0), period_s=0.05)
    table = calibrated(plant, QUICK.model_copy(update={"decisions": 6}), tmp_path).manifest.calibration
    assert (table.fits_period, table.auto.qualified, table.auto.planner.depth == 1) == (fits, not fits, fits)
    assert said in " ".join([table.auto.reason, *table.notes])


def test_the_stand_in_is_the_deepest_level_with_the_faults_it_is_given(plant):
    engine = Trials(Venue(plant, None)).engine
    start, actions = Moment(engine.heldout[0], 20), np.full((400, 1), 0.1)
    exact = play(
        StandIn(engine.dynamics(), Faults(np.zeros((1, 2)), np.zeros(1)), start), lambda _: [0.1], 0, max_decisions=10
    )
    np.testing.assert_allclose(exact.observations[1:], simulate(start.observation, actions[:10]), atol=1e-5)
    noisy = Faults(np.random.default_rng(0).normal(0, [0.1, 0], (400, 2)), np.zeros(1))
    seen = play(StandIn(engine.dynamics(), noisy, start), lambda _: [0.1], 0, max_decisions=400)[0]
    np.testing.assert_allclose((seen[1:] - seen[:-1] @ A.T - actions @ B.T).std(axis=0), [0.1, 0], atol=0.01)
    wrong, usual = (
        StandIn(engine.dynamics(), Faults(np.zeros((1, 2)), np.array([0.3])), start),
        start.episode.actions.mean(),
    )
    rests = [play(wrong, lambda _: [1], seed, max_decisions=50).observations[-1, 1] for seed in range(150)]
    assert np.log((np.array(rests) / 4 - usual) / (1 - usual)).std() == pytest.approx(0.3, abs=0.05)


def test_a_trial_is_the_same_each_time_and_no_planner_escapes_the_noise(plant):
    first, again = (Trials(Venue(plant, None, 8)).run(FULL, 7, Course(stated=True)) for _ in range(2))
    assert first == again and first.plans == 8 and first.score < -1e-3


@pytest.mark.parametrize("copies", [1, 2])
def test_each_drawn_constraint_is_judged_as_the_server_reads_it(tmp_path, copies):
    bundle = bundle_of(tmp_path, (0.0, 0.0), copies=copies)
    engine = Trials(Venue(bundle, None)).engine
    tasks = [Tasks(bundle.manifest, engine.heldout).draw(seed, 10) for seed in range(2 * len(KINDS))]
    assert [len(task.targets) > 1 for task in tasks[:3]] == [True, True, False]
    assert np.isnan(tasks[3].targets[0]).tolist() == [False, True] * copies  # Positions, as users give them.
    limited = [task for task in tasks if task.constraint]
    assert len(limited) == 4 and any("hypot" in task.constraint for task in limited) == (copies == 2)
    for task in limited:
        assert task.breach(task.start.observation[None]) < 0
        plan = Local(engine).plan(task.start.observation, predict=True, seed=0, **task.fields)
        unit = 1 if "hypot" in task.constraint else np.array(bundle.manifest.goal_units)[1::2]
        breach = task.breach(np.array(plan.predicted_observations)).max()
        assert np.isclose(-breach * unit, plan.margins["drawn"], atol=1e-5).any()


def test_an_error_is_in_goal_units_and_ending_early_does_not_lower_it(plant):
    heldout = Trials(Venue(plant, None)).engine.heldout
    tasks, task = Tasks(plant.manifest, heldout), StatedTask(Moment(heldout[0], 0), np.array([[0.0, np.nan]]))
    half_way = np.tile([plant.manifest.goal_units[0] / 2, 99], (4, 1))
    assert tasks.error(task, half_way, 4) == pytest.approx(0.5, abs=1e-3)
    assert tasks.error(task, half_way[:0], 4) > tasks.error(task, half_way[:2], 4) > 1


@pytest.mark.parametrize(
    ("falls", "gain", "chosen"),
    [({0: 0.3, 3: 0.3}, 0, 24), ({}, 100, 0), ({}, 0, 3), ({0: 0.5, 3: 0.4, 24: 0.2, 190: 0.4}, 0, 24)],
    ids=["the search falls", "the search helps", "the search adds nothing", "none is good"],
)
def test_the_anchor_is_the_least_that_is_no_worse_than_the_prior(falls, gain, chosen):
    def run(arm, seeds, course):
        if arm == "random":
            return [Outcome(score=10) for _ in seeds]
        share, more = (0, 0) if arm == "prior" else (falls.get(course.anchor, 0), gain)
        scores = (100 if seed * 0.618 % 1 < share else 900 + more + seed % 7 for seed in seeds)
        return [Outcome(score=score, plans=300) for score in scores]  # So a decision gains 3.

    anchor, note = choose_anchor(run, FULL, 32)
    assert anchor == chosen and ("with none" in note) == (len(falls) == 4)


def test_the_anchor_is_tried_for_real_and_stored_unless_the_recipe_gave_one(tmp_path, monkeypatch):
    bundle = read_world_model("cartpole-swingup")
    trials = Trials(Venue(bundle, bundle.manifest.env, 10))
    prior, free, held = (
        trials.run(arm, 0, Course(anchor=anchor)).score
        for arm, anchor in (("prior", None), (Planner(depth=12), 0.0), (Planner(depth=12), 1e9))
    )
    assert held == pytest.approx(prior, rel=1e-4) and free != pytest.approx(prior, rel=1e-4)

    monkeypatch.setattr("rhoplan_training.checks.calibration.table.choose_anchor", lambda *_: (7.0, "Seven."))
    config = CalibrateConfig(episodes=2, check_episodes=2, decisions=2, workers=1)
    manifest = calibrated(bundle, config, tmp_path).manifest
    assert manifest.search.anchor == 7 and "Seven." in manifest.calibration.notes
    provenance = manifest.provenance.model_copy(update={"config": {"search": {"anchor": 0}}})
    given = seal(bundle.name, bundle.manifest.model_copy(update={"provenance": provenance}), bundle.files)
    assert calibrated(given, config, tmp_path).manifest.search.anchor == 0


def test_a_derivative_that_cannot_be_integrated_loses_its_trial(tmp_path):
    """x' = 50 x² reaches infinity during the second decision from every state of this log."""
    graph = write_graph(
        tmp_path / "field.onnx", "square = Mul(s, s) pushed = Add(square, u) next = Mul(pushed, k)", k=50.0
    )
    interface = Interface(
        observation=(Entry(name="s", shape=(2,)),), action_low=(0,), action_high=(1e-4,), period_s=0.3
    )
    episode = Episode(np.random.default_rng(0).uniform(0.036, 0.044, (31, 2)), np.zeros((30, 1)))
    bundle = import_graphs(
        "runaway", [graph], None, interface, 2, [episode], tol=1e-3, usage=Usage(trusted=True)
    ).bundle
    outcome = Trials(Venue(bundle, None, 3)).run(Planner(depth=1, candidates=4, iterations=1), 2, Course(stated=True))
    assert outcome.plans == 0 and outcome.score < -2
