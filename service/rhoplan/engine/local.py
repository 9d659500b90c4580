"""The client's calls, answered in this process."""

import gc
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rhoplan.engine.catalog import Catalog, Engine, locate, open_engine
from rhoplan.engine.diagnose import DiagnoseRequest
from rhoplan.engine.flow import InferRequest
from rhoplan.engine.messages import Limits
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.runtime.blas import one_thread
from rhoplan.runtime.graph import RuntimeOptions
from rhoplan_client.calls import Calls


class Local(Calls):
    """One model. It has the calls of `rhoplan_client.Client`, and `model` may be left out of each."""

    def __init__(self, engine: Engine) -> None:
        self.name = engine.name
        self._catalog = Catalog([engine], default=engine.name)

    def _plan(self, body: dict[str, Any], timeout_s: float | None) -> dict[str, Any]:
        request = PlanRequest.parse(body)
        with one_thread:
            return self._catalog.world_model(request.model).start(request).finish()

    def _diagnose(self, body: dict[str, Any]) -> dict[str, Any]:
        request = DiagnoseRequest.parse(body)
        with one_thread:
            return _plain(self._catalog.world_model(request.model).diagnose(request))

    def _infer(self, body: dict[str, Any]) -> dict[str, Any]:
        request = InferRequest.parse({"model": self.name, **body})
        with one_thread:
            return _plain(self._catalog.flow(request.model).infer(request))

    def _models(self) -> list[dict[str, Any]]:
        return [_plain(self._catalog.get(None).info())]


def load(name_or_folder: str | Path) -> Local:
    """A zoo model or a bundle's folder, ready to call without a server."""
    model = Local(open_engine(locate(name_or_folder), RuntimeOptions(), Limits()))
    gc.collect()  # Loading brings the next full collection near, and it would stall a robot's loop for 0.1 s.
    return model


def _plain(reply: BaseModel) -> dict[str, Any]:
    return reply.model_dump(mode="json")
