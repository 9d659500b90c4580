"""The calls that the HTTP client and `rhoplan.load` share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rhoplan_client.controller import Controller, Observation
from rhoplan_client.results import Diagnosis, Inference, ModelInfo, Plan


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
        return Plan.from_json(self._plan(_body(observation=observation, model=model, **fields), timeout_s))

    def diagnose(
        self,
        model: str | None = None,
        *,
        horizon: int | None = None,
        space: str | None = None,
        episodes: Sequence[tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike]] | None = None,
    ) -> Diagnosis:
        """ρ and the regime. With `episodes`, each `(observations, actions)`, ρ is measured on those."""
        keyed = episodes and [
            each if isinstance(each, Mapping) else {"observations": each[0], "actions": each[1]} for each in episodes
        ]
        return Diagnosis.from_json(self._diagnose(_body(model=model, horizon=horizon, space=space, episodes=keyed)))

    def infer(self, inputs: ArrayLike, model: str | None = None, **fields: Any) -> Inference:
        """`fields` are those of `POST /infer`: `tol` or `steps`, and its options."""
        return Inference.from_json(self._infer(_body(inputs=inputs, model=model, **fields)))

    def models(self) -> list[ModelInfo]:
        return [ModelInfo.from_json(each) for each in self._models()]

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


def _body(**fields: Any) -> dict[str, Any]:
    return {name: _plain(value) for name, value in fields.items() if value is not None}


def _plain(value: Any) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(each) for each in value]
    return value
