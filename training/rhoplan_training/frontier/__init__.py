"""Return against blocks on evaluation seeds: `python -m rhoplan_training.frontier MODEL`."""
