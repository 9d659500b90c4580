"""Adaptive-depth planning in a learned world model. What `__all__` names is public; submodules are not."""

from rhoplan.diagnosis.regime import regime
from rhoplan.diagnosis.rho import rho
from rhoplan.engine.local import load
from rhoplan.errors import RhoplanError
from rhoplan.flow import step_doubling

__all__ = ["RhoplanError", "load", "regime", "rho", "step_doubling"]
