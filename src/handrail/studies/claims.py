"""A claim, written down before the runs, and the rule that judges it."""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from handrail.errors import HandrailError, nearest
from handrail.measures import Interval, bootstrap, bootstrap_difference, proportion
from handrail.settings import Settings
from handrail.studies.measures import SHARES

MIN_SEEDS = 3

Outcome = Literal["reproduced", "not reproduced", "inconclusive"]
PerSeed = Mapping[str, Mapping[str, np.ndarray]]
"""Variant, then measure, then one value for each seed on which it is defined."""


class Claim(Settings):
    """That a variant's mean of a measure, or its lead over another variant, lies in a range."""

    text: str
    measure: str
    variant: str
    minus: str | None = Field(None, description="Subtract this variant's mean.")
    statistic: Literal["mean", "deviation"] = Field("mean", description="Over seeds: or the standard deviation.")
    above: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("a claim needs above, below or both")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"nothing is both above {self.above:g} and below {self.below:g}")
        return self

    @property
    def test(self) -> str:
        subject = f"{self.variant} minus {self.minus}" if self.minus else self.variant
        bounds = [
            f"{word} {bound:g}" for word, bound in (("above", self.above), ("below", self.below)) if bound is not None
        ]
        measure = self.measure if self.statistic == "mean" else f"the deviation over seeds of {self.measure}"
        return f"{measure} of {subject} is {' and '.join(bounds)}"

    def check_names(self, measures: Mapping[str, Collection[str]]) -> None:
        for variant in filter(None, (self.variant, self.minus)):
            if variant not in measures:
                raise HandrailError(
                    f"a claim names the variant {variant!r}; the nearest is {nearest(variant, measures)!r}"
                )
            if self.measure not in measures[variant]:
                meant = nearest(self.measure, measures[variant])
                raise HandrailError(f"a claim names the measure {self.measure!r}; the nearest is {meant!r}")


class Judgement(NamedTuple):
    claim: Claim
    interval: Interval
    outcome: Outcome


def summarise(measure: str, values: np.ndarray) -> Interval:
    return proportion(values.sum(), len(values)) if measure in SHARES else bootstrap(values)


def judge(claim: Claim, per_seed: PerSeed) -> Judgement:
    """Reproduced when the whole 95% interval is in the claimed range; not reproduced when none of it is."""
    samples = [per_seed.get(name, {}).get(claim.measure, np.empty(0)) for name in (claim.variant, claim.minus) if name]
    if claim.minus:
        interval = bootstrap_difference(samples[0], samples[1], np.mean if claim.statistic == "mean" else np.std)
    else:
        interval = summarise(claim.measure, samples[0]) if claim.statistic == "mean" else bootstrap(samples[0], np.std)
    above = -np.inf if claim.above is None else claim.above
    below = np.inf if claim.below is None else claim.below
    if min(map(len, samples)) < MIN_SEEDS:
        return Judgement(claim, interval, "inconclusive")
    if above < interval.low and interval.high < below:
        return Judgement(claim, interval, "reproduced")
    if interval.high <= above or below <= interval.low:
        return Judgement(claim, interval, "not reproduced")
    return Judgement(claim, interval, "inconclusive")
