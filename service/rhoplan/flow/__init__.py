"""Leapfrog integration of q″ = force(q) for a batch: by step doubling, or on a uniform grid."""

from rhoplan.flow.doubling import step_doubling
from rhoplan.flow.render import Force, Render, Status, Trajectory
from rhoplan.flow.uniform import uniform_grid

__all__ = ["Force", "Render", "Status", "Trajectory", "step_doubling", "uniform_grid"]
