"""Compare settings over seeds, in one task or across several."""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # It loads `stats`, which takes a second, only when that is used.

from handrail.metrics.intervals import Interval

Scores = Sequence[np.ndarray]
"""For each task, the score of each seed."""

_RESAMPLES = 2000
_POWER = 0.8


def interquartile_mean(scores: Scores) -> Interval:
    """The mean of the middle half of all runs (Agarwal et al., 2021).

    Seeds are resampled within each task. The percentile interval is too narrow at a few seeds, so the resamples' spread
    is widened as Student's interval is, with the degrees of freedom of the runs that are kept.
    """
    estimate, fewest = float(scipy.stats.trim_mean(np.concatenate(scores), 0.25)), min(map(len, scores))
    if fewest < 2:
        return Interval(estimate)
    rng = np.random.default_rng(0)
    resampled = np.concatenate([rng.choice(each, (_RESAMPLES, len(each))) for each in scores], axis=1)
    spread = scipy.stats.trim_mean(resampled, 0.25, axis=1).std() * math.sqrt(fewest / (fewest - 1))
    kept = (count := resampled.shape[1]) - 2 * (count // 4)
    reach = float(spread * scipy.stats.t.ppf(0.975, max(1, kept - len(scores))))
    return Interval(estimate, estimate - reach, estimate + reach)


def mean_over_tasks(scores: Scores) -> Interval:
    estimate, (error, freedom) = _mean(scores), _error(scores)
    reach = float(error * scipy.stats.t.ppf(0.975, freedom))
    return Interval(estimate, estimate - reach, estimate + reach)


def chance_of_being_better(first: Scores, second: Scores) -> float:
    """That the first's true mean is the higher, with no prior preference: Welch's one-sided confidence.

    NaN where either has a single seed.
    """
    lead, (error, freedom) = _mean(first) - _mean(second), _error([*first, *second], len(first))
    return float(scipy.stats.t.cdf(lead / error, freedom)) if error else 0.5 + float(np.sign(lead)) / 2


def seeds_needed(first: Scores, second: Scores) -> float:
    """Of each, in each task, to establish a lead of the size now seen four times in five."""
    lead = _mean(first) - _mean(second)
    variance = sum(each.var(ddof=1) for each in (*first, *second)) / len(first) ** 2
    if not lead:
        return math.inf
    return math.ceil(scipy.stats.norm.ppf([0.975, _POWER]).sum() ** 2 * variance / lead**2 + 1)  # One for Student.


def _mean(scores: Scores) -> float:
    return float(np.mean([each.mean() for each in scores]))


def _error(samples: Scores, tasks: int | None = None) -> tuple[float, float]:
    """The standard error of a mean over tasks, and its degrees of freedom by Satterthwaite's rule."""
    counts = np.array([len(each) for each in samples])
    if counts.min() < 2:
        return np.nan, np.nan
    variances = np.array([each.var(ddof=1) for each in samples]) / counts / (tasks or len(samples)) ** 2
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum() if variances.any() else 1
    return float(np.sqrt(variances.sum())), float(freedom)
