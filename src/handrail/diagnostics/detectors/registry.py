"""The list of detectors, users' own among them, and running them on one run's evidence."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, get_args

import numpy as np
import pydantic_core

from handrail.core.errors import HandrailError, first_line, nearest
from handrail.core.finding import Finding, Severity
from handrail.core.text import listed
from handrail.diagnostics.causes import SET_UP, in_order
from handrail.diagnostics.detectors.actions import BAD_ACTIONS
from handrail.diagnostics.detectors.collisions import RECKLESSNESS, SELF_TERMINATION
from handrail.diagnostics.detectors.detector import Detector
from handrail.diagnostics.detectors.divergence import DIVERGENCE
from handrail.diagnostics.detectors.episodes import BAD_EPISODES
from handrail.diagnostics.detectors.evaluation_gap import EVALUATION_GAP
from handrail.diagnostics.detectors.failures import FREQUENT_FAILURES, is_still_bad, share_over_the_limit
from handrail.diagnostics.detectors.idling import (
    ALOOFNESS,
    CURIOSITY_DOMINANCE,
    HESITATION,
    TIMIDITY,
)
from handrail.diagnostics.detectors.instability import INSTABILITY
from handrail.diagnostics.detectors.not_learning import NOT_LEARNING
from handrail.diagnostics.detectors.observations import BAD_OBSERVATIONS
from handrail.diagnostics.detectors.regression import REGRESSION
from handrail.diagnostics.detectors.reward_hacking import REWARD_HACKING
from handrail.diagnostics.detectors.unlearning import UNLEARNING
from handrail.diagnostics.detectors.updates import BAD_UPDATES
from handrail.diagnostics.evidence import SIGNALS, Evidence, Missing

_Function = TypeVar("_Function", bound=Callable[..., Any])


DETECTORS = (
    UNLEARNING,
    DIVERGENCE,
    REGRESSION,
    RECKLESSNESS,
    SELF_TERMINATION,
    TIMIDITY,
    HESITATION,
    ALOOFNESS,
    CURIOSITY_DOMINANCE,
    INSTABILITY,
    BAD_OBSERVATIONS,
    BAD_ACTIONS,
    BAD_UPDATES,
    BAD_EPISODES,
    NOT_LEARNING,
    REWARD_HACKING,
    EVALUATION_GAP,
    FREQUENT_FAILURES,
)
_MUTED = "it is muted"
BEHAVIOURS = ("recklessness", "self-termination", "timidity", "hesitation", "aloofness")


@dataclass
class Assessment:
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)
    is_still_bad: bool = False
    """With or without a finding, the agent fails too often or is well below its best."""
    doubt: str = ""
    """The agent fails often, and the check that would judge that could not be made."""

    @property
    def has_verdict(self) -> bool:
        """A sound set-up says nothing of the agent."""
        return any(kind not in SET_UP for kind in self.checked)

    @property
    def gaps(self) -> list[tuple[str, str]]:
        """The kinds that were not checked, listed together where the reason is the same."""
        reasons = self.not_checked
        return [
            (listed((kind for kind in reasons if reasons[kind] == why), "or"), why)
            for why in dict.fromkeys(reasons.values())
        ]


def assess(evidence: Evidence, detectors: Sequence[Detector] = DETECTORS) -> Assessment:
    assessment = Assessment()
    for kind, judge, needs, _ in detectors:
        try:
            evidence.require(needs)
            assessment.findings += judge(evidence)
            assessment.checked.append(kind)
        except Missing as missing:
            assessment.not_checked[kind] = f"{missing}."
    assessment.findings = in_order(assessment.findings, evidence)
    assessment.is_still_bad = is_still_bad(evidence)
    why_not = assessment.not_checked.get(FREQUENT_FAILURES.kind)
    if why_not and why_not != f"{_MUTED}." and (share := share_over_the_limit(evidence)):
        assessment.doubt = f"It collided in {share:.0%} of its recent episodes, which could not be judged: {why_not}"
    return assessment


def needs(*signals: str) -> Callable[[_Function], _Function]:
    """Mark your own detector as needing some signals, so that a run without them lists it as not checked.

    Args:
        *signals: Among `reward`, `length`, `goals`, `collisions`, `movement` and `curiosity`.

    Returns:
        A decorator.

    Example:
        >>> @handrail.needs("curiosity")
        ... def nosy(run):
        ...     return "It is too curious."
        >>> handrail.audit("runs/cartpole", detectors=[nosy]).to_json()["runs"][0]["not_checked"][-1]
        'nosy: no curiosity reward was recorded.'
    """
    for signal in signals:
        if not isinstance(signal, str) or signal not in SIGNALS:
            raise HandrailError(f"needs takes names among {', '.join(SIGNALS)}, not {signal!r}")

    def mark(function: _Function) -> _Function:
        function.needs = signals  # type: ignore[attr-defined]
        return function

    return mark


def choose_detectors(added: Iterable[Callable[..., Any]], muted: Iterable[str]) -> list[Detector]:
    """A muted detector stays in the list, so that the audit says it was not checked."""
    detectors = {detector.kind: detector for detector in DETECTORS}
    for detector in map(_as_detector, added):
        if detectors.setdefault(detector.kind, detector) is not detector:
            raise HandrailError(f"there is already a detector named {detector.kind!r}: rename the function")
    kinds = {_as_kind(kind).lower(): kind for kind in detectors}
    for name in muted:
        if (kind := kinds.get(_as_kind(name).lower())) is None:
            raise HandrailError(f"there is no detector {name!r} to mute; the nearest is {nearest(name, detectors)!r}")
        detectors[kind] = Detector(kind, _muted)
    return list(detectors.values())


def _muted(evidence: Evidence) -> list[Finding]:
    raise Missing(_MUTED)


def _as_kind(name: str) -> str:
    return name.strip("<>_ ").replace("_", "-")


def _as_detector(function: Callable[..., Any]) -> Detector:
    if not callable(function):
        raise HandrailError(f"a detector is a function of a run, not a {type(function).__name__}")
    kind = _as_kind(getattr(function, "__name__", type(function).__name__))

    def as_finding(answer: Any) -> Finding:
        if isinstance(answer, str):
            return Finding(kind, "warning", answer)
        if not isinstance(answer, Finding) or answer.severity not in get_args(Severity):
            raise HandrailError(
                f"the detector {kind} must return None, a message, or a Finding of severity info, warning or "
                f"critical; it returned {answer!r:.80}"
            )
        plain = pydantic_core.to_jsonable_python(
            answer.evidence,
            fallback=lambda value: np.asarray(value).tolist() if hasattr(value, "shape") else str(value),
        )
        return replace(answer, evidence=plain, step=None if answer.step is None else int(answer.step))

    def judge(evidence: Evidence) -> list[Finding]:
        try:
            answer = function(evidence.run)
        except Exception as error:  # The user's code may raise anything, and a gate must not pass over it.
            raise HandrailError(f"the detector {kind} failed on {evidence.run.name}: {first_line(error)}") from error
        return [
            as_finding(each)
            for each in (answer if isinstance(answer, list) else [answer])
            if each is not None and each is not False and each is not np.False_
        ]

    return Detector(kind, judge, getattr(function, "needs", ()))
