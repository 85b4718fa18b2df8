"""Detectors: evidence in, findings out. They open no files and play no games."""

from handrail.findings.detectors import Assessment, assess
from handrail.findings.evidence import Evidence, Missing, ProbedValues
from handrail.findings.finding import Finding, Severity, rank

__all__ = ["Assessment", "Evidence", "Finding", "Missing", "ProbedValues", "Severity", "assess", "rank"]
