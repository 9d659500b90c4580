"""What the logs say of a model's inputs: the actions' bounds and levels, and the disturbances' ranges."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import MAX_LEVELS, Disturbance, Interface
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.log import Log, Values
from rhoplan_training.episodes.logs.options import LogOptions

Levels = tuple[tuple[float, ...], ...]  # As in `Interface.action_levels`.

_ROUNDING = 1e-6  # Of the largest level. One log may hold 0.1 as a float32, and another as text.
_WIDER = 1.2


def distinct_levels(values: Values, name: str) -> tuple[float, ...]:
    """Those that a discrete action took."""
    found = np.unique(values[np.isfinite(values)])
    levels = sorted({float(f"{value:.7g}") + 0.0 for value in found[: 4 * MAX_LEVELS]})
    if len(levels) > MAX_LEVELS or len(found) > 4 * MAX_LEVELS:
        raise RhoplanError(
            f"the discrete action {quote(name)} takes {len(found)} values in the logs, and can have at most "
            f"{MAX_LEVELS} levels. Is it continuous, or a measurement in place of the command?"
        )
    return tuple(levels)


def levels_of(logs: Sequence[Log], discrete: Mapping[int, tuple[float, ...]]) -> Levels:
    """As given, or else as the logs took them."""
    names, found = logs[0].action_columns, {}
    for at, given in discrete.items():
        taken = [episode.actions[:, at] for log in logs for episode in log.episodes]
        found[at] = given or distinct_levels(np.concatenate(taken), names[at])
    return tuple(found.get(at, ()) for at in range(len(names))) if found else ()


def on_levels(log: Log, interface: Interface) -> Log:
    """With each discrete action exactly at its level. One that is at none is refused."""
    if not interface.action_levels:
        return log
    episodes, size = [], np.abs([interface.action_low, interface.action_high]).max(axis=0)
    for number, episode in enumerate(log.episodes):
        actions = interface.on_levels(episode.actions)
        for step, at in np.argwhere(np.abs(actions - episode.actions)[:, : len(size)] > _ROUNDING * size)[:1]:
            raise RhoplanError(
                f"{log.path}, episode {number}, step {step}: {quote(log.action_columns[at])} is "
                f"{episode.actions[step, at]:.7g}, which is none of its levels, {typed(interface.action_levels[at])}"
            )
        episodes.append(replace(episode, actions=actions))
    return replace(log, episodes=episodes)


def typed(levels: Sequence[float]) -> str:
    """As --discrete takes them."""
    return ":".join(f"{level:.7g}" for level in levels)


def given_bounds(options: LogOptions, size: int, low: Values, high: Values) -> tuple[Values, Values]:
    """`low` and `high` stand in for any that are not given."""
    for flag, given in (("--action-low", options.action_low), ("--action-high", options.action_high)):
        if len(given) not in (0, 1, size):
            raise RhoplanError(f"{flag} has {len(given)} numbers, but there are {size} actions")
    return np.full(size, options.action_low or low, np.float64), np.full(size, options.action_high or high, np.float64)


def level_bounds(options: LogOptions, names: Sequence[str], levels: Levels, low: Values, high: Values) -> None:
    """Sets each discrete action's bounds to its outer levels, which any bounds that were given must allow."""
    least, most = given_bounds(options, len(names), np.full(len(names), -np.inf), np.full(len(names), np.inf))
    for at, own in enumerate(levels):
        if own and (own[0] < least[at] or own[-1] > most[at]):
            raise RhoplanError(
                f"{quote(names[at])} has the levels {typed(own)}, and --action-low or --action-high leaves some out. "
                "Widen those: a request can narrow them again"
            )
        if own:
            low[at], high[at] = own[0], own[-1]


def bounds_of(logs: Sequence[Log], options: LogOptions, levels: Levels, warnings: list[str]) -> tuple[Values, Values]:
    """As given, else as the files declare, else the range that the actions covered."""
    names = logs[0].action_columns
    actions = np.concatenate([episode.actions[:, : len(names)] for log in logs for episode in log.episodes])
    low, high = least, most = actions.min(axis=0), actions.max(axis=0)
    if len(declared := [log.bounds for log in logs if log.bounds]) == len(logs):
        low, high = np.min(declared, axis=0)[0], np.max(declared, axis=0)[1]
    low, high = given_bounds(options, len(names), low, high)
    level_bounds(options, names, levels, low, high)
    for at in np.flatnonzero(low > high)[:1]:
        raise RhoplanError(f"action {at} has the lower bound {low[at]:g}, above its upper bound {high[at]:g}")
    for at in np.flatnonzero((most - least < (high - low) / 2) | (most - least > (high - low) * 1.1)):
        warnings.append(
            f"Action {at} is bounded by {low[at]:g} and {high[at]:g}, but the logs cover {least[at]:g} to "
            f"{most[at]:g}. The model knows only what the logs cover."
        )
    return low, high


def disturbances_of(names: Sequence[str], episodes: Sequence[Episode]) -> tuple[Disturbance, ...]:
    found = []
    for at, name in enumerate(names, start=-len(names)):
        values = np.concatenate([episode.actions[:, at] for episode in episodes], dtype=np.float64)
        middle, half = float(values.min() + values.max()) / 2, _WIDER * float(np.ptp(values)) / 2
        if half <= 1e-9 * abs(middle):  # It is constant, to rounding.
            half = max(abs(middle), 1.0)
        found.append(Disturbance(name=name, low=middle - half, high=middle + half))
    return tuple(found)
