"""A lift on a spring, whose load can change: a plant that a tiny model learns in a second."""

import numpy as np

from rhoplan.bundle.episodes import Episode


def run(seed, decisions=600, load=0.0, period=0.1, reach=3.0):
    """Under random forces of up to `reach`, each held for a few decisions."""
    rng = np.random.default_rng(seed)
    forces, states = np.repeat(rng.uniform(-reach, reach, decisions), 4)[:decisions], [(0.0, 0.0)]
    for force in forces:
        z, v = states[-1]
        v += period * (force - load - z - 0.8 * v) + rng.normal(0, 0.01)
        states.append((z + period * v + rng.normal(0, 0.002), v))
    return Episode(np.array(states), forces[:, None])


def write_log(path, header="time,z,v,force", **options):
    episode = run(**options)
    times = options.get("period", 0.1) * np.arange(len(episode) + 1)
    rows = np.column_stack([times, episode.observations, np.append(episode.actions, 0)])
    np.savetxt(path, rows, "%.9g", ",", header=header, comments="")
    return path
