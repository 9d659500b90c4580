"""The parts of the OpenAPI document that FastAPI cannot see, because the routes parse their own bodies."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from rhoplan.engine.diagnose import DiagnoseRequest
from rhoplan.engine.flow import InferRequest
from rhoplan.engine.plan_messages import PlanRequest
from rhoplan.server.problems import MEDIA_TYPE, Problem

_REFERENCE = "#/components/schemas/{model}"
_MEANINGS = {
    401: "The server has a key, and it was not sent.",
    403: "The request comes from another site's page, or names a foreign Host.",
    404: "No such model.",
    408: "The body came too slowly.",
    413: "More bytes or more work than a limit allows.",
    422: "Bad values or unknown fields.",
    503: "The queue is full, or no model is loaded. See Retry-After.",
}

DIAGNOSE_QUERY = {
    "parameters": [
        {"name": name, "in": "query", "schema": {"type": "string"} if name == "model" else schema}
        for name, schema in DiagnoseRequest.model_json_schema()["properties"].items()
        if name != "episodes"
    ]
}


def refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {MEDIA_TYPE: {"schema": {"$ref": _REFERENCE.format(model=Problem.__name__)}}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in (401, 403, *statuses)}


def takes(request: type[BaseModel]) -> dict[str, Any]:
    """A route's arguments, for a JSON body."""
    content = {
        "schema": {"$ref": _REFERENCE.format(model=request.__name__)},
        "example": request.model_json_schema()["examples"][0],
    }
    return {
        "responses": refusals(404, 408, 413, 422, 503),
        "openapi_extra": {"requestBody": {"required": True, "content": {"application/json": content}}},
    }


def complete(document: dict[str, Any], needs_key: bool) -> None:
    """Add, in place, the schemas that `takes` and `refusals` refer to."""
    models: list[type[BaseModel]] = [PlanRequest, InferRequest, DiagnoseRequest, Problem]
    _, schemas = models_json_schema([(model, "validation") for model in models], ref_template=_REFERENCE)
    components = document["components"]
    components["schemas"] = schemas["$defs"] | components["schemas"]
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"key": []}]
    for probe in ("/healthz", "/readyz"):
        document["paths"][probe]["get"]["security"] = []
        for status in ("401", "403"):
            document["paths"][probe]["get"]["responses"].pop(status, None)
