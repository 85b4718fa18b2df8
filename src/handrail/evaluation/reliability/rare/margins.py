"""A score for starts, where a failure is a limit on a total: every episode then tells how near it came."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from handrail.evaluation.reliability.rare.trees import GOES_ON, Trees

STEEPNESS = 1.7
"""A start needs no levels to climb through, so its steps are better spent near the top."""

_NEIGHBOURS, _MOST_FEATURES = 4, 16


@dataclass(frozen=True)
class Nearness:
    """The total that episodes from the nearest starts came to, signed so that higher is nearer to failure.

    Later states score infinity, so an episode that is begun is played out.
    """

    columns: np.ndarray
    scale: np.ndarray
    starts: KDTree
    totals: np.ndarray

    @classmethod
    def of(cls, trees: Trees, sign: int) -> Self:
        ends = np.flatnonzero(trees.ends != GOES_ON)
        starts = trees.features[trees.accumulated(np.minimum, np.arange(len(trees.ends)))[ends], :-2]
        spread, totals = trees.features[trees.parents < 0, :-2].std(axis=0), sign * trees.features[ends, -2]
        columns = np.flatnonzero(spread)
        if len(columns) > _MOST_FEATURES:  # In many dimensions no start is near another.
            columns = columns[np.argsort(-np.abs((totals - totals.mean()) @ (starts[:, columns] / spread[columns])))]
            columns = columns[:_MOST_FEATURES]
        return cls(columns, spread[columns], KDTree(starts[:, columns] / spread[columns]), totals)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scores, is_start = np.full(len(features), np.inf), features[:, -1] == 0
        if is_start.any():
            ranks = range(1, min(_NEIGHBOURS + 1, self.starts.n) + 1)
            distances, places = self.starts.query(features[is_start][:, self.columns] / self.scale, ranks)
            # A start that was played is left out of its own score, which would flatter the calibration.
            weights = np.where(distances > 0, 1 / (distances + 1e-12), 1e-12)
            scores[is_start] = (self.totals[places] * weights).sum(axis=1) / weights.sum(axis=1)
        return scores
