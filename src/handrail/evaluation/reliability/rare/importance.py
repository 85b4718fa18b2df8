"""Turn a score into importance: how many times as often as in plain play a state should be reached.

Only the score's ranking matters. A level that is passed a thousand times more seldom than another gets about a
thousand times the importance, so each level takes about as many steps.
"""

import math
from typing import NamedTuple

import numpy as np

from handrail.evaluation.reliability.rare.scores import Score
from handrail.evaluation.reliability.rare.trees import FAILED, GOES_ON, Trees

_POWER, _LEVEL_RATIO, _POINTS, _FEWEST_ABOVE, _PLAIN_SHARE = 0.9, 3, 200, 10, 0.25
_MOST_LOG_GAIN, _BISECTIONS = 16, 8


class Importance(NamedTuple):
    """By default it is 1 everywhere, which is plain play."""

    score: Score | None = None
    levels: np.ndarray = np.zeros(1)
    rarities: np.ndarray = np.zeros(1)
    """For each level, minus the logarithm of the share of steps that are at or above it, times any steepness."""
    scale: float = 1
    floor: float = 1
    """The share of seeds that are played to the end, whatever their score."""
    splits: bool = False

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.of_gains(self.gains(self.score(features))) if self.score else np.ones(len(features))

    def of_gains(self, gains: np.ndarray) -> np.ndarray:
        importance = np.fmax(self.scale * gains, self.floor)
        if not self.splits:
            return np.minimum(importance, 1)
        # In steps, or every wobble of the score would cost a copy.
        return self.floor * _LEVEL_RATIO ** np.rint(np.log(importance / self.floor) / math.log(_LEVEL_RATIO))

    def gains(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(_POWER * np.interp(scores, self.levels, self.rarities))

    def on_arrival(self, trees: Trees) -> np.ndarray:
        """How many times as often as in plain play it would have reached each state."""
        own = self(trees.features)
        return trees.of_parents(own if self.splits else trees.accumulated(np.minimum, own), 1)


class Calibration:
    """A score, measured on trees in which each state stands for `weights` of a plain episode."""

    def __init__(self, score: Score, trees: Trees, weights: np.ndarray, splits: bool, steepness: float = 1) -> None:
        scores, goes_on, has_failed = score(trees.features).astype(float), trees.ends == GOES_ON, trees.ends == FAILED
        goes_on &= np.isfinite(scores)
        order = np.argsort(-scores[goes_on], kind="stable")
        ranked, above = scores[goes_on][order], weights[goes_on][order].cumsum() + weights[has_failed].sum()
        places = np.geomspace(min(_FEWEST_ABOVE, len(order)), len(order), _POINTS).astype(int) - 1
        levels = np.unique(ranked[places])
        rarities = np.log(above[-1] / above[np.searchsorted(-ranked, -levels, "right") - 1])
        self._importance = Importance(score, levels, rarities * steepness, splits=splits)

        gains, is_step = self._importance.gains(scores), trees.parents >= 0
        least = trees.accumulated(np.minimum, gains)
        self._failures = least[trees.parents[has_failed]], weights[has_failed]
        logs = np.log((gains if splits else least)[trees.parents[is_step]]).round(1)
        logs, places = np.unique(logs, return_inverse=True)
        self._gains, self._steps = np.exp(logs), np.bincount(places, weights[is_step])
        """The steps that a plain episode takes from states of each gain."""

    def with_floor(self, floor: float) -> Importance:
        """Scaled so that plain episodes keep their share of steps: only they meet a failure that the score misses."""
        importance, low, high = self._importance._replace(floor=floor), -float(_MOST_LOG_GAIN), 2.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            steps = self._steps @ importance._replace(scale=floor * math.exp(middle)).of_gains(self._gains)
            low, high = (low, middle) if _PLAIN_SHARE * steps > floor * self._steps.sum() else (middle, high)
        return importance._replace(scale=floor * math.exp(low))

    def steps_a_seed(self, importance: Importance) -> float:
        return float(self._steps @ importance.of_gains(self._gains)) + (importance.floor < 1)

    def _waste(self, importance: Importance) -> float:
        """Steps times variance."""
        least, weights = self._failures
        return self.steps_a_seed(importance) * float((weights / importance.of_gains(least).clip(max=1)).sum())

    def best(self) -> Importance:
        """With the least waste. Its floor is 1 unless failures are risky from their very start."""
        choices = [self.with_floor(3.0**-power) for power in range(9)]
        # The score has seen these failures, which flatters it, so of those that are nearly as good take the safest.
        return next(each for each in choices if self._waste(each) <= 1.25 * min(map(self._waste, choices)))
