"""What a detector reports."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

Severity = Literal["info", "warning", "critical"]


def rank(severity: Severity) -> int:
    return get_args(Severity).index(severity)


@dataclass(frozen=True)
class Finding:
    kind: str
    severity: Severity
    message: str
    evidence: dict[str, Any]
    next_step: str
    step: int | None = None
    """The training step at which it began."""
