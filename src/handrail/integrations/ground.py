"""How large someone's world is, learned from its bounds and from where the agent has been."""

import numpy as np

from handrail.measures.behaviour import coverage

_UNBOUNDED = 1e6  # Some spaces write infinity as the largest float.
# An agent that has always kept to one corner has shown nothing of the world's size, so assume this much room.
_FEWEST_STRIDES_ACROSS = 12


class Ground:
    def __init__(self, bounded_ranges: np.ndarray | None = None) -> None:
        self._bounded = bounded_ranges
        self._lowest = self._highest = np.zeros(0)

    def covered_by(self, places: np.ndarray) -> float:
        """Take in one episode's places, [steps, axes], and say how much of the ground they cover."""
        lowest, highest = places.min(axis=0), places.max(axis=0)
        if lowest.shape == self._lowest.shape:
            lowest, highest = np.fmin(lowest, self._lowest), np.fmax(highest, self._highest)
        self._lowest, self._highest = lowest, highest
        moves = np.abs(places[1:] - places[:-1])
        strides = moves.sum(axis=0) / np.maximum((moves > 0).sum(axis=0), 1)
        ranges = np.maximum(highest - lowest, _FEWEST_STRIDES_ACROSS * strides)
        if self._bounded is not None and self._bounded.shape == ranges.shape:
            ranges = np.where(self._bounded < _UNBOUNDED, self._bounded, ranges)
        return round(float(coverage(places.var(axis=0), ranges)), 3)
