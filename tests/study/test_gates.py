"""The gates, fed with the paper's own figures and with figures on either side of each threshold."""

from pathlib import Path

import pytest

from made_up_runs import run
from rhoplan_training.research.study.claims import CLAIMS
from rhoplan_training.research.study.gates import PREDICTORS, Findings, keeps, with_gates
from rhoplan_training.research.study.page import PAGE_FILE, page, write_page
from rhoplan_training.research.study.published import NINE
from rhoplan_training.research.study.records import Plans, Results, Routed, read_results

DOCS = Path(__file__).parents[2] / "docs"
STUDIES = "paper", "reduced", "readings-reduced", "confirmation", "pixels"


def twins(task, single, multi, seed=0, **more):
    return run(task, 1, single, seed), run(task, 4, multi, seed, **more)


def findings(*runs, **more):
    return Findings(Results(name="made up", runs=runs, **more))


def plans(deep=100.0, shallow=68.0, r2=0.99, routed=(82.0, 0.7), calibrated=(95.0, 0.83)):
    routings = {
        name: Routed(threshold=0.5, returns=(earned,), saved=saved)
        for name, (earned, saved) in {"routed": routed, "calibrated": calibrated}.items()
    }
    return Plans(reward_r2=r2, random=(10.0,), shallow=(shallow,), deep=(deep,), **routings)


def test_a_label_comes_from_the_mean_and_each_seed_has_its_own():
    found = findings(*twins("a", 1.0, 0.8), *twins("a", 1.1, 0.95, seed=1), run("a", 4, 5.0, seed=2))
    assert (found.label("a"), found.seed_labels("a")) == ("inversion", {0: "inversion", 1: "flat"})


def test_an_unhealthy_model_counts_nowhere():
    found = findings(*twins("a", 1.0, 0.5, healthy=False))
    assert (found.label("a"), found.mean("a"), found.gate_1(), found.relabelled()) == ("undetermined", None, None, None)


@pytest.mark.parametrize(("second", "passed"), [(1.25, True), (1.24, False)])
def test_gate_1_needs_two_thirds_of_its_own_tasks(second, passed):
    runs = *twins("a", 1.1, 1.3), *twins("b", 1.1, second), *twins("c", 2.0, 2.0), *twins("d", 2.0, 2.0)
    assert findings(*runs, gate_1=("a", "b", "c")).gate_1().passed is passed


@pytest.mark.parametrize(("ablated", "passed"), [(1.18, True), (1.03, True), (1.01, False)])
def test_gate_b_compares_matched_seeds(ablated, passed):
    found = findings(run("a", 4, 0.87), run("a", 4, 9.0, seed=1), run("a", 4, ablated, arm="first_step_only"))
    assert found.gate_b("a") == (pytest.approx(ablated - 0.87), passed)


def test_the_kill_criterion_names_the_tasks_whose_label_changes():
    stable = twins("cheetah", 1.0, 0.85, observed=0.7)
    assert findings(*stable).relabelled() == []
    assert findings(*stable, *twins("humanoid", 1.0, 0.96, observed=0.78)).relabelled() == ["humanoid"]


def test_spearman_is_by_rank_and_needs_something_to_vary():
    found = findings(*(run(str(size), 4, rho, size=size) for size, rho in [(1, 90.0), (2, 2.0), (3, 3.0), (99, 1.0)]))
    assert found.spearman(PREDICTORS["observation size"]) == pytest.approx(-0.8)
    assert found.spearman(PREDICTORS["action size"]) is None


@pytest.mark.parametrize(
    ("rhos", "planning", "expected"),
    [
        ((2.15, 3.0), plans(), (True, False, True)),
        ((2.15, 3.0), plans(shallow=101.0, routed=(91.0, 0.25), calibrated=(100.0, 0.24)), (False, True, False)),
        ((1.0, 0.85), plans(deep=65.8, shallow=72.4), (True, None, None)),
        ((1.0, 0.96), plans(shallow=100.0), (True, None, None)),
        ((1.2, 1.2), plans(), (None, None, None)),
        ((2.15, 3.0), plans(r2=0.29), (None, None, None)),
        ((2.15, 3.0), plans(deep=10.0), (None, None, None)),
    ],
)
def test_the_planning_predictions(rhos, planning, expected):
    gates = with_gates(findings(*twins("a", *rhos, planning=planning)).results).gates
    assert tuple(gates[name].get("a") for name in ("p1", "p2", "p2_prime")) == expected


def test_keeping_the_return_means_the_same_where_it_is_negative():
    assert keeps([-105], [-100]) and not keeps([-115], [-100])


@pytest.mark.parametrize(("multi", "agrees"), [(0.85, True), (1.0, False)])
def test_a_claim_is_read_only_where_its_runs_exist(multi, agrees):
    found = findings(*twins("cheetah-run", 1.0, multi))
    read = {claim.text: ours.agrees for claim in CLAIMS if (ours := claim.check(found))}
    assert read["cheetah is an inversion"] is agrees and all("cheetah" in text for text in read)


@pytest.mark.parametrize(("single", "verdict"), [(2.15, "agrees"), (1.25, "agrees"), (1.24, "**disagrees**")])
def test_cartpole_at_k_1_has_a_verdict_without_its_twin(single, verdict):
    text, _ = page([Results(name="alone", runs=(run("cartpole-swingup", 1, single),))])
    assert f"| cartpole gains from depth at K=1 | 2.15 | {verdict}: {single:.2f} |" in text


def test_the_page_tells_a_failed_model_from_a_claim_never_tried():
    runs = run("cartpole-swingup", 1, 2.0), run("cartpole-swingup", 1, 0.9, arm="pixels", healthy=False)
    text, _ = page([Results(name="small", runs=runs)])
    assert "| 2.15 → 0.85 | no verdict: trained, but unhealthy |" in text
    assert "| 1.67 → 0.87 | not run |" in text


def test_names_stay_text_on_the_page():
    text, figures = page([Results(name="../<b>", runs=twins("gym:a|<i>$^$", 2.0, 2.0))])
    assert "<b>" not in text.replace("\\<b\\>", "") and "| gym:a\\|\\<i\\>\\$^\\$ | 2.00 | 2.00 | intrinsic |" in text
    assert all(file.startswith("figures/study-b-") for file in figures)
    next(iter(figures.values())).draw_without_rendering()


def test_the_page_says_when_twins_were_not_trained_equally_long():
    single, multi = twins("a", 1.0, 0.85)
    assert "provisional" not in page([Results(name="even", runs=(single, multi))])[0]
    text, _ = page([Results(name="uneven", runs=(single.model_copy(update={"steps": 60_000}), multi))])
    assert "a/standard/k4/seed0 had 1 steps, and its K=1 twin 60,000" in text


def test_an_opening_that_was_written_above_the_generated_part_is_kept(tmp_path):
    path = write_page([Results(name="first")], tmp_path)
    path.write_bytes("What ρ means.\n".encode() + path.read_bytes())
    text = write_page([Results(name="second")], tmp_path).read_text(encoding="utf-8")
    assert text.startswith("What ρ means.\n# The paper") and "Study: second" in text and "Study: first" not in text


def test_agreement_counts_the_seven_tasks_alone():
    runs = [each for task in NINE for each in twins(task, 1.0, 1.0 if task == "humanoid-walk" else 0.8)]
    text, _ = page([Results(name="made up", runs=tuple(runs))])
    assert "| Regimes that agree |  | 2 of 7 |" in text and "| **inversion**: 1.00, 0.80 |" in text


def test_the_committed_page_and_gates_follow_from_the_committed_runs():
    studies = [read_results(DOCS / f"results/{name}.json") for name in STUDIES]
    text, figures = page(studies)
    assert (DOCS / "research" / PAGE_FILE).read_text(encoding="utf-8").endswith(text)
    assert {f"figures/{path.name}" for path in DOCS.glob("research/figures/study-*")} == set(figures)
    assert all(with_gates(study) == study for study in studies)


def test_results_of_format_1_open_whole():
    stored = read_results(Path(__file__).parents[1] / "fixtures/study-v1.json")
    assert len(stored.runs) == 4 and stored.runs[1].planning.calibrated.threshold == 0.9
    assert with_gates(stored) == stored


def test_results_of_format_2_open_whole():
    stored = read_results(Path(__file__).parents[1] / "fixtures/study-v2.json")
    assert [(each.reading, list(each.checkpoints)) for each in stored.runs] == [((), [49, 50]), (("whole",), [49, 50])]
    assert stored.factors == {"whole": {"model": {"exits": "whole"}}}
