"""Default builds from logs, in closed loop on plants that others wrote, beside those plants' own controllers."""
