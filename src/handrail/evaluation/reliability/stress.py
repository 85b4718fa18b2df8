"""Stress tests: play the same seeds under each disturbance, and find the level at which a policy breaks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, Literal, NamedTuple

import numpy as np

from handrail.core.errors import HandrailError
from handrail.core.text import listed
from handrail.evaluation.reliability.copies import EnvCopies
from handrail.evaluation.reliability.disturbances import KINDS, check_level, describe, why_unfit, with_parameter
from handrail.evaluation.reliability.sample import Measure, Sample
from handrail.io.cases import Stress

TOLERANCE = 0.1
"""A policy holds while it loses less than this: ten points of a rate, or a tenth of its reward."""
MAX_LEVELS = 1000

Standing = Literal["holds", "breaks", "unclear", "no effect"]

_SCALES = (0.5, 0.75, 1.25, 1.5, 2)
_HARMS_TOLD = 2


class Sweep(NamedTuple):
    kind: str
    levels: Sequence[float]
    stops_at_break: bool


class Stressed(NamedTuple):
    """One policy, at one level."""

    kind: str
    level: float
    sample: Sample
    standing: Standing
    harm: str
    """What got worse, if it breaks."""


def plan_sweeps(asked: Any, copies: EnvCopies) -> list[Sweep]:
    """From True, a kind, several kinds, or a mapping of kinds to their levels."""
    spaces = copies.observation_space, copies.action_space
    if asked is True:
        asked = [kind for kind in KINDS if not why_unfit(kind, *spaces)]
    if not isinstance(asked, Mapping):
        asked = dict.fromkeys(asked if isinstance(asked, list | tuple | set) else [asked] if asked else [])
    sweeps = [_sweep(str(kind), levels) for kind, levels in asked.items()]
    for sweep in sweeps:
        if reason := why_unfit(sweep.kind, *spaces):
            raise HandrailError(reason)
        with with_parameter(Stress(kind=sweep.kind, level=sweep.levels[0]), copies.singles(1)):
            pass
    return sweeps


def _sweep(kind: str, levels: Any) -> Sweep:
    kind = spelt if (spelt := kind.strip().lower().replace("-", "_").replace(" ", "_")) in KINDS else kind.strip()
    if levels is None:
        if kind in KINDS:
            return Sweep(kind, KINDS[kind].levels, True)
        return Sweep(f"scale.{kind.removeprefix('scale.')}", _SCALES, False)
    try:
        numbers = sorted({float(each) for each in (levels if isinstance(levels, Iterable) else [levels])})
    except (TypeError, ValueError):
        numbers = []
    if isinstance(levels, str) or not 0 < len(numbers) <= MAX_LEVELS:
        raise HandrailError(f"{kind} takes a list of 1 to {MAX_LEVELS:,} numbers, not {levels!r:.60}")
    for level in numbers:
        check_level(kind, level)
    return Sweep(kind, numbers, False)


def judge(stress: Stress, stressed: Sample, plain: Sample) -> Stressed:
    """It breaks when a loss is shown and measures over the tolerance, and holds when the loss is shown to be less."""
    pairs = zip(stressed.episodes, plain.episodes, strict=True)
    if stress.kind not in KINDS and all(one.fingerprint == other.fingerprint for one, other in pairs):
        return Stressed(stress.kind, stress.level, stressed, "no effect", "")
    standing: Standing = "holds"
    for measure in _measures(stressed, plain):
        gain = stressed.gain_over(plain, measure)
        tolerance = TOLERANCE * (np.abs(plain.values("reward")).mean() if measure == "reward" else 1)
        if gain.high < 0 and gain.value < -tolerance:
            return Stressed(stress.kind, stress.level, stressed, "breaks", _harm(measure, stressed, plain))
        if gain.low < -tolerance:
            standing = "unclear"
    return Stressed(stress.kind, stress.level, stressed, standing, "")


def _measures(stressed: Sample, plain: Sample) -> Iterator[Measure]:
    """A rate that is already at its worst can show no harm. Without success, standing still must show in the reward."""
    has_success = "success" in stressed.signals and plain.values("success").mean() > TOLERANCE
    if has_success:
        yield "success"
    if "failure" in stressed.signals:
        yield "failure"
    if not has_success:
        yield "reward"


def _harm(measure: Measure, stressed: Sample, plain: Sample) -> str:
    change = f"from {plain.mean_in_words(measure)} to {stressed.mean_in_words(measure)}"
    if measure == "failure":
        return f"failures rise {change}"
    before, after = plain.values(measure).mean(), stressed.values(measure).mean()
    return f"{measure} {'halves,' if before > 0 and 0.45 <= after / before <= 0.55 else 'falls'} {change}"


def breaking_point(levels: Sequence[Stressed], plain: Sample) -> str:
    """One kind of stress, in words: "fine to 1 step of delay; at 2 steps of delay, success halves, from..."."""

    def named(some: Iterable[Stressed]) -> str:
        return listed((describe(each.kind, each.level) for each in some), "and")

    is_poor = plain.values("failure").mean() > 0.5 or (
        "success" in plain.signals and plain.values("success").mean() < 0.5
    )
    fine = "no worse" if is_poor or not plain.signals else "fine"
    if levels[0].kind in KINDS:
        held = list(takewhile(lambda each: each.standing == "holds", levels))
        broken = [each for each in levels if each.standing == "breaks"][:1]
        between = list(takewhile(lambda each: each.standing != "breaks", levels[len(held) :]))
        unclear = [each for each in between if each.standing == "unclear"]
        parts = [f"{fine} to {named(held[-1:])}" + ", the most tried" * (len(held) == len(levels))] * bool(held)
        parts += [f"unclear from {named(unclear[:1])}"] * bool(unclear)
    else:
        broken = [each for each in levels if each.standing == "breaks"]
        phrases = {
            "holds": f"{fine} at {{}}",
            "unclear": "unclear at {}",
            "no effect": "no episode changed at {}, so that is its own value or the environment does not read it",
        }
        groups = {phrase: [each for each in levels if each.standing == name] for name, phrase in phrases.items()}
        parts = [phrase.format(named(group)) for phrase, group in groups.items() if group]
    also = [f"it also breaks at {named(broken[_HARMS_TOLD:])}"] if broken[_HARMS_TOLD:] else []
    return "; ".join([*parts, *(f"at {named([each])}, {each.harm}" for each in broken[:_HARMS_TOLD]), *also])
