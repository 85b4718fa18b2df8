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
    kind: str
    severity: Severity
    message: str
    evidence: dict[str, Any] = field(default_factory=dict)
    next_step: str = ""
    step: int | None = None
    """The training step at which it began."""
    picture: tuple[Curve, ...] = field(default=(), repr=False, compare=False)

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "picture"}
