"""A study's answer to its own question, in a sentence or two."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from handrail.core.text import listed
from handrail.lab.studies.claims import Judgement, Outcome
from handrail.metrics import Interval

_QUOTED = 2
_TO_THE_QUESTION: dict[Outcome, tuple[str, str]] = {
    "not reproduced": ("no", "No. The runs contradict"),
    "inconclusive": ("open", "These runs cannot say. They neither show nor rule out"),
    "reproduced": ("yes", "Yes. The runs show"),
}
_OF_THE_CLAIMS: dict[Outcome, tuple[str, str]] = {
    "not reproduced": ("not-reproduced", "Not all of its claims hold. The runs contradict"),
    "inconclusive": ("inconclusive", "Its claims are not decided. The runs neither show nor rule out"),
    "reproduced": ("reproduced", "Its claims hold. The runs show"),
}


class Answer(NamedTuple):
    standing: str
    words: str


def from_claims(judgements: Sequence[Judgement], are_deciding: bool) -> Answer | None:
    for outcome, (standing, words) in (_TO_THE_QUESTION if are_deciding else _OF_THE_CLAIMS).items():
        if texts := [f"“{each.claim.text}”" for each in judgements if each.outcome == outcome]:
            more = [f"{len(texts) - _QUOTED} more"] if len(texts) > _QUOTED else []
            return Answer(standing, f"{words} {listed([*texts[:_QUOTED], *more], 'and')}.")
    return None


def from_ranking(meaning: str, by_world: Mapping[str, Mapping[str, Interval]]) -> Answer | None:
    """Within each world, since the figures of two tasks do not compare."""
    known = {
        world: {name: each for name, each in variants.items() if math.isfinite(each.estimate)}
        for world, variants in by_world.items()
    }
    ranked = {world: _extremes(variants) for world, variants in known.items() if len(variants) > 1}
    if not ranked:
        return None
    parts = [f"in {world}, {words}" if len(by_world) > 1 else words for world, (words, _) in ranked.items()]
    if all(differ for _, differ in ranked.values()):
        return Answer("ranked", f"{meaning}: {'; '.join(parts)}.")
    where = f" in {listed((world for world, each in ranked.items() if not each[1]), 'or')}" * (len(by_world) > 1)
    return Answer("open", f"{meaning}: {'; '.join(parts)}. These runs do not tell the variants apart{where}.")


def _extremes(variants: Mapping[str, Interval]) -> tuple[str, bool]:
    """In words; and whether they differ by more than chance."""
    low, *_, high = sorted(variants.values(), key=lambda each: each.estimate)
    if low.estimate == high.estimate:
        return f"{low} for every variant", False

    def named(level: Interval) -> str:
        first, *tied = (name for name, each in variants.items() if each.estimate == level.estimate)
        return f"{first}{f' and {len(tied)} more' * bool(tied)}, at {level}"

    return f"highest for {named(high)}, and lowest for {named(low)}", low.high < high.low
