"""Confidence intervals, at 95% by default. Each value is one independent unit: a seed, an episode or a block of them.

Those of means are Student's, which hold at three seeds where a bootstrap does not. They assume roughly normal
values, so they cannot allow for a kind of failure that none of the seeds showed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri, stdtrit

from handrail.core.text import short_number
from handrail.metrics.bounds import exact_rate

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """An estimate and its bounds, which are NaN where there is too little evidence for any."""

    estimate: float
    low: float = np.nan
    high: float = np.nan

    def __str__(self) -> str:
        estimate, low, high = (short_number(value) for value in self)
        return f"{estimate} [{low}, {high}]" if np.isfinite(self.low) else estimate

    def clipped(self, lowest: float, highest: float = np.inf) -> "Interval":
        """Cut the bounds to the values that the quantity can take."""
        return Interval(self.estimate, *np.clip([self.low, self.high], lowest, highest).tolist())


def mean(values: ArrayLike, confidence: float = CONFIDENCE) -> Interval:
    values = np.asarray(values, float)
    if len(values) < 2:
        return Interval(float(values[0]) if len(values) else np.nan)
    return _student(values.mean(), values.var(ddof=1) / len(values), len(values) - 1, confidence)


def geometric_mean(ratios: ArrayLike, confidence: float = CONFIDENCE) -> Interval:
    """The mean of positive ratios on a log scale, where a doubling and a halving cancel."""
    return Interval(*np.exp(mean(np.log(np.asarray(ratios, float)), confidence)).tolist())


def deviation(values: ArrayLike, confidence: float = CONFIDENCE) -> Interval:
    """The standard deviation, with the chi-squared interval."""
    values = np.asarray(values, float)
    if (freedom := len(values) - 1) < 1:
        return Interval(np.nan)
    spread = float(values.std(ddof=1))
    return Interval(spread, *(spread * np.sqrt(freedom / chdtri(freedom, _tails(confidence)))).tolist())


def proportion(successes: float, trials: float, confidence: float = CONFIDENCE) -> Interval:
    """Clopper and Pearson's interval, which covers at least as promised whatever the rate. Counts may be fractional."""
    if not trials:
        return Interval(np.nan)
    return Interval(*exact_rate(successes, trials, confidence))


def difference(first: ArrayLike, second: ArrayLike, *, paired: bool, confidence: float = CONFIDENCE) -> Interval:
    """One mean less another: from the differences if the values are `paired`, and by Welch's method if not."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    if paired:
        return mean(first - second, confidence)
    estimate = mean(first).estimate - mean(second).estimate
    if min(len(first), len(second)) < 2:
        return Interval(estimate)
    counts = np.array([len(first), len(second)])
    variances = np.array([first.var(ddof=1), second.var(ddof=1)]) / counts
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum() if variances.any() else 1
    return _student(estimate, variances.sum(), freedom, confidence)


def ratio(first: ArrayLike, second: ArrayLike, *, paired: bool, confidence: float = CONFIDENCE) -> Interval:
    """One mean over another, by the delta method: on a log scale if no value is negative.

    Otherwise it has no bounds where the second mean might be zero.
    """
    first, second = np.asarray(first, float), np.asarray(second, float)
    top, bottom = mean(first), mean(second, confidence)
    if not bottom.estimate or np.isnan(top.estimate + bottom.estimate):
        return Interval(np.nan)
    estimate = top.estimate / bottom.estimate
    _, low, high = difference(
        first / bottom.estimate, estimate * second / bottom.estimate, paired=paired, confidence=confidence
    )
    if estimate > 0 and min(first.min(), second.min()) >= 0 and np.count_nonzero(second) > 1:
        return Interval(estimate, *(estimate * np.exp(np.array([low, high]) / estimate)).tolist())
    if bottom.low <= 0 <= bottom.high:
        return Interval(estimate)
    return Interval(estimate, estimate + low, estimate + high)


def subtract(first: Interval, second: Interval) -> Interval:
    """One estimate less an independent one, from their own intervals (Newcombe, 1998; Zou and Donner, 2008)."""
    estimate = first.estimate - second.estimate
    below = np.hypot(first.estimate - first.low, second.high - second.estimate)
    above = np.hypot(first.high - first.estimate, second.estimate - second.low)
    return Interval(float(estimate), float(estimate - below), float(estimate + above))


def divide(first: Interval, second: Interval) -> Interval:
    """One positive estimate over an independent one: `subtract` on a log scale."""
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = subtract(Interval(*np.log(first)), Interval(*np.log(second)))
    if np.isnan(logs.low + logs.high):
        return Interval(first.estimate / second.estimate if second.estimate else np.nan)
    return Interval(*np.exp(logs).tolist())


def _student(estimate: float, variance: float, freedom: float, confidence: float) -> Interval:
    margins = np.sqrt(variance) * stdtrit(freedom, _tails(confidence))
    return Interval(float(estimate), *(estimate + margins).tolist())


def _tails(confidence: float) -> np.ndarray:
    return np.array([1 - confidence, 1 + confidence]) / 2
