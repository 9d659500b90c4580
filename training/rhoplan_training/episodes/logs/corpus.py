"""All the logs as one: the same columns, period and bounds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface
from rhoplan.errors import RhoplanError, quote
from rhoplan.terminal import duration
from rhoplan_training.episodes.dataset import Dataset
from rhoplan_training.episodes.logs import attitudes, inputs
from rhoplan_training.episodes.logs.axes import check_axes
from rhoplan_training.episodes.logs.columns import actions_lead, column_warnings, undeclared_angles
from rhoplan_training.episodes.logs.declared import discrete_of, find_places, kinds_of, with_recorded
from rhoplan_training.episodes.logs.glitches import without_glitches
from rhoplan_training.episodes.logs.log import Log
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.pace import pace_warnings, without_stalls
from rhoplan_training.episodes.logs.resample import as_decisions, on_grid, resample
from rhoplan_training.episodes.logs.resets import without_resets
from rhoplan_training.episodes.logs.sources import read_sources
from rhoplan_training.episodes.logs.speed import longest_repeat
from rhoplan_training.episodes.logs.split import PIECES, hold_out
from rhoplan_training.episodes.logs.undeclared import undeclared_kinds
from rhoplan_training.episodes.table import listing
from rhoplan_training.episodes.table_text import name_key

# Over a much shorter step a robot moves less than its sensors' noise, and a plan sees little of the future.
_DEFAULT_DECISION_S = 0.02
_MOST_WARNINGS = 20
_OUT_OF_STEP = (
    "the observations seem to have been logged after their row's action ran: each change fits the next row's action "
    "better than its own row's. If they were, give --observation-after-action, and if not, --observation-before-action"
)


@dataclass(frozen=True)
class Corpus:
    """`samples` and `decisions` are the same episodes, a step being one sample or one decision."""

    interface: Interface
    files: int
    samples: list[Episode]
    decisions: list[Episode]
    warnings: list[str]
    sample_period_s: float | None
    refusals: tuple[str, ...] = ()  # What the values suggest, and the user must confirm or deny.

    def check(self) -> None:
        """Before a model is made. None is acted on unasked: feedback on a noisy sensor looks like a late action too."""
        if self.refusals:
            raise RhoplanError(".\nAlso, ".join(self.refusals))

    def dataset(self) -> Dataset:
        actions = np.concatenate([episode.actions[:, : self.interface.action_size] for episode in self.samples])
        if not np.ptp(actions, axis=0).any():
            raise RhoplanError("no action ever changes in these logs, so no model can learn what actions do")
        train, heldout = hold_out(self.decisions, self.interface.frames)
        few = f"The logs are short: only {len(heldout)} pieces are held out, so the errors reported are rough."
        return Dataset(self.interface, train, heldout, (*self.warnings, *[few] * (len(heldout) < PIECES)))


def read_corpus(sources: Sequence[Path], options: LogOptions, action_repeat: int | None) -> Corpus:
    warnings: list[str] = []
    return merge(read_sources(sources, options, warnings), options, action_repeat, warnings)


def merge(logs: Sequence[Log], options: LogOptions, action_repeat: int | None, warnings: list[str]) -> Corpus:
    """`warnings` are those so far, and are added to."""
    _check_alike(logs)
    if named := _action_names(logs):
        logs = [log.with_action_names(named) for log in logs]
    options, first = with_recorded(options, [log.declared for log in logs]), logs[0]
    find_places("--plain", options.plain, [*first.columns, *first.action_columns, *first.disturbance_names], "columns")
    kinds, discrete = kinds_of(options, first.columns), discrete_of(options, first.action_columns)
    logs = without_stalls(without_glitches(attitudes.without_flips(logs, kinds), discrete))
    attitudes.check_lengths(logs, kinds)
    warnings += pace_warnings(logs)
    notes = list(dict.fromkeys(warning for log in logs for warning in log.warnings))
    warnings += notes[:_MOST_WARNINGS]
    if len(notes) > _MOST_WARNINGS:
        warnings.append(f"There are {len(notes) - _MOST_WARNINGS} more such warnings: inspect each file alone.")

    recorded = [episode for log in logs for episode in log.episodes if len(episode)]
    if not recorded:
        raise RhoplanError(f"{logs[0].path} has no two consecutive observations to learn from")
    distinct = {hash(episode.observations.tobytes()) for episode in recorded}
    if len(distinct) < len(recorded):
        warnings.append(
            f"Some episodes are copies of others ({len(recorded) - len(distinct)} in all), which makes held-out "
            "errors look better than they are. Is a log there twice?"
        )
    period, repeat, steps = _timing(logs, options, action_repeat)
    levels = inputs.levels_of(logs, discrete)
    low, high = inputs.bounds_of(logs, options, levels, warnings)
    interface = Interface(
        observation=logs[0].observation,
        action_low=low.tolist(),
        action_high=high.tolist(),
        action_names=named,
        action_levels=levels,
        disturbances=inputs.disturbances_of(first.disturbance_names, recorded),
        kinds=kinds,
        action_repeat=steps,
        frames=options.frames or 1,
        period_s=None if period is None else float(f"{period * repeat:.10g}"),
    )
    logs = [inputs.on_levels(log, interface) for log in logs]
    warnings += column_warnings(recorded, interface, options)
    refusals = undeclared_kinds(logs, interface, options)
    if not options.keep_jumps:
        logs = without_resets(logs, warnings)

    samples = _with_usable_rewards(_at_one_period(logs, period, options.sample_period, interface, warnings), warnings)
    samples = [attitudes.canonical(episode, kinds) for episode in samples]
    if samples and period and not (action_repeat or options.decision_period or any(log.action_repeat for log in logs)):
        repeat = _default_repeat(logs, samples, period, interface, warnings)
        interface = interface.model_copy(update={"action_repeat": repeat, "period_s": float(f"{period * repeat:.10g}")})
    decisions = [as_decisions(episode, repeat, interface) for episode in samples if len(episode) >= repeat]
    if short := sum(len(log.episodes) for log in logs) - len(decisions):
        warnings.append(f"Episodes shorter than one decision are left out ({short} in all).")
    if not samples:
        raise RhoplanError("no episode is as long as one period of the slowest log")
    if repeat > 1:
        held = ", or the level that is held longest" * bool(levels)
        warnings.append(
            f"A decision lasts {repeat} samples, and its action is their mean{held}. "
            "--decision-period or --action-repeat changes this."
        )
    for name in undeclared_angles(decisions, interface, options) if decisions else ():
        warnings.append(f"{quote(name)} acts like an angle that goes round many times. If it is, give it to --angle.")
    if not options.model:
        check_axes(decisions, interface)
    stated = options.observation_after_action or options.observation_before_action
    whole = [episode for log in logs for episode in log.episodes if len(episode)]
    if not stated and not all(log.action_repeat for log in logs) and actions_lead(whole, interface):
        refusals.append(_OUT_OF_STEP)
    warnings += [f"`build` will refuse this: {refusal}." for refusal in refusals]
    return Corpus(interface, len(logs), samples, decisions, warnings, period, tuple(refusals))


def _check_alike(logs: Sequence[Log]) -> None:
    def layout(log: Log) -> str:
        entries = ", ".join(f"{entry.name}{list(entry.shape) or ''}" for entry in log.observation)
        return f"observes {entries} and has {len(log.action_columns)} actions"

    def felt(log: Log) -> str:
        return f"the disturbances {listing(log.disturbance_names)}" if log.disturbance_names else "no disturbances"

    def pace(log: Log) -> str:
        return (
            f"decisions of {log.action_repeat} steps in {duration(log.period_s) if log.period_s else 'an unknown time'}"
        )

    for log in logs[1:]:
        if layout(log) != layout(logs[0]):
            raise RhoplanError(f"{log.path} {layout(log)}, but {logs[0].path} {layout(logs[0])}")
        if list(map(name_key, log.disturbance_names)) != list(map(name_key, logs[0].disturbance_names)):
            raise RhoplanError(f"{log.path} has {felt(log)}, but {logs[0].path} has {felt(logs[0])}")
    recordings = [log for log in logs if log.action_repeat]
    for log in recordings[1:]:
        if pace(log) != pace(recordings[0]):
            raise RhoplanError(f"{log.path} has {pace(log)}, but {recordings[0].path} has {pace(recordings[0])}")


def _action_names(logs: Sequence[Log]) -> tuple[str, ...]:
    named = [log for log in logs if log.action_names]
    for log in named[1:]:
        if log.action_names != named[0].action_names and set(log.action_names) == set(named[0].action_names):
            raise RhoplanError(f"{log.path} and {named[0].path} have their actions in different orders")
    return named[0].action_names if named else ()


def _timing(logs: Sequence[Log], options: LogOptions, steps: int | None) -> tuple[float | None, int, int]:
    """The common period of the samples; how many of them make a decision; and how many of the robot's steps do."""
    if steps is not None and steps < 1:
        raise RhoplanError(f"--action-repeat must be 1 or more, not {steps}")
    recording = next((log for log in logs if log.action_repeat), None)
    held = (recording and recording.action_repeat) or 1
    if steps and steps % held:
        raise RhoplanError(f"the recorded decisions last {held} steps, so --action-repeat must be a multiple of that")
    # A recording's decisions have already been found long enough to plan with.
    repeat = steps // held if steps else 1 if recording and not options.decision_period else None
    period, repeat = _sampling(logs, options, repeat)
    slower = period / recording.period_s if period and recording and recording.period_s else 1
    return period, repeat, round(repeat * held * slower)


def _sampling(logs: Sequence[Log], options: LogOptions, repeat: int | None) -> tuple[float | None, int]:
    periods = [log.period_s or options.sample_period for log in logs]
    if options.sample_period and all(log.period_s and not _restated(log, options) for log in logs):
        raise RhoplanError("--sample-period is for logs without a clock. Did you mean --decision-period?")
    if None in periods:
        if any(periods) or options.decision_period:
            raise RhoplanError(f"{logs[periods.index(None)].path} has no clock: give --time or --sample-period")
        return None, repeat or 1
    # The slowest, since nothing is known of what happened between its rows.
    slowest = max(filter(None, periods))
    if not options.decision_period:
        return slowest, repeat or 1
    repeat = repeat or max(1, int(options.decision_period / slowest + 0.01))
    if options.decision_period / repeat < 0.99 * slowest:
        raise RhoplanError(
            f"a decision of {duration(options.decision_period)} cannot hold {repeat} samples of {duration(slowest)}"
        )
    return options.decision_period / repeat, repeat


def _default_repeat(
    logs: Sequence[Log], samples: Sequence[Episode], period: float, interface: Interface, warnings: list[str]
) -> int:
    """The samples in a decision, where the user has not said."""
    usual = max(1, round(_DEFAULT_DECISION_S / period))
    # The logs show nothing of commands that change faster than they were sent.
    commanded = max(1, round(min(log.command_period_s or 0 for log in logs) / period))
    commands = [replace(episode, actions=episode.actions[:, : interface.action_size]) for episode in samples]
    repeat = max(commanded, longest_repeat(commands, interface.kinds, usual))
    if repeat < usual:
        warnings.append(
            f"The plant answers its actions too quickly for decisions of {duration(period * usual, 3)}, so they last "
            f"{duration(period * repeat, 3)}. A plan must take less than that. --decision-period changes this."
        )
    return repeat


def _restated(log: Log, options: LogOptions) -> bool:
    """A recording's own period, as --sample-period, says that its clock is not the plant's."""
    return bool(log.action_repeat) and math.isclose(log.period_s or 0, options.sample_period or 0, rel_tol=1e-4)


def _at_one_period(
    logs: Sequence[Log], period: float | None, stated: float | None, interface: Interface, warnings: list[str]
) -> list[Episode]:
    """`stated` is the period of logs that have no clock."""
    if period is None:
        return [episode for log in logs for episode in log.episodes if len(episode)]
    episodes, resampled = [], 0
    periods = [log.period_s or stated or period for log in logs]
    rewarded_every = [own / (log.action_repeat or 1) for log, own in zip(logs, periods, strict=True)]
    for log, own, every in zip(logs, periods, rewarded_every, strict=True):
        for at, episode in enumerate(log.episodes):
            times = log.times[at] if log.times else np.arange(len(episode) + 1, dtype=np.float64) * own
            if len(episode) and not on_grid(times, period):
                episode, resampled = resample(episode, times, period, interface), resampled + 1
                if episode.rewards is not None:
                    # A log with more rows a second must not seem to earn more for the same behaviour.
                    episode = replace(episode, rewards=episode.rewards * every / max(rewarded_every))
            episodes.append(episode)
    if resampled:
        warnings.append(
            f"Episodes with an uneven or other period are resampled to {duration(period)} ({resampled} in all)."
        )
    return [episode for episode in episodes if len(episode)]


def _with_usable_rewards(episodes: list[Episode], warnings: list[str]) -> list[Episode]:
    rewards = [episode.rewards for episode in episodes if episode.rewards is not None]
    if not rewards or (len(rewards) == len(episodes) and any(earned.any() for earned in rewards)):
        return episodes
    cause = "Every reward is zero" if len(rewards) == len(episodes) else "Only some logs have rewards"
    warnings.append(f"{cause}, so rewards are left out, and plans need a goal.")
    return [replace(episode, rewards=None) for episode in episodes]
