"""Episode seeds by purpose. The ranges never overlap, so no figure is reported on a seed that shaped it.

Seeds under one million are left to evaluation: `rhoplan drive` and the figures in the docs use them.
"""

CHOOSING = 1_000_000  # Calibration chooses presets on these.
CHECKING = 2_000_000  # Calibration checks its frozen choice on these.
_COLLECTING = 10_000_000
_EPISODES_PER_RUN = 1_000_000


def collection_seed(run_seed: int, episode: int) -> int:
    # numpy's legacy generator, which dm_control uses, takes 32 bits.
    return _COLLECTING + (run_seed * _EPISODES_PER_RUN + episode) % (2**32 - _COLLECTING)
