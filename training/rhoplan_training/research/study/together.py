"""`study --together`: the GPU trains stacks of models, while the cores measure those that are finished."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from rhoplan_training.models.windows import BaseWindows
from rhoplan_training.research.study.backends import Outcome, isolated
from rhoplan_training.research.study.config import Run
from rhoplan_training.research.study.execute import execute, logged, round_of
from rhoplan_training.research.study.records import Result
from rhoplan_training.research.study.stack import Member, build, fit_together
from rhoplan_training.support.checkpoint import load_checkpoint, stage_key

_STACKS_AT_ONCE = 2  # So that one has the card while the other compiles or saves.


def run_together(
    listed: Sequence[Run], todo: Sequence[Run], folder: Path, workers: int, most: int
) -> Iterator[Outcome]:
    """Stacks are drawn up from all the `listed` runs, finished or not, so that a stopped one is the same next time."""
    cores, card = ThreadPoolExecutor(workers), ThreadPoolExecutor(min(workers, _STACKS_AT_ONCE))
    wanted = {run.name for run in todo}
    try:
        sources = {_data_key(run): run for run in todo if run.arm != "pixels"}
        collecting = {key: cores.submit(isolated, _collect, run, folder) for key, run in sources.items()}
        wait(collecting.values())
        # Pictures are too large to stack. A run whose data failed goes the ordinary way too, which reports why.
        alone = [run for run in todo if run.arm == "pixels" or collecting[_data_key(run)].exception()]
        wanted -= {run.name for run in alone}
        stacks = [[run for run in stack if run.name in wanted] for stack in _stacks(listed, most)]

        training = {card.submit(isolated, _train, stack, folder): stack for stack in stacks if stack}
        measuring = {cores.submit(isolated, execute, run, folder): run for run in alone}
        while waiting := list[Future[Any]]([*training, *measuring]):
            for future in wait(waiting, return_when=FIRST_COMPLETED).done:
                if future in measuring:
                    yield Outcome.of(measuring.pop(future), future)
                elif future.exception():
                    yield from (Outcome.of(run, future) for run in training.pop(future))
                else:
                    measuring |= {cores.submit(isolated, _measure, run, folder): run for run in training.pop(future)}
    finally:
        for pool in (card, cores):
            pool.shutdown(cancel_futures=True)


def _stacks(runs: Sequence[Run], most: int) -> list[list[Run]]:
    """Alike runs, in stacks of nearly equal size: a step costs a small stack almost as much as a large one."""
    alike: dict[object, list[Run]] = {}
    for run in runs:
        if run.arm != "pixels":
            shape = run.settings.model
            sized_by = None if shape.width and shape.latent else run.task
            alike.setdefault((build(shape, run.settings.fit), sized_by), []).append(run)
    counted = [(group, -(-len(group) // most)) for group in sorted(alike.values(), key=lambda group: group[0].k)]
    # Builds take turns, so that a quick one has the card while a slow one compiles.
    return [group[first::count] for first in range(len(runs)) for group, count in counted if first < count]


def _data_key(run: Run) -> str:
    return stage_key(run.env, run.settings.action_repeat, run.settings.collect, run.seed)


def _off_the_card() -> None:
    """Call it before torch looks for a GPU. Every process that opens one takes turns from the stacks."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def _collect(run: Run, folder: Path) -> None:
    _off_the_card()
    with logged(folder / f"collect-{_data_key(run)}.log"):
        round_of(run, folder)


def _measure(run: Run, folder: Path) -> Result:
    _off_the_card()
    return execute(run, folder)


def _train(runs: Sequence[Run], folder: Path) -> None:
    name = f"stack-{stage_key(*runs)}"
    with logged(folder / f"{name}.log"):
        members, windows = [], dict[tuple[str, bool], BaseWindows]()
        for run in runs:
            first, settings = round_of(run, folder), run.settings
            checkpoint = first.trainer.checkpoint(first.config, first.folder)
            if checkpoint.exists() and load_checkpoint(checkpoint, {})["step"] == settings.fit.steps:
                continue
            if (key := (_data_key(run), settings.model.standardise)) not in windows:
                windows[key] = first.windows
            members.append(Member(windows[key], settings.model, settings.fit, run.seed, checkpoint))
        if members:
            fit_together(members, folder / f"{name}.safetensors")
