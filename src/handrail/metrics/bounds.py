"""Rates and means over episodes, with bounds at a chosen confidence."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv, stdtrit

from handrail.metrics.sequential import rate_upper_bound


class Estimate(NamedTuple):
    """A measured `value`, and the bounds `low` and `high` on the true one."""

    value: float
    low: float
    high: float


def exact_rate(events: float, trials: float, confidence: float) -> Estimate:
    """Clopper and Pearson's interval, for a number of trials that was fixed beforehand."""
    tail = (1 - confidence) / 2
    low = betaincinv(events, trials - events + 1, tail) if events > 0 else 0
    high = betaincinv(events + 1, trials - events, 1 - tail) if events < trials else 1
    return Estimate(float(events / trials), float(low), float(high))


def stopped_rate(events: int, trials: int, most: int, confidence: float) -> Estimate:
    """For trials that could stop at any point up to `most`. Each bound holds at `confidence`, as a gate does."""
    low = 1 - rate_upper_bound(trials - events, trials, most, 1 - confidence)
    return Estimate(events / trials, low, rate_upper_bound(events, trials, most, 1 - confidence))


def weighted_rate(weights: np.ndarray, trials: int, confidence: float) -> Estimate:
    """Fay and Feuer's gamma interval, for rare events that each count with a weight. Trials with none are left out.

    Its upper bound allows for one more event as heavy as the heaviest that was seen.
    """
    total, variance, largest, tail = weights.sum(), np.square(weights).sum(), weights.max(), (1 - confidence) / 2

    def quantile(mean: float, variance: float, level: float) -> float:
        return float(min(1, gammaincinv(mean**2 / variance, level) * variance / mean / trials))

    high = quantile(total + largest, variance + largest**2, 1 - tail)
    return Estimate(float(min(1, total / trials)), quantile(total, variance, tail), high)


def mean_of(values: np.ndarray, confidence: float, could_stop: bool = False) -> Estimate:
    """Student's interval or, if the sampling `could_stop` at any point, Robbins's wider normal mixture."""
    count, mean = len(values), float(np.mean(values))
    if count < 2:
        return Estimate(mean, -math.inf, math.inf)
    errors = stdtrit(count - 1, (1 + confidence) / 2)
    if could_stop:
        errors = max(errors, math.sqrt((count + 10) / count * math.log((count + 10) / 10 / (1 - confidence) ** 2)))
    reach = float(errors * np.std(values, ddof=1) / math.sqrt(count))
    return Estimate(mean, mean - reach, mean + reach)


def paired_rate_difference(first: np.ndarray, second: np.ndarray, confidence: float) -> Estimate:
    """The rate of `first` minus that of `second`, on the same seeds, by Bonett and Price's adjusted interval."""
    differences = first.astype(float) - second
    _, low, high = mean_of(np.append(differences, [-1, 1]), confidence)
    return Estimate(float(differences.mean()), max(low, -1), min(high, 1))


def worst_tenth(values: np.ndarray) -> float:
    """The mean of the lowest tenth: the conditional value at risk, at 10%."""
    return float(np.sort(values)[: math.ceil(len(values) / 10)].mean())
