"""Which training statistics move together."""

import numpy as np

_FEWEST_POINTS = 4


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    """Over the points where both are known. A constant series has no correlation: NaN."""
    known = np.isfinite(first) & np.isfinite(second)
    if known.sum() < _FEWEST_POINTS or any(_is_constant(series[known]) for series in (first, second)):
        return np.nan
    return float(np.corrcoef(first[known], second[known])[0, 1])


def pearson_of_changes(first: np.ndarray, second: np.ndarray) -> float:
    """Two series that both trend always correlate. Their changes do only if they really move together."""
    return pearson(np.diff(first), np.diff(second))


def _is_constant(series: np.ndarray) -> bool:
    return bool(np.ptp(series) <= 1e-4 * np.abs(series).max())  # Sums of 32-bit rewards differ by this much.
