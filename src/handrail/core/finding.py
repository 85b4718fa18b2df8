"""What a detector reports."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

Severity = Literal["info", "warning", "critical"]


def rank(severity: Severity) -> int:
    return get_args(Severity).index(severity)


class Curve(NamedTuple):
    """One panel of the picture behind a finding."""

    title: str
    steps: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class Finding:
    """One thing that a detector found.

    Args:
        kind: Its name, such as `regression`.
        severity: `info`, `warning` or `critical`.
        message: What happened, in a sentence.
        evidence: The numbers behind it.
        next_step: What to do about it.
        step: The training step at which it began.
        picture: Curves that a report draws beside it.
        cause: For a symptom, the kind of the finding that explains it.

    Example:
        >>> def short(run):
        ...     return handrail.Finding("short", "info", "It trained briefly.", {"steps": run.last_step})
        >>> findings = handrail.audit("runs/cartpole", detectors=[short]).runs[0].findings
        >>> [finding.message for finding in findings if finding.kind == "short"]
        ['It trained briefly.']
    """

    kind: str
    severity: Severity
    message: str
    evidence: dict[str, Any] = field(default_factory=dict)
    next_step: str = ""
    step: int | None = None
    picture: tuple[Curve, ...] = field(default=(), repr=False, compare=False)
    cause: str | None = None

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "picture"}
