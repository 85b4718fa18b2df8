"""What a search for rare failures found, and whether its estimate can be trusted."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from handrail.evaluation.reliability.rare.splitting import Batch
from handrail.metrics.bounds import Estimate, exact_rate, weighted_rate

FEWEST_EFFECTIVE = 15
_SURE = 0.998
_CONTRADICTED = "Plain episodes failed more often than the search's estimate allows"


@dataclass
class RareEstimate:
    confidence: float
    method: str = "plain sampling"
    why_plain: str | None = None
    """Why there is no estimate to judge."""
    limits: list[str] = field(default_factory=list)
    """What the environment or the policy ruled out."""
    episode_steps: float = 0
    steps: int = 0
    first_failure_steps: int | None = None
    found: int = 0
    """Seeds that led to a failure."""
    found_blind: int | None = None
    """Of those, the ones from rounds that no failure had guided. It is None if episodes were not split."""
    plain: int = 0
    plain_failures: int = 0
    seeds: int = 0
    weights: list[float] = field(default_factory=list)
    """Of those `seeds` that led to a failure. They are the ones played after the importance was fixed."""

    def add(self, batch: Batch, steps_before: int, is_counted: bool) -> None:
        if batch.found and self.first_failure_steps is None:
            self.first_failure_steps = steps_before + min(each.steps for each in batch.found.values())
        self.found += len(batch.weights)
        if batch.is_whole:
            self.plain, self.plain_failures = self.plain + batch.plain, self.plain_failures + batch.plain_failures
        if is_counted:
            self.seeds, self.weights = self.seeds + batch.seeds, [*self.weights, *batch.weights.values()]

    @property
    def effective_failures(self) -> float:
        """As many failures of equal weight would be as precise (Kish)."""
        return sum(self.weights) ** 2 / sum(each**2 for each in self.weights) if self.weights else 0

    @property
    def distrust(self) -> str | None:
        """Why the rate is only a plain bound, if it is."""
        if self.why_plain:
            return self.why_plain
        if not self.found:
            return "The search found no failure"
        if self.effective_failures < FEWEST_EFFECTIVE:
            return (
                f"The search's estimate rests on the equal of {self.effective_failures:.0f} independent failures, "
                f"and it takes {FEWEST_EFFECTIVE} to be trusted"
            )
        return _CONTRADICTED if self._is_below(self.plain_failures, self.plain) else None

    def check_against(self, failures: int, episodes: int) -> None:
        """Plain episodes that were played after the search, such as a gate's, may meet what it missed."""
        if not self.distrust and self._is_below(failures, episodes):
            self.why_plain = _CONTRADICTED

    def _is_below(self, failures: int, episodes: int) -> bool:
        return bool(episodes and exact_rate(failures, episodes, _SURE).low > self._weighted(_SURE).high)

    @property
    def rate(self) -> Estimate | None:
        plain = exact_rate(self.plain_failures, self.plain, self.confidence) if self.plain else None
        if self.distrust:
            return plain
        rate = self._weighted(self.confidence)
        if self.found_blind is None:
            return rate
        # Splitting measures only the kinds of failure that it has met. If they made up less than this share of all,
        # so many blind finds would hardly have been of those kinds alone.
        share = (1 - self.confidence) ** (1 / self.found_blind) if self.found_blind else 1e-12
        return rate._replace(high=max(rate.high, min(rate.high / share, plain.high if plain else 1)))

    @property
    def saving(self) -> float | None:
        """How many times as many steps plain sampling would take to be as precise."""
        rate = self.rate
        if self.distrust or not rate or rate.high > 2 * self._weighted(self.confidence).high:
            return None
        return self.effective_failures * (1 - rate.value) / rate.value * self.episode_steps / self.steps

    def is_above(self, limit: float) -> bool:
        """What the search misses can only make the rate higher, so this bound is safe to act on."""
        return not self.distrust and self._weighted(max(_SURE, 1 - (1 - self.confidence) / 25)).low > limit

    def to_json(self) -> dict[str, Any]:
        names = "method", "distrust", "steps", "first_failure_steps", "found", "effective_failures", "saving"
        return {name: getattr(self, name) for name in (*names, "plain", "plain_failures")}

    def _weighted(self, confidence: float) -> Estimate:
        return weighted_rate(np.array(self.weights), self.seeds, confidence)
