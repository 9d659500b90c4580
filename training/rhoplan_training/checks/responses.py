"""Each action's step response, by the model; and how well the log shows it, by a regression of its own."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rhoplan.bundle.check import Response
from rhoplan.bundle.episodes import Episode
from rhoplan.bundle.world_model import WorldModelManifest
from rhoplan.diagnosis.forecasts import sample_windows
from rhoplan.runtime.dynamics import Dynamics, Reals
from rhoplan_training.episodes.analysis.excitation import standard_errors
from rhoplan_training.episodes.analysis.tape import Tape

_LONGEST = 200  # Decisions.
_STEP = 0.1  # Where the bounds are ±1.
_STARTS = 24
_SETTLED = 0.05  # Of a response's greatest size.
_FAINT = 0.1  # Of an action's greatest response, in goal units: a lesser one does not set the plant's pace.
_SIGNIFICANT = 3.0  # Standard errors.
_NEGLIGIBLE = 0.15  # In goal units: what the whole of an action might do, unseen, to a column that counts as told.
_MOST_COLUMNS = 24  # Of each action, in a manifest.


class Steps(NamedTuple):
    """(decisions, actions, columns), in the robot's units for each unit of a model's action."""

    changes: Reals
    units: Reals  # The columns' goal units.

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, model: Dynamics, heldout: Sequence[Episode]) -> "Steps":
        """From held-out states, with each one's inputs held. The median forgives those that an open loop loses."""
        interface, size = model.manifest.interface, model.manifest.interface.action_size
        z, _, inputs, _ = sample_windows(model, heldout, 1, model.history)
        rows = np.linspace(0, len(z) - 1, min(_STARTS, len(z))).astype(int)
        signs = np.where(inputs[0, rows, :size] > 0, -_STEP, _STEP)  # Inwards.
        held = np.repeat(inputs[:1, rows], 1 + size, axis=0)
        held[1:, :, :size] += np.eye(size)[:, None] * signs
        z, held, changes = np.tile(z[rows], (1 + size, 1)), held.reshape(-1, interface.input_size), []
        for _ in range(_LONGEST):
            z = model.step(z, held, model.depths[-1])
            seen = model.observe(z).reshape(1 + size, len(rows), -1)
            changes.append(np.median(model.kinds.difference(seen[1:], seen[:1]) / signs.T[..., None], axis=1))
        units = np.array(model.manifest.goal_units[: interface.observation_size])
        return cls(np.nan_to_num(changes, posinf=0, neginf=0).clip(-1e30, 1e30), units)

    @property
    def pace(self) -> int:
        """The decisions that the slowest clear response takes to settle. One that never does counts by its slope."""
        sizes, paces = np.abs(self.changes).max(axis=0) / self.units, [1]
        for action, column in zip(*np.nonzero(sizes > _FAINT * sizes.max(axis=1, keepdims=True)), strict=True):
            response = self.changes[:, action, column]
            paces.append(_settling(response) or _settling(np.diff(response, prepend=0)) or _LONGEST)
        return max(paces)


def responses(steps: Steps, manifest: WorldModelManifest, logged: Sequence[Episode]) -> tuple[Response, ...]:
    """`logged` are what the model learned from. With none, it is taken at its word."""
    interface, found = manifest.interface, []
    shown = min(_LONGEST, max(manifest.search.horizon, steps.pace))
    errors = np.zeros_like(steps.changes[:shown])
    if logged:
        errors = standard_errors(Tape(logged, interface), manifest.memory, shown)
    near = slice(manifest.search.horizon)
    for action, (name, half) in enumerate(zip(interface.action_labels, interface.action_scaling[1], strict=True)):
        largest_first = np.argsort(-np.abs(steps.changes[near, action]).max(axis=0) / steps.units, kind="stable")
        for column in np.sort(largest_first[:_MOST_COLUMNS]) if half else ():
            whole, error = steps.changes[:, action, column], errors[:, action, column]
            significant = (np.abs(whole[:shown]) > _SIGNIFICANT * error)[near].mean() > 0.25
            response = Response(
                action=name,
                column=interface.columns[column],
                steps=_rounded(whole[:shown] / half),
                spread=_rounded(error / half),
                gain=_rounded(whole[-1:] / half)[0] if _settling(whole) else None,
                told=bool(significant or error[near].max() <= _NEGLIGIBLE * steps.units[column]),
            )
            found.append(response)
    return tuple(found)


def doubts(found: Sequence[Response], manifest: WorldModelManifest) -> dict[str, float]:
    """For each action that can move: the standard error of its clearest response, as a share of that. 0 if it has
    plainly none.
    """
    shares, horizon = dict[str, float](), manifest.search.horizon
    for action in dict.fromkeys(each.action for each in found):
        own = [each for each in found if each.action == action]
        share = min(np.sum(each.spread[:horizon]) / (np.abs(each.steps[:horizon]).sum() + 1e-30) for each in own)
        shares[action] = 0.0 if share > 1 / _SIGNIFICANT and all(each.told for each in own) else float(share)
    return shares


def _settling(response: Reals) -> int | None:
    """None unless it has kept near its end for the last third."""
    away = np.flatnonzero(np.abs(response - response[-1]) > _SETTLED * np.abs(response).max())
    settled = int(away[-1]) + 2 if len(away) else 1
    return settled if settled < 2 * len(response) / 3 else None


def _rounded(values: Reals) -> tuple[float, ...]:
    return tuple(float(f"{value:.3g}") for value in values.tolist())
