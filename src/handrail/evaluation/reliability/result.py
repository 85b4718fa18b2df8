"""What `handrail.evaluate` returns."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl
import pydantic_core

from handrail.core.errors import HandrailError
from handrail.core.plugins import load_plugin
from handrail.evaluation.reliability import summary
from handrail.evaluation.reliability.evidence import Assessed, Evidence
from handrail.evaluation.reliability.sample import Sample
from handrail.metrics.bounds import Estimate

_STRESS_COLUMNS = {"success_rate": pl.Float64, "failure_rate": pl.Float64, "reward": pl.Float64, "standing": pl.String}
_CASE_COLUMNS = {"file": pl.String, "seed": pl.Int64, "outcome": pl.String}


class Evaluation:
    """The result of `evaluate`. It is true if its gate passed, so `assert handrail.evaluate(...)` is a release test.

    A rate has a `value`, and the bounds `low` and `high`. It is None if the environment gave no signal for it.

    Attributes:
        verdict: `"pass"`, `"fail"` or `"undecided"`, or None if there was no gate.
        failure_rate: The share of episodes that failed.
        success_rate: The share that succeeded, and did not also fail.
        timeout_rate: The share that reached a time limit with neither outcome.
        reward: The mean of the episodes' total rewards, with its bounds.
        worst_tenth: The mean reward of the worst tenth of episodes.
        episodes: A Polars frame of `seed`, `reward`, `length`, `success`, `failure` and `timeout`.
        against: The same frame for the other policy, if there was one.
        fixed: The seeds on which the outcome is better than the other policy's.
        broken: Those on which it is worse.
        stress: A frame of `kind`, `level`, `success_rate`, `failure_rate`, `reward` and `standing`. The other policy's
            columns start with `against_`.
        cases: A frame of each saved case's `file`, `seed` and `outcome`.
        rare: After a search for rare failures, a dict with its `method`, the failures `found`, the `saving` over plain
            sampling and, if `failure_rate` is only a plain bound, the reason as `distrust`.
        best: Of several policies, the chosen one's path or its place in the list.
        steps: Every environment step that was taken.
        interrupted: Ctrl-C cut it short.

    Example:
        >>> result = handrail.evaluate("runs/cartpole", "CartPole-v1", episodes=20, failure="terminated")
        >>> result.failure_rate.low <= result.failure_rate.value <= result.failure_rate.high
        True
        >>> result.write_report("evaluation.html")
    """

    def __init__(self, evidence: Evidence, best: Path | int | None) -> None:
        self._evidence, sample = evidence, evidence.own.sample
        self.verdict, self.steps, self.interrupted = evidence.verdict, evidence.steps, evidence.is_interrupted
        self.episodes, self.against = sample.frame(), evidence.other.sample.frame() if evidence.other else None
        self.reward = sample.reward
        self.worst_tenth = sample.worst_tenth
        changes = evidence.changes
        self.fixed, self.broken = changes and changes[0], changes and changes[1]
        self.cases = pl.DataFrame(
            [(str(path), episode.seed, outcome) for path, episode, outcome in evidence.reruns],
            _CASE_COLUMNS,
            orient="row",
        )
        self.best, self.rare = best, evidence.rare and evidence.rare.to_json()

    @property
    def failure_rate(self) -> Estimate | None:
        return self._evidence.own.sample.rate("failure")

    @property
    def success_rate(self) -> Estimate | None:
        return self._evidence.own.sample.rate("success")

    @property
    def timeout_rate(self) -> Estimate | None:
        return self._evidence.own.sample.rate("timeout")

    @cached_property
    def stress(self) -> pl.DataFrame:
        own, other = _stress_frame(self._evidence.own, ""), self._evidence.other
        return own.join(_stress_frame(other, "against_"), ["kind", "level"], maintain_order="left") if other else own

    def assert_passes(self) -> None:
        """Raise `AssertionError`, with the whole summary, unless the gate passed."""
        __tracebackhide__ = True
        if not self:
            raise AssertionError(str(self))

    def to_json(self) -> dict[str, Any]:
        """What `handrail evaluate --json` prints."""
        evidence, gate = self._evidence, self._evidence.gate
        conditions = (
            [{"claim": each.claim, "verdict": gate.outcome_of(each)} for each in gate.conditions] if gate else []
        )
        changes = {"fixed": self.fixed, "broken": self.broken}
        whole = {
            "verdict": self.verdict,
            "summary": summary.headline(evidence),
            "conditions": conditions,
            **_measures(evidence.own.name, evidence.own.sample),
            "against": evidence.other and _measures(evidence.other.name, evidence.other.sample) | changes,
            "rare": self.rare,
            "stress": self.stress.to_dicts(),
            "cases": self.cases.to_dicts(),
            "best": self.best,
            "failure_kinds": [kind._asdict() for kind in evidence.failure_kinds],
            "saved_failures": evidence.saved,
            "facts": list(summary.facts(evidence)),
            "not_checked": list(summary.not_checked(evidence)),
            "notes": list(summary.notes(evidence)),
            "steps": self.steps,
            "interrupted": self.interrupted,
            "settings": evidence.settings.model_dump(exclude={"workers", "ray"}),
        }
        return pydantic_core.from_json(pydantic_core.to_json(whole, inf_nan_mode="null"))

    def write_report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file that leads with the decision."""
        load_plugin("evaluation report")(self._evidence).write(Path(path))

    def __bool__(self) -> bool:
        if self.verdict is None:
            raise HandrailError(
                "there was no gate to pass: give max_failure_rate, min_success_rate, min_reward, against or cases"
            )
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return f"{self._evidence.own.name}: {summary.headline(self._evidence)}"

    def __str__(self) -> str:
        evidence = self._evidence
        measures = [
            f"{each.name}: "
            + ", ".join(f"{name.lower()} {value}" for name, value in summary.outcomes_of(each.sample).items())
            for each in evidence.assessed
            if each.sample.episodes
        ]
        lines = *measures, *summary.facts(evidence), *summary.not_checked(evidence), *summary.notes(evidence)
        return "\n  ".join([repr(self), *lines])


def _measures(name: str, sample: Sample) -> dict[str, Any]:
    estimates = {f"{each}_rate": sample.rate(each) for each in ("success", "failure", "timeout")} | {
        "reward": sample.reward
    }
    return {
        "policy": name,
        **{key: estimate and estimate._asdict() for key, estimate in estimates.items()},
        "worst_tenth": sample.worst_tenth,
        "episodes": sample.frame().to_dicts(),
    }


def _stress_frame(assessed: Assessed, prefix: str) -> pl.DataFrame:
    rows = []
    for levels in assessed.stressed.values():
        for kind, level, sample, standing, _ in levels:
            estimates = sample.rate("success"), sample.rate("failure"), sample.reward
            rows.append((kind, level, *(each and each.value for each in estimates), standing))
    columns = {"kind": pl.String, "level": pl.Float64} | {prefix + name: kind for name, kind in _STRESS_COLUMNS.items()}
    return pl.DataFrame(rows, columns, orient="row")
