"""Runs trials over the cores, and remembers each outcome, on disk too, so that a killed run resumes."""

import hashlib
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from rhoplan.bundle.calibration import Planner
from rhoplan.bundle.record import Record
from rhoplan_training.checks.calibration.trials import Arm, Course, Outcome, Trials, Venue, label
from rhoplan_training.support.files import replacing
from rhoplan_training.support.progress import progress
from rhoplan_training.support.workers import cores, leave_with_parent

Runner = Callable[[Arm, range, Course], list[Outcome]]

_trials: Trials | None = None  # A worker's own.


class _Journal(Record):
    format_version: int = 1
    outcomes: dict[str, Outcome]


@contextmanager
def runner(
    venue: Venue, workers: int | None, folder: Path, make_trials: Callable[[Venue], Trials] = Trials
) -> Iterator[Runner]:
    """Yields `run(arm, seeds, course)`. What it keeps in `folder` is removed once the work ends well."""
    model = venue.bundle.manifest.model_dump_json(exclude={"calibration", "provenance", "twins"})
    key = hashlib.sha256(f"{model} {venue.env} {venue.max_decisions}".encode()).hexdigest()[:10]
    journal = folder / f"trials-{key}.json"
    known = _Journal.model_validate_json(journal.read_bytes()).outcomes if journal.exists() else {}
    workers = workers or cores()

    with ExitStack() as stack:
        report = stack.enter_context(progress("trials", None))
        if workers == 1:
            here = make_trials(venue)
        else:
            # Spawned, because a forked copy of torch's or onnxruntime's threads can deadlock.
            context = multiprocessing.get_context("spawn")
            pool = ProcessPoolExecutor(workers, context, _start_worker, (make_trials, venue))
            stack.callback(pool.shutdown, cancel_futures=True)

        def run(arm: Arm, seeds: range, course: Course) -> list[Outcome]:
            course = course if isinstance(arm, Planner) else course._replace(anchor=None)  # Only a search has one.
            names = {seed: f"{label(arm)}, seed {seed}, {course}" for seed in seeds}
            missing = [seed for seed in seeds if names[seed] not in known]
            one = partial(here.run if workers == 1 else _run, arm, course=course)
            fresh = map(one, missing) if workers == 1 else pool.map(one, missing)
            for seed, outcome in zip(missing, fresh, strict=True):
                known[names[seed]] = outcome
                report(len(known), label(arm))
            if missing:
                with replacing(journal) as partial_file:
                    partial_file.write_text(_Journal(outcomes=known).model_dump_json())
            return [known[name] for name in names.values()]

        yield run
    journal.unlink(missing_ok=True)


def _start_worker(make_trials: Callable[[Venue], Trials], venue: Venue) -> None:
    global _trials
    leave_with_parent()
    _trials = make_trials(venue)


def _run(arm: Arm, seed: int, course: Course) -> Outcome:
    assert _trials is not None
    return _trials.run(arm, seed, course)
