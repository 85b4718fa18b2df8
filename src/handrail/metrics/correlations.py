"""How far two series move together, and how well one ranks the other."""

from types import ModuleType
from typing import Any

import numpy as np
import scipy  # It loads `stats`, which takes a second, only when that is used.

_FEWEST_POINTS = 4


def correlation(first: Any, second: Any, xp: ModuleType = np) -> Any:
    """Pearson's. A constant series has no correlation: NaN."""
    is_undefined = _is_constant(first) | _is_constant(second)
    first, second = first - first.mean(), second - second.mean()
    scale = xp.sqrt((first * first).sum()) * xp.sqrt((second * second).sum())
    return xp.clip((first * second).sum() / xp.where(is_undefined, np.nan, scale), -1, 1)


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """Over the points where both are known."""
    known = np.isfinite(first) & np.isfinite(second)
    return float(correlation(first[known], second[known])) if known.sum() >= _FEWEST_POINTS else np.nan


def pearson_of_changes(first: np.ndarray, second: np.ndarray) -> float:
    """Two series that both trend always correlate. Their changes do only if they really move together."""
    return pearson(np.diff(first), np.diff(second))


def _is_constant(series: Any) -> Any:
    return series.max() - series.min() <= 1e-4 * abs(series).max()  # Sums of 32-bit rewards differ by this much.


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's. NaN if either never varies."""
    both_vary = np.ptp(first) > 0 and np.ptp(second) > 0
    return float(scipy.stats.spearmanr(first, second).statistic) if both_vary else np.nan


def auroc(scores: np.ndarray, is_positive: np.ndarray) -> float:
    """The area under the ROC curve: the chance that a positive case scores above a negative one."""
    positive, negative = scores[is_positive], scores[~is_positive]
    if not (pairs := len(positive) * len(negative)):
        return np.nan
    return float(scipy.stats.mannwhitneyu(positive, negative, method="asymptotic").statistic / pairs)
