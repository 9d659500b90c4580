"""What the columns' values suggest: constants, angles in other units, and actions that are a row out of step."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.declared import action_columns, plain_places
from rhoplan_training.episodes.logs.log import Values
from rhoplan_training.episodes.logs.options import LogOptions
from rhoplan_training.episodes.logs.undeclared import has_two_levels, turn_of
from rhoplan_training.episodes.table import listing

_FEWEST_ROWS, _MOST_ROWS = 200, 6000
_WAVES = 96
_NEGLIGIBLE = 1e-3  # Of a variance.
_MOST_CHOICES = 20  # Whole numbers over a wider range are counts of something continuous, such as PWM.


def column_warnings(episodes: Sequence[Episode], interface: Interface, options: LogOptions) -> list[str]:
    warnings, names, kinds = [], interface.columns, interface.kinds
    observations = np.concatenate([episode.observations for episode in episodes], dtype=np.float64)
    inside = np.concatenate([np.arange(len(episode) + 1) < len(episode) for episode in episodes])[:-1]
    for at, turn in zip(kinds.angles, kinds.turns, strict=True):
        _check_angle(names[at], observations[:, at], inside, turn)
    still = np.flatnonzero(np.ptp(observations, axis=0) == 0)
    # Two of a quaternion's numbers stay 0 in a plane.
    if constant := [names[at] for at in still if at not in kinds.quaternion]:
        warnings.append(f"These observations never change, so nothing is learned of them: {listing(constant)}.")
    inputs = np.concatenate([episode.actions for episode in episodes], dtype=np.float64).T
    actions = action_columns(interface.action_names, interface.action_size)
    settled = {*plain_places(options, actions), *(at for at, levels in enumerate(interface.action_levels) if levels)}
    for at, (name, values) in enumerate(zip(actions, inputs, strict=False)):
        if not np.ptp(values):
            warnings.append(f"Action {at} never changes, so its effect cannot be learned.")
        elif at not in settled and not options.model and _is_a_choice(values):
            warnings.append(
                f"Action {at} takes only integer values, from {values.min():g} to {values.max():g}. Plans will ask "
                f"for values in between, unless you give --discrete {name}."
            )
    for name, values in zip(interface.disturbance_names, inputs[interface.action_size :], strict=True):
        if not np.ptp(values):
            warnings.append(f"The disturbance {quote(name)} never changes in these logs, so they show nothing of it.")
        elif turn_of(values) and not plain_places(options, [name]):
            warnings.append(
                f"The disturbance {quote(name)} wraps, as a direction does, and is taken for a plain number. "
                "Log its sine and cosine instead."
            )
    return warnings


def _is_a_choice(values: Values) -> bool:
    """Among three or more. Two levels stop a build by themselves."""
    is_small = np.ptp(values) < _MOST_CHOICES and len(values) > 2 * np.ptp(values) + 2
    return bool(is_small and not (values % 1).any() and not has_two_levels(values))


def _check_angle(name: str, values: Values, inside: NDArray[np.bool_], turn: float) -> None:
    steps, found = np.abs(np.diff(values))[inside], turn_of(values, inside)
    if found and found != turn:
        unit, advice = (
            ("degrees", f"give --degrees {name}") if found == 360 else ("radians", "leave it out of --degrees")
        )
        raise RhoplanError(f"the angle {quote(name)} wraps by {found:.3g}, so it is in {unit}: {advice}")
    if np.quantile(steps, 0.9) > turn / 4:
        raise RhoplanError(
            f"the angle {quote(name)} moves by up to {steps.max():.3g} in one step. An angle is in radians, or with "
            "--degrees in degrees, and is sampled many times a turn: convert encoder counts first"
        )


def actions_lead(episodes: Sequence[Episode], interface: Interface) -> bool:
    """Whether a change seems to be caused by the action in the row after it.

    Under feedback the next action also tells of the change, since it answers it. But it then follows from its own
    row's observation, and gains nothing from the one before; and the change still needs its own row's action.
    """
    change, earlier, now = _transitions(episodes, interface)
    if len(change) < _FEWEST_ROWS // 4:
        return False
    # Looking back from a row: the observation before, its action, what it became, and the row's own action.
    edges = [interface.frame_size, interface.frame_size + interface.action_size]
    frame, action, felt = np.hsplit(now, edges)
    _, last_action, last_felt = np.hsplit(_transitions(episodes, interface, action_lag=1)[2], edges)
    # Disturbances are measured with the observation, so both rows' may explain a change in either order.
    before, frame = (np.hstack([each, felt, last_felt]) for each in (frame - earlier, frame))
    before, last_action, change, action, frame = map(_standard, (before, last_action, earlier, action, frame))
    before, frame = (np.hstack([each, _waves(each)]) for each in (before, frame))
    as_logged, shifted, both = (
        _unexplained(np.hstack([before, *taken]), change) + _NEGLIGIBLE
        for taken in ([last_action], [action], [last_action, action])
    )
    from_own_row = _unexplained(np.hstack([frame, last_action]), action) + _NEGLIGIBLE
    with_change = _unexplained(np.hstack([frame, last_action, change]), action) + _NEGLIGIBLE
    return bool(
        (both < as_logged / 2).any()
        and np.log(shifted).sum() < np.log(as_logged).sum()
        and (with_change < from_own_row / 2).any()
    )


def undeclared_angles(episodes: Sequence[Episode], interface: Interface, options: LogOptions) -> list[str]:
    """Columns that span more than a turn, and act on the next change with a period of 2π and not a nearby one."""
    change, _, raw = _transitions(episodes, interface)
    if len(change) < _FEWEST_ROWS:
        return []
    moves = np.quantile(np.abs(change), 0.9, axis=0)
    change, state = _standard(change), _standard(raw)

    def is_periodic(values: Values) -> bool:
        # With a cubic, since over a turn or so a sine stands in for any smooth effect, such as a speed's square.
        standard = _standard(values[:, None])
        smooth = np.hstack([state, _standard(standard**2), _standard(standard**3)])
        plain = _unexplained(smooth, change)
        gains = [
            (plain - _unexplained(np.column_stack([smooth, np.sin(phase), np.cos(phase)]), change)).max()
            for phase in (values, 0.7 * values, 1.3 * values)
        ]
        return bool(gains[0] > max(0.02, 2 * gains[1], 2 * gains[2]))

    settled = {*interface.kinds.declared, *plain_places(options, interface.columns)}
    # A few extremes do not make a turn, and --angle itself refuses steps of over a quarter of one.
    spans = np.ptp(np.quantile(raw, [0.05, 0.95], axis=0), axis=0)
    return [
        name
        for at, name in enumerate(interface.columns)
        if at not in settled and spans[at] > 2.5 * np.pi and moves[at] < np.pi / 2 and is_periodic(raw[:, at])
    ]


def _transitions(episodes: Sequence[Episode], interface: Interface, action_lag: int = 0) -> list[Values]:
    """For a few thousand steps: the frame's next change, its last change, and the frame with the action."""
    rows, total = [], sum(map(len, episodes))
    chosen = episodes[:: max(1, min(len(episodes) // 200, total // _MOST_ROWS))]
    stride = max(1, sum(map(len, chosen)) // _MOST_ROWS)
    for episode in chosen:
        at = np.arange(1, len(episode), stride)
        past, now, later = (interface.frame(episode.observations[at + shift]) for shift in (-1, 0, 1))
        rows.append(np.hstack([later - now, now - past, now, episode.actions[at - action_lag]]))
    return np.hsplit(np.concatenate(rows), [interface.frame_size, 2 * interface.frame_size])


def _waves(state: Values) -> Values:
    """Random waves of the state, with which a regression can fit dynamics that are not linear."""
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(state.shape[1], min(_WAVES, len(state) // 20))) / np.sqrt(state.shape[1])
    return np.cos(state @ directions + rng.uniform(0, 2 * np.pi, directions.shape[1]))


def _standard(values: Values) -> Values:
    return Normalisation.of(values).apply(values).astype(np.float64) if len(values) else values


def _unexplained(inputs: Values, targets: Values) -> Values:
    inputs = inputs - inputs.mean(axis=0)
    ridge = 1e-4 * len(inputs) * np.eye(inputs.shape[1])
    return np.var(targets - inputs @ np.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ targets), axis=0)
