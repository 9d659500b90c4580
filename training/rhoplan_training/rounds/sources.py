"""A round's sources. Those of a later one must be of the model's own robot: the same columns, period and actions."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Disturbance, Interface
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.errors import RhoplanError
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.terminal import duration
from rhoplan_client.envs import EnvSpec, is_environment
from rhoplan_training.episodes.collect import interface_of
from rhoplan_training.episodes.logs.corpus import merge
from rhoplan_training.episodes.logs.log import Log
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.pace import at_true_pace
from rhoplan_training.episodes.logs.sources import read_sources
from rhoplan_training.episodes.table import listing
from rhoplan_training.episodes.table_text import name_key

_SAME_PERIOD = 0.02  # A clock's jitter moves an estimate of its period by less than this share.
_PAST_BOUNDS = 0.25  # Of an action's range. Bounds that were taken from a log are a little narrow.


def environment_of(sources: Sequence[str], options: LogOptions) -> str | None:
    """None if they are logs."""
    if not any(map(is_environment, sources)):
        return None
    if len(sources) > 1:
        raise RhoplanError("give one environment, or any number of logs, but not both")
    if unused := options.model_fields_set:
        raise RhoplanError(f"--{min(unused).replace('_', '-')} describes a log, and {sources[0]} is an environment")
    return sources[0]


def read_episodes(sources: Sequence[Path], options: LogOptions, dynamics: Dynamics) -> tuple[list[Episode], list[str]]:
    """Episodes of the model's decisions, and warnings. A table's columns have the model's names unless given."""
    model = dynamics.manifest.interface
    options = options.model_copy(update={"model": model})
    described = {
        "observation": options.observation or tuple(entry.name for entry in model.observation),
        "action": options.action or model.action_names or ("action",),
        "disturbance": options.disturbance or tuple(model.disturbance_names),
    }
    warnings: list[str] = []
    logs = read_sources(sources, options, warnings, options.model_copy(update=described))
    for log in logs:
        _check_layout(str(log.path), _interface(log), model, renamed=options)
    samples = min(_samples_a_decision(log, options, model) for log in logs)
    logs = at_true_pace(logs, dynamics)
    periods = [period for log in logs if (period := log.period_s or options.sample_period)]
    if model.period_s and not periods:
        warnings.append(
            f"These logs have no clock, so each row is taken to last the model's {duration(model.period_s)}."
        )
    # The model's own period where the logs allow it, so that a log is resampled alike whatever is given with it.
    period = max(model.period_s, samples * max(periods)) if model.period_s and periods else None
    timed = {"decision_period": options.decision_period or period}
    steps = None if options.decision_period else samples * max(log.action_repeat or 1 for log in logs)
    corpus = merge(logs, options.model_copy(update=timed), steps, warnings)
    corpus.check()
    return _checked(corpus.decisions, model), warnings


def check_environment(name: str, spec: EnvSpec, manifest: WorldModelManifest) -> None:
    model = manifest.interface
    found = interface_of(spec, model.action_repeat)
    _check_layout(name, found, model, LogOptions())
    if found.period_s and model.period_s and not math.isclose(found.period_s, model.period_s, rel_tol=_SAME_PERIOD):
        here, there = duration(found.period_s), duration(model.period_s)
        raise RhoplanError(f"a decision lasts {here} in {name}, and {there} in the model")
    if manifest.goal is None and "reward" not in manifest.heads:
        raise RhoplanError(
            f"this model has no reward or default goal, so its planner has nothing to pursue in {name}: "
            "record it at a task with `rhoplan drive --record FOLDER`, and give that folder"
        )


def _interface(log: Log) -> Interface:
    zeros = (0.0,) * len(log.action_columns)
    return Interface(
        observation=log.observation,
        action_low=zeros,
        action_high=zeros,
        action_names=log.action_names,
        disturbances=tuple(Disturbance(name=name) for name in log.disturbance_names),
    )


def _check_layout(name: str, found: Interface, model: Interface, renamed: LogOptions) -> None:
    """Names must agree where both have them. Columns that the user has named stand for the model's, in order."""

    def differ(ours: Sequence[str], theirs: Sequence[str]) -> bool:
        return list(map(name_key, ours)) != list(map(name_key, theirs))

    def flat(interface: Interface) -> bool:
        return len(interface.observation) == 1 and bool(interface.observation[0].shape)

    named = not (flat(found) or flat(model))
    given = renamed.observation and not differ(renamed.observation, [entry.name for entry in found.observation])
    reordered = set(map(name_key, found.columns)) == set(map(name_key, model.columns))
    if found.observation_size != model.observation_size or (
        named and (reordered or not given) and differ(found.columns, model.columns)
    ):
        raise RhoplanError(
            f"{name} observes {listing(found.columns)} ({found.observation_size} numbers), "
            f"but the model observes {listing(model.columns)} ({model.observation_size})"
        )
    if found.action_size != model.action_size:
        raise RhoplanError(f"{name} has {found.action_size} actions, but the model has {model.action_size}")
    reordered = set(map(name_key, found.action_names)) == set(map(name_key, model.action_names))
    named = bool(found.action_names and model.action_names)
    if named and (reordered or not renamed.action) and differ(found.action_names, model.action_names):
        raise RhoplanError(
            f"{name} has the actions {listing(found.action_names)}, but the model has {listing(model.action_names)}"
        )
    ours, theirs = found.disturbance_names, model.disturbance_names
    reordered = set(map(name_key, ours)) == set(map(name_key, theirs))
    if len(ours) != len(theirs) or ((reordered or not renamed.disturbance) and differ(ours, theirs)):
        raise RhoplanError(
            f"the disturbances of {name} are {listing(ours) or 'none'}, but the model's are {listing(theirs) or 'none'}"
        )


def _samples_a_decision(log: Log, options: LogOptions, model: Interface) -> int:
    """A row is a decision, or else, in a log that is not a controller's recording, one of a decision's steps."""
    period, wanted, repeat = log.period_s or options.sample_period, model.period_s, model.action_repeat
    if period is None or wanted is None:
        if log.action_repeat and log.action_repeat != repeat:
            raise RhoplanError(f"a decision lasts {log.action_repeat} steps in {log.path}, and {repeat} in the model")
        if wanted and repeat > 1 and not log.action_repeat:
            raise RhoplanError(
                f"{log.path} has no clock: give --sample-period {wanted:g} if a row is one of the model's decisions, "
                f"or {wanted / repeat:g} if it is one of the robot's steps"
            )
        return 1 if log.action_repeat else repeat
    if options.decision_period and not log.action_repeat:
        period = options.decision_period
    for samples in (1,) if log.action_repeat or options.decision_period else (1, repeat):
        if math.isclose(samples * period, wanted, rel_tol=_SAME_PERIOD):
            return samples
    hint = f". To resample it, give --decision-period {wanted:g}" * (period < wanted and not log.action_repeat)
    raise RhoplanError(
        f"{log.path} has a period of {duration(period)}, but the model's decisions last {duration(wanted)}{hint}"
    )


def _checked(episodes: list[Episode], model: Interface) -> list[Episode]:
    if not episodes:
        raise RhoplanError("no episode is as long as one of the model's decisions")
    actions = np.concatenate([episode.actions[:, : model.action_size] for episode in episodes])
    least, most, low, high = actions.min(axis=0), actions.max(axis=0), model.action_low, model.action_high
    room = _PAST_BOUNDS * np.subtract(high, low) + 1e-6 * np.abs(high)
    for at in np.flatnonzero((least < low - room) | (most > high + room))[:1]:
        raise RhoplanError(
            f"action {at} goes from {least[at]:g} to {most[at]:g} in these logs, but the model's bounds are "
            f"{low[at]:g} and {high[at]:g}. Check its units and order; for wider bounds, build a new model"
        )
    return episodes
