"""What `handrail.repair` returns."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from handrail.control.repair.plan import Plan, Retrainer
from handrail.core.errors import HandrailError
from handrail.core.plugins import load_plugin
from handrail.core.text import counted, short_number
from handrail.evaluation.reliability.evidence import Evidence
from handrail.evaluation.reliability.result import Evaluation
from handrail.evaluation.reliability.sample import Sample, percent

RepairVerdict = Literal["better", "lost reward", "no better", "worse", "not compared"]

_MARGIN = 0.05
_ONE_EPISODE = "Not shown to be better. It no longer fails, but every seed gives the same episode, which it trained on."


class Training(NamedTuple):
    """What the repair did."""

    algorithm: str
    steps: int
    search_steps: int
    restarts: int
    saved_failures: int
    corrections: int
    penalty: float
    notes: list[str]
    is_interrupted: bool

    @classmethod
    def of(cls, retrainer: Retrainer, plan: Plan, searched: int, is_interrupted: bool) -> Self:
        corrections = sum(not each.is_own for each in plan.corrections)
        counts = searched + retrainer.steps, searched, retrainer.restarts, len(plan.saved), corrections
        return cls(retrainer.algorithm, *counts, plan.penalty, retrainer.notes, is_interrupted)


class Repair:
    """The result of `repair`. It is true only if the new policy was shown to be better.

    Attributes:
        path: The new policy.
        verdict: `"better"` if it is shown to fail less, and measures within 5% of the old reward and 5 points of the
            old success rate. `"lost reward"` if it fails less at a greater cost. Otherwise `"no better"` or `"worse"`
            or, after Ctrl-C, `"not compared"`.
        evaluation: The `Evaluation` of the new policy against the old, or None.
        steps: The environment steps of the search and the training.
        interrupted: Ctrl-C cut it short.

    Example:
        >>> options = {"failure": "terminated", "steps": 500, "episodes": 10}
        >>> handrail.repair("runs/cartpole", "CartPole-v1", out="again.zip", **options).write_report("repair.html")
    """

    def __init__(self, path: Path, training: Training, evidence: Evidence | None) -> None:
        self.path, self.steps, self._training, self._evidence = path, training.steps, training, evidence
        self.evaluation = Evaluation(evidence, None) if evidence else None
        self.interrupted = not evidence or evidence.is_interrupted
        self.verdict: RepairVerdict = "not compared"
        self._headline = "Interrupted. The policy is saved as it was then, and has not been compared with the old one."
        if evidence and evidence.other and not self.interrupted:
            self.verdict, self._headline = _judge(evidence.own.sample, evidence.other.sample)
            if self.verdict == "better" and evidence.gate and evidence.gate.has_one_episode:
                self.verdict, self._headline = "no better", _ONE_EPISODE

    def to_json(self) -> dict[str, Any]:
        """What `handrail repair --json` prints."""
        training = self._training._asdict()
        del training["is_interrupted"]
        return {
            "verdict": self.verdict,
            "summary": self._headline,
            "path": str(self.path),
            **training,
            "interrupted": self.interrupted,
            "evaluation": None if self.evaluation is None else self.evaluation.to_json(),
        }

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file, with the comparison."""
        if not self._evidence:
            raise HandrailError("the repair was interrupted before its comparison, so there is nothing to report")
        load_plugin("repair report")(self).write(Path(path))

    def __bool__(self) -> bool:
        return self.verdict == "better"

    def __repr__(self) -> str:
        return f"{self.path}: {self._headline}"

    def __str__(self) -> str:
        return "\n  ".join([repr(self), *self._facts(), *self._training.notes])

    def _facts(self) -> Iterator[str]:
        done = self._training
        yield (
            f"{done.algorithm} trained on for {done.steps:,} steps, the search included, with "
            f"{counted(done.restarts, 'restart')} and a penalty of {short_number(done.penalty)} for a failure."
        )
        if done.saved_failures:
            yield f"It also went back to {counted(done.saved_failures, 'saved episode')}."
        if done.corrections:
            yield f"It imitated {counted(done.corrections, 'action')} that a guard or a person took in its place."


def _judge(new: Sample, old: Sample) -> tuple[RepairVerdict, str]:
    if "failure" not in new.signals:
        return "no better", "Not shown to be better: the environment gave no failure signal in the comparison."
    failures, before = (int(each.values("failure").sum()) for each in (new, old))
    gain, loss = new.gain_over(old, "failure"), _loss(new, old)
    change = f"It failed in {failures:,} of {counted(len(new), 'fresh episode')}, and the old policy in {before:,}."
    worth = loss or f"Mean reward went from {old.mean_in_words('reward')} to {new.mean_in_words('reward')}."
    if gain.low > 0 and loss:
        return "lost reward", f"It fails less, but has lost reward. {change} {loss} Try a lower --penalty."
    if gain.low > 0:
        return "better", f"Better. {change} {worth}"
    if gain.high < 0 or (loss and new.gain_over(old, "reward").high < 0 and failures >= before):
        return "worse", f"Worse: keep the old policy. {change} {worth}"
    if before <= 5 or failures < before:
        advice = "That may be chance: give more --episodes, or try each with evaluate --rare."
        return "no better", f"Not shown to be better. {change} {advice} {worth}"
    return "no better", f"No better. {change} {worth}"


def _loss(new: Sample, old: Sample) -> str:
    """In words, if it measures more than the margin. A policy that stands still never fails."""
    before, after = (float(each.values("reward").mean()) for each in (old, new))
    if before - after > _MARGIN * abs(before):
        return f"Mean reward fell from {short_number(before)} to {short_number(after)}."
    before, after = (float(each.values("success").mean()) for each in (old, new))
    return f"Success fell from {percent(before)} to {percent(after)}." if before - after > _MARGIN else ""
