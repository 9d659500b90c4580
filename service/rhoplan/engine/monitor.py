"""Why not to trust a plan, as far as the robot's readings show: `unfamiliar`, `stale` and `surprised`.

What must outlast a request travels in `adaptation`. The client carries that, so it is never trusted.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import eq
from typing import Any, NamedTuple

from rhoplan.bundle.episodes import Episode
from rhoplan.diagnosis.forecasts import yardstick
from rhoplan.engine.familiarity import Familiarity
from rhoplan.engine.inputs import Past, Reader
from rhoplan.engine.plan_messages import Adaptation, PlanRequest, WarningCode
from rhoplan.engine.stale import LONGEST_HISTORY, Repeats
from rhoplan.runtime.dynamics import Dynamics, Reals

# A column's recent surprise is a running mean of its error, in usual errors.
_RATE = 0.1  # The newest error's share.
_WORST = 20.0  # No error counts for more, so a wild reading or a collision cannot raise the warning by itself.
_SURPRISED = 5.0


class Findings(NamedTuple):
    """What a request's readings show before its last transition is judged."""

    unfamiliar: list[str]
    extrapolated: set[int]  # Columns just outside the data. They are unfamiliar too, if the model misses them.
    stale: dict[str, float]  # The value at which each column is frozen.
    history_wanted: int
    sent: Adaptation  # The request's, if it is of this model, or else an empty one.


class Monitor:
    """One model's checks. `usual` is each column's usual error over a decision, or None for a model without data."""

    def __init__(
        self, dynamics: Callable[[], Dynamics], heldout: Sequence[Episode], usual: Reals | None, version: str
    ) -> None:
        model = dynamics()
        self._reader, self._names = Reader(model.manifest.interface), model.manifest.interface.columns
        self._rows = model.history + 1  # One more than the plan uses, to predict from the decision before.
        self._fresh = Adaptation(version=version)
        extent = model.manifest.extent
        self._familiarity = Familiarity(extent, model.manifest.interface) if extent else None
        self._disturbances = model.manifest.interface.disturbances if extent else ()
        self._repeats: Repeats | None = None
        if usual is not None:
            self._repeats = Repeats(dynamics, heldout, yardstick(usual, model))

    def inspect(self, request: PlanRequest, past: Past, forecast: Reals) -> Findings:
        """`past` may be the end of the request's history. The rest is read only while a column repeats."""
        sent = (
            request.adaptation
            if request.adaptation and request.adaptation.version == self._fresh.version
            else self._fresh
        )
        stale, rows = self._stale(request, past, sent.stale)
        far, near = self._familiarity.outside(past.observations[-1]) if self._familiarity else (set(), set())
        unfamiliar = [self._names[column] for column in sorted(far)]
        if self._disturbances:
            now = zip(self._disturbances, forecast[0].tolist(), strict=True)
            unfamiliar += [each.name for each, value in now if not each.low <= value <= each.high]
        return Findings(unfamiliar, near, stale, max(rows, self._rows, *(request.min_hold or {}).values()), sent)

    def conclude(
        self, found: Findings, errors: Reals | None, memory: dict[str, Any]
    ) -> tuple[dict[WarningCode, list[str]], dict[str, Any] | None]:
        """The reply's `warnings`, and its `adaptation`: the bias that was sent, under `memory` and the checks' own.

        `errors` are the last transition's, in usual errors, if it was judged.
        """
        size = len(self._names)
        recent = found.sent.surprise if len(found.sent.surprise) == size else []
        if errors is not None or recent:
            # With no transition to judge it fades, or a controller that raises on doubt could never go on.
            newest = [1.0] * size if errors is None else errors.tolist()
            # Hundredths are enough, and keep the text short. The comparison counts NaN as the worst.
            recent = [
                int(100 * ((1 - _RATE) * level + _RATE * (error if error < _WORST else _WORST))) / 100
                for level, error in zip(recent or [1.0] * size, newest, strict=True)
            ]
        warnings: dict[WarningCode, list[str]] = {}
        if found.unfamiliar:
            warnings["unfamiliar"] = found.unfamiliar
        if recent and max(recent) > _SURPRISED:
            missed = [column for column, level in enumerate(recent) if level > _SURPRISED]
            warnings["surprised"] = [self._names[column] for column in missed]
            if strayed := [self._names[column] for column in missed if column in found.extrapolated]:
                # In place, since the reply's own `unfamiliar` is this list.
                found.unfamiliar.extend(name for name in strayed if name not in found.unfamiliar)
                warnings["unfamiliar"] = found.unfamiliar
        if found.stale:
            warnings["stale"] = list(found.stale)
        if not (memory or found.sent is not self._fresh or recent or found.stale):
            return warnings, None
        own = {"version": self._fresh.version, "surprise": recent, "stale": found.stale}
        return warnings, {"bias": list(found.sent.bias), "room": {}, "errors": [], **own, **memory}

    def _stale(self, request: PlanRequest, past: Past, known: Mapping[str, float]) -> tuple[dict[str, float], int]:
        """A column that was found frozen stays so until it changes. A fallback that rests would otherwise clear it."""
        if self._repeats is None:
            return {}, 0
        present, names, rows = past.observations[-1], self._names, 0
        stale = [column for column, name in enumerate(names) if known.get(name) == present[column]] if known else []
        if len(past.observations) > 1 and any(map(eq, *past.observations[-2:].tolist())):
            repeating = ((present == past.observations[-2]) & self._repeats.watched).nonzero()[0].tolist()
            if suspects := [column for column in repeating if column not in stale]:
                if len(request.history or ()) >= len(past.observations):
                    past = self._reader.past(request, LONGEST_HISTORY)
                frozen, rows = self._repeats.frozen(past, suspects)
                stale = sorted(stale + frozen)
        return {names[column]: float(present[column]) for column in stale}, rows
