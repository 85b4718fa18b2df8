"""Detectors: evidence in, findings out. They open no files and play no games."""

from handrail.findings.custom import choose_detectors, needs
from handrail.findings.detectors import BEHAVIOURS, DETECTORS, Assessment, Detector, assess
from handrail.findings.evidence import Evidence, Missing, ProbedValues
from handrail.findings.finding import Finding, Severity, rank

__all__ = [
    "BEHAVIOURS",
    "DETECTORS",
    "Assessment",
    "Detector",
    "Evidence",
    "Finding",
    "Missing",
    "ProbedValues",
    "Severity",
    "assess",
    "choose_detectors",
    "needs",
    "rank",
]
