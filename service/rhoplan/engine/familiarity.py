"""Whether a state is like those of a model's data."""

import numpy as np

from rhoplan.bundle.extent import Extent
from rhoplan.bundle.interface import Interface
from rhoplan.runtime.dynamics import Reals

# How far past the data, as a share of their range, a model is trusted. A planner that keeps to the data's edge
# overshoots it by a few hundredths. Much more would let a body turn over with each of its columns still in range.
_MARGIN = 0.1
_NEAR = 0.5  # A column that got further than this past the data has shown that their edge is no limit.


class Familiarity:
    def __init__(self, extent: Extent, interface: Interface) -> None:
        self._kinds, self._columns = interface.kinds, interface.frame_columns
        low, high = np.array([extent.low, extent.high])
        spans, size = interface.isotropic(high - low), interface.observation_size
        # Near its peak a sine or cosine hardly moves, so both take the range of the one that does.
        sines, cosines = list(interface.kinds.angles), slice(size, size + len(interface.kinds.angles))
        spans[sines] = spans[cosines] = np.maximum(spans[sines], spans[cosines])
        rounding = 1e-6 * np.abs(high) + 1e-9  # Of a constant column.
        trusted = np.where(extent.limited(interface), _MARGIN * spans + rounding, np.inf)
        self._limits = np.column_stack([low - rounding, high + rounding]).tolist()
        self._trusted, self._near = trusted.tolist(), (_NEAR * spans).tolist()
        for number in interface.kinds.unfelt(size):  # That a body moves alike anywhere was declared, and not found.
            self._near[number] = 0

    def outside(self, observation: Reals) -> tuple[set[int], set[int]]:
        """The columns that lie far outside the data, and those just outside, where the model is trusted until it errs.

        An invariant column is never far, but may be just outside. A joint moves alike anywhere, until its stop.
        """
        frame = (self._kinds.frame(observation) if self._kinds.declared else observation).tolist()
        far, near = set[int](), set[int]()
        for index, (low, high) in enumerate(self._limits):
            if not low <= frame[index] <= high:
                beyond = max(low - frame[index], frame[index] - high)
                if beyond > self._trusted[index]:
                    far.add(self._columns[index])
                elif beyond <= self._near[index]:
                    near.add(self._columns[index])
        return far, near
