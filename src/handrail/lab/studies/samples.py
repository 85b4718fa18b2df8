"""One measure's values over a study's trials, and their intervals. The unit of evidence is the seed."""

from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

import numpy as np

from handrail.metrics import Interval, intervals

Scale = Literal["any", "positive", "fraction", "correlation", "ratio", "binary"]
"""What values a measure takes. A `ratio` is averaged on a log scale, and a `binary` one is 0 or 1 in each trial."""

_RANGES = {"positive": (0, np.inf), "fraction": (0, 1), "correlation": (-1, 1)}


class Sample(NamedTuple):
    """The trials on which a measure is defined: a value for each, and its seed.

    A seed is named with its world, since trials in different worlds share no random numbers.
    """

    seeds: np.ndarray
    values: np.ndarray
    scale: Scale = "any"
    confidence: float = intervals.CONFIDENCE
    trained: int = 0
    """How many seeds from 0 on have all finished, whether or not the measure is defined for them."""

    @classmethod
    def of(cls, world: str, seeds: Iterable[int | None], values: Iterable[float | None], scale: Scale) -> Self:
        seeds, numbers = list(seeds), np.array(list(values), float)
        is_defined = np.isfinite(numbers) & ((numbers > 0) | (scale != "ratio"))
        names, trained = np.array([f"{world} {seed}" for seed in seeds], str), min({*range(len(seeds) + 1)} - {*seeds})
        return cls(names[is_defined], numbers[is_defined], scale, trained=trained)

    @classmethod
    def pooled(cls, samples: list[Self]) -> Self:
        seeds = np.array([seed for sample in samples for seed in sample.seeds])
        values = np.array([value for sample in samples for value in sample.values])
        return cls(seeds, values, samples[0].scale if samples else "any")

    @property
    def by_seed(self) -> dict[str, float]:
        """Trials that share a seed are not independent, so they count once, by their mean."""
        average = intervals.geometric_mean if self.scale == "ratio" else intervals.mean
        return {seed: average(self.values[self.seeds == seed]).estimate for seed in np.unique(self.seeds).tolist()}

    def first(self, seeds: int) -> Self:
        is_kept = np.array([int(name.rpartition(" ")[2]) < seeds for name in self.seeds], bool)
        return self._replace(seeds=self.seeds[is_kept], values=self.values[is_kept])

    def mean(self) -> Interval:
        means = list(self.by_seed.values())
        if self.scale == "binary":
            return self._share(means)
        if self.scale == "ratio":
            return intervals.geometric_mean(means, self.confidence)
        return intervals.mean(means, self.confidence).clipped(*_RANGES.get(self.scale, (-np.inf, np.inf)))

    def deviation(self) -> Interval:
        return intervals.deviation(list(self.by_seed.values()), self.confidence)

    def minus(self, other: Self) -> Interval:
        first, second, paired = self._beside(other)
        if self.scale != "binary":
            return intervals.difference(first, second, paired=paired, confidence=self.confidence)
        if paired and len(first) == len(self.values) == len(other.values):  # Only seeds that disagree are evidence.
            wins, losses = (
                intervals.proportion(int(side.sum()), len(first), self.confidence)
                for side in (first > second, first < second)
            )
            return intervals.subtract(wins, losses).clipped(-1, 1)
        return intervals.subtract(self.mean(), other.mean())

    def over(self, other: Self) -> Interval:
        first, second, paired = self._beside(other)
        if self.scale == "binary":
            return intervals.divide(self.mean(), other.mean())
        if self.scale == "ratio":
            logs = intervals.difference(np.log(first), np.log(second), paired=paired, confidence=self.confidence)
            return Interval(*np.exp(logs).tolist())
        return intervals.ratio(first, second, paired=paired, confidence=self.confidence)

    def _beside(self, other: Self) -> tuple[np.ndarray, np.ndarray, bool]:
        """Both samples' values by seed, and whether they have the same seeds, and so are paired."""
        first, second = self.by_seed, other.by_seed
        return np.array(list(first.values())), np.array(list(second.values())), first.keys() == second.keys()

    def _share(self, means: list[float]) -> Interval:
        """Pooled trials count for fewer, as far as those of one seed agree (Korn and Graubard, 1998)."""
        share, trials = float(self.values.mean()) if means else np.nan, float(len(means))
        if len(means) > 1 and (variance := np.var(means, ddof=1) / len(means)) > 1e-12:
            trials = float(np.clip(share * (1 - share) / variance, len(means), len(self.values)))
        return intervals.proportion(share * trials, trials, self.confidence)
