"""Run every detector on one run's evidence."""

from collections.abc import Callable
from dataclasses import dataclass, field

from handrail.findings.divergence import divergence
from handrail.findings.evidence import Evidence, Missing
from handrail.findings.finding import Finding, rank
from handrail.findings.regression import regression
from handrail.findings.unlearning import unlearning

Detector = Callable[[Evidence], list[Finding]]

DETECTORS: dict[str, Detector] = {"unlearning": unlearning, "divergence": divergence, "regression": regression}


@dataclass
class Assessment:
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)
    not_checked: dict[str, str] = field(default_factory=dict)


def assess(evidence: Evidence) -> Assessment:
    assessment = Assessment()
    for kind, detector in DETECTORS.items():
        try:
            assessment.findings += detector(evidence)
            assessment.checked.append(kind)
        except Missing as missing:
            assessment.not_checked[kind] = f"{missing}."
    assessment.findings.sort(key=lambda finding: -rank(finding.severity))
    return assessment
