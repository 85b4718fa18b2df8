"""One run's audit, and its verdict in plain words."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from handrail.findings import Assessment, Evidence, Finding, Severity
from handrail.measures import Interval, action_gap, advantage_gap, decisiveness, proportion, q_variance
from handrail.measures.intervals import short_number
from handrail.runs import Run

Standing = Severity | Literal["clear", "unchecked"]

_RECENT_SHARE = 0.05
_PERIODS_WITHOUT_CHECKPOINTS = 10
_PROBE_ORIGINS = {
    "world": "states that the world marks as critical",
    "given": "probe states that you gave",
    "assumed": "scenarios on an assumed road, which are weak evidence",
    "collisions": "states just before collisions",
    "visited": "visited states (no collision was reported)",
    "synthetic": "synthetic states, which are weak evidence: the agent may never meet them",
}


@dataclass(frozen=True)
class RunAudit:
    run: Run
    evidence: Evidence
    assessment: Assessment
    notes: list[str]

    @property
    def findings(self) -> list[Finding]:
        return self.assessment.findings

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "info"]

    @property
    def standing(self) -> Standing:
        if self.alarms:
            return self.alarms[0].severity
        return "clear" if self.assessment.checked else "unchecked"

    @property
    def verdict(self) -> str:
        checked, unchecked = (" or ".join(kinds) for kinds in (self.assessment.checked, self.assessment.not_checked))
        if self.alarms:
            kinds = " and ".join(dict.fromkeys(finding.kind for finding in self.alarms))
            return f"Step in: this run shows {kinds}."
        if not checked:
            return "No verdict: there is not enough evidence to check this run."
        return f"No sign of {checked}." + (f" It could not be checked for {unchecked}." if unchecked else "")

    @property
    def facts(self) -> list[str]:
        """What the run looked like at its end, and what criticality was measured on."""
        facts = []
        episodes, values = self.run.episodes, self.evidence.values
        if len(episodes):
            last_step = episodes["step"][-1]
            span = max(1, int(float(f"{last_step * _RECENT_SHARE:.2g}")))
            recent = episodes.filter(pl.col("step") > last_step - span)
            fact = f"In the last {span:,} steps, mean reward was {short_number(recent['reward'].to_numpy().mean())}"
            if np.isfinite((rate := _collision_rate(recent)).estimate):
                fact += (
                    f" and {rate.estimate:.0%} of {len(recent):,} episodes had a collision "
                    f"(95% interval {rate.low:.0%} to {rate.high:.0%}, exploration included)"
                )
            facts.append(f"{fact}.")
        if values is not None:
            measure = "Criticality" if values.are_q_values else "Decisiveness"
            facts.append(
                f"{measure} is measured on {len(values.probes.labels):,} {_PROBE_ORIGINS[values.probes.origin]}."
            )
        return facts

    @cached_property
    def timeline(self) -> pl.DataFrame:
        """A row for each checkpoint: its measures on the probes, and the episodes since the one before."""
        episodes, values = self.run.episodes, self.evidence.values
        columns: dict[str, Any] = {}
        if values is not None:
            steps = values.steps
            measures = _Q_MEASURES if values.are_q_values else {"decisiveness": decisiveness}
            with np.errstate(invalid="ignore"):
                columns = {name: measure(values.scores).mean(axis=1) for name, measure in measures.items()}
        else:
            ends = np.linspace(0, episodes["step"][-1] if len(episodes) else 0, _PERIODS_WITHOUT_CHECKPOINTS + 1)
            steps = np.unique(ends[ends > 0].round().astype(int))

        cuts = np.searchsorted(episodes["step"].to_numpy(), steps, side="right")
        periods = [episodes[start:stop] for start, stop in zip([0, *cuts], cuts, strict=False)]
        if len(episodes):
            columns["reward"] = pl.Series([period["reward"].mean() for period in periods], dtype=pl.Float64)
        if episodes["collisions"].count():
            columns["collision_rate"] = pl.Series([_collision_rate(period).estimate for period in periods]).fill_nan(
                None
            )
        return pl.DataFrame({"step": steps, **columns})

    def to_json(self) -> dict[str, Any]:
        timeline, values = self.timeline, self.evidence.values
        criticality = None
        if values is not None and values.are_q_values:
            criticality = {"steps": timeline["step"].to_list(), "mean": timeline["criticality"].to_list()}
        return {
            "name": self.run.name,
            "path": str(self.run.path),
            "verdict": self.verdict,
            "facts": self.facts,
            "findings": [asdict(finding) for finding in self.findings],
            "criticality": criticality,
            "probes": None if values is None else values.probes.origin,
            "timeline": timeline.to_dict(as_series=False),
            "checked": self.assessment.checked,
            "not_checked": [f"{kind}: {reason}" for kind, reason in self.assessment.not_checked.items()],
            "notes": self.notes,
        }


_Q_MEASURES: dict[str, Any] = {"criticality": q_variance, "action_gap": action_gap, "advantage_gap": advantage_gap}


def _collision_rate(episodes: pl.DataFrame) -> Interval:
    known = episodes["collisions"].drop_nulls()
    return proportion(int((known > 0).sum()), len(known))
