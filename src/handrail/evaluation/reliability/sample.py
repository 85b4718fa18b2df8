"""One policy's episodes, and the rates and rewards that they show."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from handrail.core.text import short_number
from handrail.evaluation.reliability.episodes import Episode, Learned
from handrail.metrics.bounds import Estimate, exact_rate, mean_of, paired_rate_difference, stopped_rate, worst_tenth

Measure = Literal["success", "failure", "reward"]

_COLUMNS = {
    "seed": pl.Int64,
    "reward": pl.Float64,
    "length": pl.Int64,
    "success": pl.Boolean,
    "failure": pl.Boolean,
    "timeout": pl.Boolean,
}


class Sample:
    """`most` is the number that was planned, if the episodes could have stopped sooner."""

    def __init__(self, episodes: Sequence[Episode], learned: Learned, confidence: float, most: int | None = None):
        self.episodes, self.signals, self.confidence, self._most = episodes, set(learned.signals), confidence, most
        self._rates: dict[str, Estimate] = {}

    def __len__(self) -> int:
        return len(self.episodes)

    def values(self, name: str) -> np.ndarray:
        return np.array([getattr(episode, name) for episode in self.episodes], float)

    def rate(self, name: str) -> Estimate | None:
        """Of success, failure or timeout. There is none without a signal."""
        if name not in self._rates:
            if not self.episodes or (name != "timeout" and name not in self.signals):
                return None
            events, trials = int(self.values(name).sum()), len(self)
            self._rates[name] = (
                stopped_rate(events, trials, self._most, self.confidence)
                if self._most
                else exact_rate(events, trials, self.confidence)
            )
        return self._rates[name]

    def replace_failure_rate(self, estimate: Estimate) -> None:
        """With one that rests on more than these episodes."""
        self._rates["failure"] = estimate

    def narrow(self, name: str, low: float = 0, high: float = 1) -> None:
        """Take in a bound that a gate showed on the way."""
        if (rate := self.rate(name)) and low <= rate.value <= high:
            self._rates[name] = Estimate(rate.value, max(rate.low, low), min(rate.high, high))

    @cached_property
    def reward(self) -> Estimate | None:
        return mean_of(self.values("reward"), self.confidence, bool(self._most)) if self.episodes else None

    @property
    def worst_tenth(self) -> float | None:
        return worst_tenth(self.values("reward")) if self.episodes else None

    def estimate(self, measure: str) -> Estimate | None:
        return self.reward if measure == "reward" else self.rate(measure)

    def gain_over(self, other: "Sample", measure: Measure) -> Estimate:
        """How much better it is on the same seeds, so that fewer failures are a gain."""
        own, others = self.values(measure), other.values(measure)
        if measure == "reward":
            return mean_of(own - others, self.confidence, bool(self._most))
        return paired_rate_difference(*((own, others) if measure == "success" else (others, own)), self.confidence)

    def mean_in_words(self, measure: Measure) -> str:
        mean = self.values(measure).mean()
        return short_number(mean) if measure == "reward" else percent(mean)

    def frame(self) -> pl.DataFrame:
        """An outcome with no signal is null."""
        frame = pl.DataFrame({name: [getattr(each, name) for each in self.episodes] for name in _COLUMNS}, _COLUMNS)
        return frame.with_columns(
            pl.lit(None, pl.Boolean).alias(name) for name in {"success", "failure"} - self.signals
        )


def percent(share: float) -> str:
    """Never rounded to 0% or 100%."""
    nearest_end = min(share, 1 - share)
    digits = max(0, -int(np.floor(np.log10(100 * nearest_end))) + 1) if nearest_end > 0 else 0
    return f"{round(100 * share, digits):.{digits}f}".rstrip("0" * bool(digits)).rstrip(".") + "%"
