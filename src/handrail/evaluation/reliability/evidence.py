"""All that an evaluation found."""

from dataclasses import dataclass, field
from pathlib import Path

from handrail.evaluation.reliability.cases import Rerun
from handrail.evaluation.reliability.gate import Gate, Verdict, worst_of
from handrail.evaluation.reliability.grouping import FailureKind
from handrail.evaluation.reliability.rare.estimate import RareEstimate
from handrail.evaluation.reliability.sample import Sample
from handrail.evaluation.reliability.selection import Selection
from handrail.evaluation.reliability.settings import EvaluationSettings
from handrail.evaluation.reliability.stress import Stressed
from handrail.metrics.bounds import Estimate


@dataclass
class Assessed:
    """One policy's part."""

    name: str
    sample: Sample
    unstressed: Sample | None = None
    """On the seeds of the stress tests."""
    stressed: dict[str, list[Stressed]] = field(default_factory=dict)


@dataclass
class Evidence:
    settings: EvaluationSettings
    own: Assessed
    other: Assessed | None = None
    """The policy that it is judged against."""
    env: str | None = None
    gate: Gate | None = None
    rare: RareEstimate | None = None
    candidates: list[str] = field(default_factory=list)
    selection: Selection | None = None
    case_count: int = 0
    reruns: list[Rerun] = field(default_factory=list)
    failure_kinds: list[FailureKind] = field(default_factory=list)
    saved: list[Path] = field(default_factory=list)
    saved_by_seed: dict[int, Path] = field(default_factory=dict)
    signals: dict[str, str] = field(default_factory=dict)
    missing_signals: dict[str, str] = field(default_factory=dict)
    """Each with how to give it."""
    notes: list[str] = field(default_factory=list)
    draws_by_seed: bool = False
    steps: int = 0
    is_interrupted: bool = False

    @property
    def assessed(self) -> list[Assessed]:
        return [self.own, self.other] if self.other else [self.own]

    @property
    def rare_rate(self) -> Estimate | None:
        """The search's estimate. Failing that, the bound from its plain episodes, if they outnumber the others."""
        rare = self.rare
        return rare.rate if rare and (not rare.distrust or rare.plain > len(self.own.sample)) else None

    @property
    def verdict(self) -> Verdict | None:
        verdicts: list[Verdict] = [self.gate.verdict] if self.gate else []
        if self.case_count:
            outcomes = [rerun.outcome for rerun in self.reruns]
            is_fixed = outcomes.count("fixed") == self.case_count
            verdicts.append("fail" if "still fails" in outcomes else "pass" if is_fixed else "undecided")
        return worst_of(*verdicts) if verdicts else None

    @property
    def changes(self) -> tuple[list[int], list[int]] | None:
        """The seeds that are fixed, and those that are newly broken, against the other policy."""
        if not (self.other and self.signals):
            return None
        pairs = list(zip(self.own.sample.episodes, self.other.sample.episodes, strict=True))
        gains = {own.seed: own.success - own.failure - others.success + others.failure for own, others in pairs}
        return [seed for seed, gain in gains.items() if gain > 0], [seed for seed, gain in gains.items() if gain < 0]
