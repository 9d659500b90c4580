"""The robot's side of rhoplan. What `__all__` names is public; submodules are not."""

from rhoplan_client.client import Client
from rhoplan_client.controller import Controller
from rhoplan_client.errors import Doubtful, Infeasible, PlanExhausted, RequestError, RhoplanError, Timeout, Unavailable
from rhoplan_client.results import Diagnosis, Inference, ModelInfo, Plan

__all__ = [
    "Client",
    "Controller",
    "Diagnosis",
    "Doubtful",
    "Infeasible",
    "Inference",
    "ModelInfo",
    "Plan",
    "PlanExhausted",
    "RequestError",
    "RhoplanError",
    "Timeout",
    "Unavailable",
]
