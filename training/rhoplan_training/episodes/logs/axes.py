"""Whether a body's columns are in the frames that were declared. In others, it would not move alike at any heading."""

from collections.abc import Iterator, Sequence

import numpy as np

from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.interface import Interface, Normalisation
from rhoplan.errors import RhoplanError
from rhoplan_training.episodes.logs.log import Values

_SPAN = 5  # Decisions. Over one, a sensor's noise may be most of the change.
_FEWEST_ROWS, _MOST_ROWS = 100, 3000
_FAR_BETTER = 0.3  # The error of another reading of the columns, as a share, at which it must be the right one.
_NEGLIGIBLE = 0.02  # Of the motion's mean square.


def check_axes(episodes: Sequence[Episode], interface: Interface) -> None:
    """A log that faces only one way cannot show a mistake."""
    kinds, names = interface.kinds, interface.columns
    stride = sum(map(len, episodes)) // _MOST_ROWS + 1
    rows = [np.arange(0, len(each) - _SPAN + 1, stride)[:, None] + np.arange(_SPAN + 1) for each in episodes]
    if not (kinds.position or kinds.velocity) or sum(map(len, rows)) < _FEWEST_ROWS:
        return
    pairs = list(zip(episodes, rows, strict=True))
    seen = np.concatenate([each.observations[at] for each, at in pairs], dtype=np.float64)
    inputs = np.concatenate([each.actions[at[:, :-1]] for each, at in pairs], dtype=np.float64).mean(axis=1)
    moves = seen[:, -1] - seen[:, 0]
    if axes := min(len(kinds.position), len(kinds.velocity)):
        speeds, moved = seen[..., kinds.velocity[:axes]], moves[:, kinds.position[:axes]]
        turned = (kinds.attitude(seen)[..., :axes, :axes] @ speeds[..., None])[..., 0]
        as_given, as_body = (
            _missed(each.mean(axis=1).reshape(-1, 1), moved.reshape(-1, 1)) for each in (speeds, turned)
        )
        if as_body < _FAR_BETTER * as_given:
            raise RhoplanError(
                f"the position moves as if {','.join(names[at] for at in kinds.velocity)} were in the body's frame, "
                "and --velocity is for the world's: leave that option out"
            )
    others = np.hstack(
        [np.delete(seen, [*kinds.position, *kinds.velocity, *_attitude(interface)], axis=2).mean(axis=1), inputs]
    )
    motion = moves[:, kinds.velocity or kinds.position]

    def missed(observations: Values) -> float:
        """The motion, in the body's frame, from all that the body can feel."""
        attitudes, axes = kinds.attitude(observations).mean(axis=1), motion.shape[1]
        felt = np.hstack([others, attitudes[:, 2]])
        felt = np.column_stack([Normalisation.of(felt).apply(felt), np.ones(len(felt))])
        return _missed(felt, (motion[:, None] @ attitudes[:, :axes, :axes])[:, 0])

    for observations, cause in _mistakes(seen, interface):
        if missed(observations) < _FAR_BETTER * missed(seen):
            raise RhoplanError(f"the robot does not move alike at every heading, but would {cause}")


def _attitude(interface: Interface) -> tuple[int, ...]:
    return interface.kinds.quaternion if interface.kinds.heading is None else (interface.kinds.heading,)


def _mistakes(seen: Values, interface: Interface) -> Iterator[tuple[Values, str]]:
    """The observations as they would be but for one usual mistake, and what to do about that."""
    kinds, names, places = interface.kinds, interface.columns, _attitude(interface)

    def with_attitude(values: Values) -> Values:
        changed = seen.copy()
        changed[..., places] = values
        return changed

    if kinds.heading is not None:
        swapped = [
            f"--{kind} {','.join(names[at] for at in (own[1], own[0], *own[2:]))}"
            for kind, own in (("position", kinds.position), ("velocity", kinds.velocity))
            if own
        ]
        cause = "if its heading turned the other way, as a compass's does. It must turn the first axis to the second"
        yield with_attitude(-seen[..., places]), f"{cause}: give {' '.join(swapped)}"
        return
    turned = (*places[1:], places[0])
    advice = f"give --quaternion {','.join(names[at] for at in turned)}"
    yield with_attitude(seen[..., turned]), f"if its quaternion's w were the first of these columns: {advice}"
    advice = "It must be from body to world: log it with the other sign of w"
    yield with_attitude(seen[..., places] * [1, 1, 1, -1]), f"if its quaternion were from world to body. {advice}"


def _missed(inputs: Values, targets: Values) -> float:
    """The share of the targets' mean square that least squares leaves, and a little more."""
    errors = targets - inputs @ np.linalg.lstsq(inputs, targets)[0]
    return float(np.square(errors).sum() / max(np.square(targets).sum(), 1e-300)) + _NEGLIGIBLE
