"""Disturbances: what they are now, which the controller remembers, and what they will be."""

from __future__ import annotations

from typing import Any, NamedTuple

from rhoplan_client.plain import Rows, has_gap, plain


class Forecast(NamedTuple):
    """Whatever is malformed is left as it is: it is the server's to refuse, with the cause."""

    sent: Any
    present: dict[str, Any] | None
    bridged: list[str]  # The names whose forecasts had gaps further on.

    @classmethod
    def of(cls, given: Any) -> Forecast:
        """A gap after the first value holds the value before it, as the end of a forecast does."""
        sent = plain(given)
        if not isinstance(sent, dict):
            return cls(sent, None, [])
        present, bridged = {}, []
        for name, values in sent.items():
            present[name] = values[0] if isinstance(values, list) and values else values
            if isinstance(values, list):
                if has_gap(values) and not has_gap(values[0]):
                    bridged.append(name)
                    for at in range(1, len(values)):
                        values[at] = values[at - 1] if has_gap(values[at]) else values[at]
                sent[name] = Rows(values)
        return cls(sent, present, bridged)


def standing(given: Any, decisions: int, ahead: int) -> Any:
    """A plain forecast that was made so many decisions ago, from now until `ahead`. Its last value holds for ever."""
    if not isinstance(given, dict):
        return given
    return {
        name: (values[decisions : decisions + ahead] or values[-1:]) if isinstance(values, list) else values
        for name, values in given.items()
    }
