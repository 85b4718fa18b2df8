"""Scores for states of few features, from cells around states that were visited.

The cells are smallest where the search has looked most, so they show detail that a small network would smooth away.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree

from handrail.evaluation.reliability.rare.trees import FAILED, GOES_ON, Trees

MOST_FEATURES = 3

_MOST_CELLS, _STATES_A_CELL, _NEIGHBOURS, _HORIZONS, _LEAST_RISK = 6000, 20, 4, 64, 1e-12


def varying_features(trees: Trees) -> np.ndarray:
    """Their places. The step is not among them."""
    return np.flatnonzero(np.ptp(trees.features[:, :-1], axis=0))


@dataclass(frozen=True)
class Cells:
    columns: np.ndarray
    scale: np.ndarray
    centres: KDTree

    @classmethod
    def of(cls, trees: Trees, rng: np.random.Generator) -> Self:
        columns = varying_features(trees)
        states = trees.features[trees.ends == GOES_ON][:, columns]
        chosen = rng.choice(states, min(_MOST_CELLS, len(states) // _STATES_A_CELL + 1), replace=False)
        scale = trees.features[:, columns].std(axis=0)
        return cls(columns, scale, KDTree(np.unique(chosen / scale, axis=0)))

    def near(self, features: np.ndarray, count: int = _NEIGHBOURS) -> tuple[np.ndarray, np.ndarray]:
        """The distances to the nearest cells, and their numbers: [states, count] each."""
        return self.centres.query(features[:, self.columns] / self.scale, range(1, min(count, self.centres.n) + 1))


@dataclass(frozen=True)
class Sparsity:
    """Minus the logarithm of how densely plain play visits the states nearby. It needs no failure."""

    cells: Cells
    visits: np.ndarray

    @classmethod
    def of(cls, trees: Trees, weights: np.ndarray, rng: np.random.Generator) -> Self:
        cells = Cells.of(trees, rng)
        return cls(cells, np.bincount(cells.near(trees.features, 1)[1][:, 0], weights, cells.centres.n) + _LEAST_RISK)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        distances, places = self.cells.near(features)
        return len(self.cells.columns) * np.log(distances[:, -1] + 1e-9) - np.log(self.visits[places]).mean(axis=1)


@dataclass(frozen=True)
class ChainRisk:
    """The logarithm of the chance of failure from here on, in the Markov chain of the moves between cells."""

    cells: Cells
    longest: int
    risks: np.ndarray
    """[horizons, cells], for an even spread of the steps that are left."""

    @classmethod
    def of(cls, trees: Trees, rng: np.random.Generator) -> Self:
        cells, steps = Cells.of(trees, rng), trees.features[:, -1]
        places, count, longest = cells.near(trees.features, 1)[1][:, 0], cells.centres.n, int(steps.max())
        moves = np.flatnonzero(trees.parents >= 0)
        origins, ends = places[trees.parents[moves]], trees.ends[moves]
        shares = 1 / np.bincount(origins, minlength=count)[origins]
        goes_on = (ends == GOES_ON) | ((ends != FAILED) & (steps[moves] == longest))  # A time limit is no safe place.
        chain = sparse.csr_array((shares[goes_on], (origins[goes_on], places[moves][goes_on])), (count, count))
        at_once, risk, risks = np.bincount(origins, shares * (ends == FAILED), count), np.zeros(count), {}
        for left in range(1, longest + 1):
            risk = risks[(left - 1) * _HORIZONS // longest] = at_once + chain @ risk
        table = [risks[max(each for each in risks if each <= horizon)] for horizon in range(_HORIZONS)]
        return cls(cells, longest, np.array(table, np.float32))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        (distances, places), left = self.cells.near(features), (self.longest - features[:, -1]).clip(1).astype(int)
        risks, nearness = (
            self.risks[((left - 1) * _HORIZONS // self.longest)[:, None], places],
            (distances + 1e-9) ** -2,
        )
        return np.log((risks * nearness).sum(axis=1) / nearness.sum(axis=1) + _LEAST_RISK)
