"""What the columns' values show: constants, angles that were not declared, and actions that are a row out of step."""

from collections.abc import Sequence

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.errors import RhoplanError, quote
from rhoplan_training.episodes.logs.log import Values
from rhoplan_training.episodes.table import listing

_FEWEST_ROWS, _MOST_ROWS = 200, 6000
_WAVES = 96
_NEGLIGIBLE = 1e-3  # Of a variance.
_MOST_CHOICES = 20  # Whole numbers over a wider range are counts of something continuous, such as PWM.


def column_warnings(episodes: Sequence[Episode], interface: Interface) -> list[str]:
    warnings, names = [], interface.columns
    observations = np.concatenate([episode.observations for episode in episodes])
    inside = np.ones(len(observations) - 1, bool)
    inside[np.cumsum([len(episode) + 1 for episode in episodes[:-1]], dtype=np.int64) - 1] = False
    for at, (name, values) in enumerate(zip(names, observations.T, strict=True)):
        steps = np.abs(np.diff(values))[inside]
        if at in interface.kinds.angles and (_wraps(values, steps, 360) or np.quantile(steps, 0.9) > np.pi / 2):
            raise RhoplanError(
                f"the angle {quote(name)} moves by up to {steps.max():.3g} in one step. --angle needs "
                "radians, sampled many times a turn: convert degrees or encoder counts first"
            )
        if at not in interface.kinds.angles and _wraps(values, steps, 2 * np.pi):
            warnings.append(f"{quote(name)} jumps by about 2π. If it is an angle, give it to --angle.")
    if constant := [name for name, spread in zip(names, np.ptp(observations, axis=0), strict=True) if not spread]:
        warnings.append(f"These observations never change, so nothing is learned of them: {listing(constant)}.")
    for at, values in enumerate(np.concatenate([episode.actions for episode in episodes]).T):
        if not np.ptp(values):
            warnings.append(f"Action {at} never changes, so its effect cannot be learned.")
        elif np.ptp(values) < _MOST_CHOICES and not (values % 1).any() and len(values) > 2 * np.ptp(values) + 2:
            warnings.append(
                f"Action {at} takes only integer values, from {values.min():g} to {values.max():g}. rhoplan plans "
                "continuous actions, and will ask for values in between: it cannot plan discrete choices."
            )
    return warnings


def _wraps(values: Values, steps: Values, turn: float) -> bool:
    """The values span one turn, and move by a little or by nearly all of it."""
    large = steps[steps > turn / 3]
    return bool(len(large) and large.min() > 2 * turn / 3 and 0.9 * turn < np.ptp(values) < 1.01 * turn)


def actions_lead(episodes: Sequence[Episode], interface: Interface) -> bool:
    """Whether a change seems to be caused by the action in the row after it.

    Under feedback the next action also tells of the change, since it answers it. But it then follows from its own
    row's observation, and gains nothing from the one before; and the change still needs its own row's action.
    """
    change, earlier, now = _transitions(episodes, interface)
    if len(change) < _FEWEST_ROWS // 4:
        return False
    # Looking back from a row: the observation before, its action, what it became, and the row's own action.
    frame, action = np.hsplit(now, [interface.frame_size])
    last_action = _transitions(episodes, interface, action_lag=1)[2][:, interface.frame_size :]
    before, last_action, change, action, frame = map(_standard, (frame - earlier, last_action, earlier, action, frame))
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


def undeclared_angles(episodes: Sequence[Episode], interface: Interface) -> list[str]:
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

    # A few extremes do not make a turn, and --angle itself refuses steps of over a quarter of one.
    spans = np.ptp(np.quantile(raw, [0.05, 0.95], axis=0), axis=0)
    return [
        name
        for at, name in enumerate(interface.columns)
        if spans[at] > 2.5 * np.pi and moves[at] < np.pi / 2 and is_periodic(raw[:, at])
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
