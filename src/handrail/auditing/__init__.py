"""Gather a run's evidence and reach a verdict."""

from handrail.auditing.audit import audit_again, audit_run, audit_subjects
from handrail.auditing.result import RunAudit

__all__ = ["RunAudit", "audit_again", "audit_run", "audit_subjects"]
