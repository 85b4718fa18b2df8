"""A claim, written down before the runs, and the rule that judges it."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import chain, product
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from handrail.core.errors import HandrailError, nearest
from handrail.core.settings import Settings
from handrail.lab.studies.samples import Sample
from handrail.metrics import Interval, intervals

MIN_SEEDS = 3

Outcome = Literal["reproduced", "not reproduced", "inconclusive"]
Samples = Mapping[str, Mapping[str, Sample]]
"""By variant, then by measure."""
Variants = str | tuple[str, ...]
"""Names, or patterns such as `hallway-[467]`. The trials of all that match are pooled."""


class Claim(Settings):
    """That a variant's mean of a measure, or its lead over another variant, lies in a range."""

    text: str
    measure: str
    variant: Variants
    minus: Variants | None = Field(None, description="Subtract this variant's mean.")
    over: Variants | None = Field(None, description="Or divide by this one's.")
    statistic: Literal["mean", "deviation"] = Field("mean", description="Over seeds: or the standard deviation.")
    above: float | None = None
    below: float | None = None
    decides: bool = Field(False, description="The answer to the study's own question is yes if all such claims hold.")
    answers: str | None = Field(None, description="A question that this claim decides, and those after it bear on.")

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if self.minus and self.over:
            raise ValueError("a claim takes minus or over, not both")
        if self.above is None and self.below is None:
            raise ValueError("a claim needs above, below or both")
        if self.above is not None and self.below is not None and self.above >= self.below:
            raise ValueError(f"nothing is both above {self.above:g} and below {self.below:g}")
        return self

    @property
    def subjects(self) -> list[tuple[str, ...]]:
        """The patterns of the variant, and of the one that it is set against."""
        return [as_patterns(each) for each in (self.variant, self.minus, self.over) if each]

    @property
    def test(self) -> str:
        subject = (" over " if self.over else " minus ").join(map(" and ".join, self.subjects))
        bounds = [
            f"{word} {bound:g}" for word, bound in (("above", self.above), ("below", self.below)) if bound is not None
        ]
        measure = self.measure if self.statistic == "mean" else f"the deviation over seeds of {self.measure}"
        return f"{measure} of {subject} is {' and '.join(bounds)}"


def as_patterns(variants: Variants | None) -> tuple[str, ...]:
    return (variants,) if isinstance(variants, str) else variants or ()


def check_names(
    what: str, patterns: Iterable[str], wanted: Collection[str], measures: Mapping[str, Collection[str]]
) -> None:
    for pattern in patterns:
        if not (variants := matching(pattern, measures)):
            raise HandrailError(f"{what} names the variant {pattern!r}; the nearest is {nearest(pattern, measures)!r}")
        for variant, measure in product(variants, wanted):
            if measure not in measures[variant]:
                meant = nearest(measure, measures[variant])
                raise HandrailError(f"{what} names the measure {measure!r}; the nearest is {meant!r}")


def matching(variants: Variants, names: Iterable[str]) -> list[str]:
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in as_patterns(variants))]


class Judgement(NamedTuple):
    claim: Claim
    interval: Interval
    outcome: Outcome


ANSWERS: dict[Outcome, str] = {"reproduced": "Yes", "not reproduced": "No", "inconclusive": "These runs cannot say"}


def judge(claim: Claim, by_variant: Samples, looks: Sequence[int] = ()) -> Judgement:
    """Reproduced when the whole 95% interval is in the claimed range; not reproduced when none of it is.

    With `looks`, only those numbers of seeds are judged, and they share the 5% equally. So seeds may be added because a
    claim is still open, and its chance of a wrong answer at any look stays within the 5%.
    """
    each_variant = [[by_variant[name][claim.measure] for name in matching(each, by_variant)] for each in claim.subjects]
    samples = list(map(Sample.pooled, each_variant))
    if looks:
        trained = min((each.trained for each in chain(*each_variant)), default=0)
        if not (reached := [look for look in looks if look <= trained]):
            return Judgement(claim, Interval(_measured(claim, *samples).estimate), "inconclusive")
        samples = [sample.first(max(reached))._replace(confidence=confidence_at(looks)) for sample in samples]
    interval = _measured(claim, *samples)
    above = -np.inf if claim.above is None else claim.above
    below = np.inf if claim.below is None else claim.below
    if min(len(sample.by_seed) for sample in samples) < MIN_SEEDS:
        return Judgement(claim, interval, "inconclusive")
    if above < interval.low and interval.high < below:
        return Judgement(claim, interval, "reproduced")
    if interval.high <= above or below <= interval.low:
        return Judgement(claim, interval, "not reproduced")
    return Judgement(claim, interval, "inconclusive")


def confidence_at(looks: Sequence[int]) -> float:
    return 1 - (1 - intervals.CONFIDENCE) / len(set(looks))


def _measured(claim: Claim, sample: Sample, other: Sample | None = None) -> Interval:
    if other is None:
        return sample.mean() if claim.statistic == "mean" else sample.deviation()
    if claim.statistic == "mean":
        return sample.over(other) if claim.over else sample.minus(other)
    return (intervals.divide if claim.over else intervals.subtract)(sample.deviation(), other.deviation())
