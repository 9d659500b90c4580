"""`python -m rhoplan_training.flow.replicate`."""

from rhoplan.terminal import run
from rhoplan_training.research.flow.replicate import app

if __name__ == "__main__":
    run(app)
