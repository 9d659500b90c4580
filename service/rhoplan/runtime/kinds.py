"""The class that runs each kind of dynamics."""

from rhoplan.bundle.world_model import DynamicsKind
from rhoplan.runtime.derivative_model import DerivativeModel
from rhoplan.runtime.dynamics import Dynamics
from rhoplan.runtime.graph_model import GraphModel
from rhoplan.runtime.latent_model import LatentModel
from rhoplan.runtime.sessions import Sessions
from rhoplan.runtime.state_model import CompiledStateModel, StateModel

_KINDS: dict[DynamicsKind, type[Dynamics]] = {
    "state": StateModel,
    "latent": LatentModel,
    "graph": GraphModel,
    "derivative": DerivativeModel,
}


def open_dynamics(sessions: Sessions) -> Dynamics:
    """A view for one request, with its meter at zero."""
    return CompiledStateModel(sessions) if sessions.network else _KINDS[sessions.manifest.dynamics](sessions)
