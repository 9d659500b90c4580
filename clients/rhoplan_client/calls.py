"""The calls that the HTTP client and `rhoplan.load` share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from rhoplan_client.controller import Controller
from rhoplan_client.errors import Unavailable
from rhoplan_client.past import Observation
from rhoplan_client.plain import is_finite, plain_fields
from rhoplan_client.results import Diagnosis, Inference, ModelInfo, Plan, T


class Calls(ABC):
    def plan(
        self,
        observation: Observation,
        model: str | None = None,
        *,
        timeout_s: float | None = None,
        **fields: Any,
    ) -> Plan:
        """`fields` are those of `POST /plan`, such as `preset`, `warm_start` and `seed`. Arrays are welcome."""
        fields["observation"], fields["model"] = observation, model
        return _read(Plan, self._plan(plain_fields(fields), timeout_s))

    def diagnose(
        self,
        model: str | None = None,
        *,
        horizon: int | None = None,
        space: str | None = None,
        episodes: Sequence[tuple[ArrayLike, ...] | Mapping[str, ArrayLike]] | None = None,
    ) -> Diagnosis:
        """ρ and the regime. With `episodes`, ρ is measured on those.

        Each is `(observations, actions)`, and then `disturbances`, a row for each action, if the model has any.
        """
        parts = ("observations", "actions", "disturbances")
        keyed = episodes and [
            each if isinstance(each, Mapping) else dict(zip(parts, each, strict=False)) for each in episodes
        ]
        return _read(Diagnosis, self._diagnose(_body(model=model, horizon=horizon, space=space, episodes=keyed)))

    def infer(self, inputs: ArrayLike, model: str | None = None, **fields: Any) -> Inference:
        """`fields` are those of `POST /infer`: `tol` or `steps`, and its options."""
        return _read(Inference, self._infer(_body(inputs=inputs, model=model, **fields)))

    def models(self) -> list[ModelInfo]:
        return [_read(ModelInfo, each) for each in self._models()]

    def _bounds(self, model: str | None, timeout_s: float | None = None) -> tuple[list[float], list[float]]:
        """The lowest and highest actions of a model, or of the default one. For the controller."""
        info = _read(ModelInfo, self._model(model, timeout_s))
        if not (info.action_low and info.action_high and is_finite([info.action_low, info.action_high])):
            raise Unavailable("the server's description of the model has no bounds for its actions")
        return info.action_low, info.action_high

    def _model(self, name: str | None, timeout_s: float | None) -> dict[str, Any]:
        """Where there is only one."""
        return self._models()[0]

    def controller(self, model: str | None = None, **options: Any) -> Controller:
        """See `Controller` for the options."""
        return Controller(self, model, **options)

    @abstractmethod
    def _plan(self, body: dict[str, Any], timeout_s: float | None) -> dict[str, Any]: ...

    @abstractmethod
    def _diagnose(self, body: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _infer(self, body: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def _models(self) -> list[dict[str, Any]]: ...


def _read(kind: type[T], raw: dict[str, Any]) -> T:
    try:
        return kind.from_json(raw)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise Unavailable(f"the reply is not a rhoplan server's {kind.__name__}: {cause}") from error


def _body(**fields: Any) -> dict[str, Any]:
    return plain_fields(fields)
