"""What a detector is, and the remedies that several share."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from handrail.core.commands import Command
from handrail.core.finding import Finding
from handrail.diagnostics.evidence import Evidence

Hyperparameters = Mapping[str, float]
Remedy = list[Command]

USUAL_CURIOSITY, MOST_CURIOSITY = 0.02, 0.1  # ML-Agents' default, and the most that it recommends.
_SOME_EPSILON = 0.1

HALVE_LEARNING_RATE = Command("learning-rate", 0.5, is_factor=True)
NO_SHAPING = Command("method", 0)


class Detector(NamedTuple):
    """`needs` are signals that it cannot do without. For anything subtler, `judge` raises `Missing`.

    `remedies` takes a live run's hyperparameters, and gives the commands worth trying, best first.
    """

    kind: str
    judge: Callable[[Evidence], list[Finding]]
    needs: tuple[str, ...] = ()
    remedies: Callable[[Hyperparameters], list[Remedy]] = lambda _: []


class Suspect(Finding):
    """Something unusual that often does no harm. It is a warning only in a run that shows some."""


def first_of(*findings: Finding | None) -> list[Finding]:
    """The first that is certain, or else the first suspect."""
    return sorted(filter(None, findings), key=lambda finding: isinstance(finding, Suspect))[:1]


def go_back(now: Hyperparameters) -> list[Remedy]:
    return [[Command("rollback"), HALVE_LEARNING_RATE], [HALVE_LEARNING_RATE]]


def less_curiosity(now: Hyperparameters) -> list[Remedy]:
    return [[Command("curiosity", USUAL_CURIOSITY)]] if now.get("curiosity", 0) > MOST_CURIOSITY else []


def more_exploration(now: Hyperparameters) -> list[Remedy]:
    return [[Command("epsilon", _SOME_EPSILON)]] if now.get("epsilon", 1) < _SOME_EPSILON else []
