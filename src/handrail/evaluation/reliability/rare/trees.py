"""The states that split episodes went through, each with the one before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

GOES_ON, SAFE, FAILED = range(3)


@dataclass
class Trees:
    features: np.ndarray
    """[states, features]. The last is the step."""
    parents: np.ndarray
    """-1 for a start."""
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.parents)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        firsts = np.cumsum([0, *map(len, parts)])
        parents = [
            np.where(each.parents < 0, -1, each.parents + first) for each, first in zip(parts, firsts, strict=False)
        ]
        features, ends = (np.concatenate([getattr(each, name) for each in parts]) for name in ("features", "ends"))
        return cls(features, np.concatenate(parents), ends)

    @cached_property
    def children(self) -> np.ndarray:
        """How many each has."""
        return np.bincount(self.parents[self.parents >= 0], minlength=len(self))

    @cached_property
    def _by_step(self) -> list[np.ndarray]:
        steps = self.features[:, -1]
        order = np.argsort(steps, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(steps[order])) + 1)

    def of_parents(self, values: np.ndarray, at_start: float) -> np.ndarray:
        return np.where(self.parents < 0, at_start, values[self.parents])

    def accumulated(self, function: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Along the way to each state, itself included."""
        values = values.copy()
        for rows in self._by_step[1:]:
            values[rows] = function(values[rows], values[self.parents[rows]])
        return values

    def returns(self, risks: np.ndarray, trace_decay: float) -> np.ndarray:
        """Each state's chance of failure by TD(lambda), averaged over its children. One with none keeps its risk."""
        targets, sums = np.where(self.ends == GOES_ON, risks, self.ends == FAILED), np.zeros(len(self))
        trust = np.where(self.ends == GOES_ON, trace_decay, 1)
        for rows in reversed(self._by_step):
            inner = rows[self.children[rows] > 0]
            targets[inner] = sums[inner] / self.children[inner]
            if self.parents[rows[0]] >= 0:
                np.add.at(sums, self.parents[rows], risks[rows] + trust[rows] * (targets[rows] - risks[rows]))
        return targets
