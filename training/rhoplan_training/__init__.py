"""Training for rhoplan. Its public surface is the `rhoplan-train` command."""
