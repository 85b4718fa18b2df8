"""Gather a run's evidence and reach a verdict."""

from handrail.auditing.audit import audit_paths, audit_run
from handrail.auditing.result import RunAudit

__all__ = ["RunAudit", "audit_paths", "audit_run"]
