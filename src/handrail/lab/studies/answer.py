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


def from_ranking(meaning: str, by_variant: Mapping[str, Interval]) -> Answer | None:
    known = [name for name, each in by_variant.items() if math.isfinite(each.estimate)]
    if len(known) < 2:
        return None
    lowest, *_, highest = sorted(known, key=lambda name: by_variant[name].estimate)
    low, high = by_variant[lowest], by_variant[highest]
    words = f"{meaning}: highest for {highest}, at {high}, and lowest for {lowest}, at {low}."
    if low.high < high.low:
        return Answer("ranked", words)
    return Answer("open", f"{words} These runs do not tell the two apart.")
