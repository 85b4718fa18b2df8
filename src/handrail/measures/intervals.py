"""95% intervals. Whole runs are resampled, so pass one value for each seed."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

_RESAMPLES = 10_000
_MOST_BLOCKS = 500
_Z = 1.959964

Statistic = Callable[..., Any]


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    def __str__(self) -> str:
        estimate, low, high = (short_number(value) for value in self)
        return f"{estimate} [{low}, {high}]" if np.isfinite(self.low) else estimate


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(words: Iterable[str], conjunction: str) -> str:
    names = list(words)
    return f" {conjunction} ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def short_number(value: float) -> str:
    if not np.isfinite(value):
        return "n/a"
    return f"{value:,.0f}" if 999.5 <= abs(value) < 1e7 else f"{value + 0.0:.3g}"


def bootstrap(values: Any, statistic: Statistic = np.mean, seed: int = 0) -> Interval:
    """Percentile bootstrap. One value has no interval: the bounds are NaN."""
    values = np.asarray(values, float)
    if len(values) < 2:
        return Interval(float(values[0]) if len(values) else np.nan, np.nan, np.nan)
    return _interval(statistic(values), _resample(values, statistic, np.random.default_rng(seed)))


def bootstrap_difference(first: Any, second: Any, statistic: Statistic = np.mean, seed: int = 0) -> Interval:
    """`statistic(first) - statistic(second)`, with the two resampled independently."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    estimate = bootstrap(first, statistic).estimate - bootstrap(second, statistic).estimate
    if min(len(first), len(second)) < 2:
        return Interval(estimate, np.nan, np.nan)
    generator = np.random.default_rng(seed)
    return _interval(estimate, _resample(first, statistic, generator) - _resample(second, statistic, generator))


def bootstrap_quotient(first: Any, second: Any, statistic: Statistic = np.mean, seed: int = 0) -> Interval:
    """`statistic(first) / statistic(second)`, likewise. It has no bounds if the second might be nothing."""
    top, bottom = bootstrap(first, statistic), bootstrap(second, statistic)
    estimate = top.estimate / bottom.estimate if bottom.estimate else np.nan
    if len(first) < 2 or not (bottom.low > 0 or bottom.high < 0):
        return Interval(estimate, np.nan, np.nan)
    generator = np.random.default_rng(seed)
    tops, bottoms = (_resample(np.asarray(each, float), statistic, generator) for each in (first, second))
    return _interval(estimate, tops[bottoms != 0] / bottoms[bottoms != 0])


def bootstrap_ratio(numerators: np.ndarray, denominators: np.ndarray, seed: int = 0) -> Interval:
    """One total over another, resampling the pairs. Many pairs are pooled into blocks first, to bound the work."""
    blocks = np.arange(len(numerators)) % _MOST_BLOCKS
    above, below = np.bincount(blocks, numerators), np.bincount(blocks, denominators)
    if len(above) < 2:
        return Interval(float(above.sum() / below.sum()), np.nan, np.nan)
    chosen = np.random.default_rng(seed).integers(len(above), size=(_RESAMPLES, len(above)))
    tops, bottoms = above[chosen].sum(axis=1), below[chosen].sum(axis=1)
    return _interval(above.sum() / below.sum(), tops[bottoms > 0] / bottoms[bottoms > 0])


def proportion(successes: float, trials: float) -> Interval:
    """Wilson's interval, which, unlike the bootstrap, stays wide at 0 of 5 or 5 of 5."""
    if not trials:
        return Interval(np.nan, np.nan, np.nan)
    share, pull = successes / trials, _Z**2 / trials
    centre = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return Interval(share, round(float(centre - reach), 12) + 0.0, round(float(centre + reach), 12))


def proportion_difference(first: Interval, second: Interval) -> Interval:
    """Newcombe's interval for one share less another, from their Wilson intervals."""
    estimate = first.estimate - second.estimate
    below = np.hypot(first.estimate - first.low, second.high - second.estimate)
    above = np.hypot(first.high - first.estimate, second.estimate - second.low)
    return Interval(float(estimate), float(estimate - below), float(estimate + above))


def _resample(values: np.ndarray, statistic: Statistic, generator: np.random.Generator) -> np.ndarray:
    return statistic(generator.choice(values, (_RESAMPLES, len(values))), axis=1)


def _interval(estimate: float, resampled: np.ndarray) -> Interval:
    low, high = np.percentile(resampled, [2.5, 97.5])
    return Interval(float(estimate), float(low), float(high))
