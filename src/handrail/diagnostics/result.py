"""One run's audit, and its verdict in plain words."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from handrail.core.finding import Finding, Severity, rank
from handrail.core.text import counted, listed, short_number
from handrail.diagnostics.detectors.registry import Assessment
from handrail.diagnostics.evidence import Evidence
from handrail.diagnostics.facts import describe
from handrail.diagnostics.recommendation import Recommendation, nearby_logs
from handrail.io.runs import Run
from handrail.metrics import action_gap, advantage_gap, decisiveness, q_variance

Standing = Severity | Literal["clear", "unchecked"]

_BAD_ENDS = {
    "failed": "The run failed",
    "died": "The run's process died",
    "interrupted": "The run was interrupted",
}
_TIMELINE_NAMES = {"reward": "reward", "goals": "goal_rate", "collisions": "collision_rate"}
_PERIODS = 10  # In the timeline of a run without checkpoints.
_PROBE_ORIGINS = {
    "world": "states that the world marks as critical",
    "given": "probe states that you gave",
    "assumed": "scenarios on an assumed road, which are weak evidence",
    "collisions": "states just before collisions",
    "visited": "visited states (none was kept from before a collision)",
    "synthetic": "synthetic states, which are weak evidence: the agent may never meet them",
}


@dataclass(frozen=True)
class RunAudit:
    run: Run
    evidence: Evidence
    assessment: Assessment
    notes: list[str]
    recommendation: Recommendation | None = None

    @property
    def findings(self) -> list[Finding]:
        return self.assessment.findings

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity != "info"]

    @property
    def standing(self) -> Standing:
        if self.alarms:
            return max((finding.severity for finding in self.alarms), key=rank)
        return "clear" if self.assessment.has_verdict and not (self.bad_end or self.assessment.doubt) else "unchecked"

    @property
    def bad_end(self) -> str | None:
        """How the run was cut short, if it was."""
        if (how := _BAD_ENDS.get(self.run.status or "")) is None:
            return None
        return f"{how} after step {self.run.last_step:,}{f' ({self.run.error})' if self.run.error else ''}"

    @property
    def verdict(self) -> str:
        if self.bad_end:
            return f"{self.bad_end}, so only what came before is judged. {self.verdict_of_findings}"
        return self.verdict_of_findings

    @property
    def reason(self) -> str:
        """For a list of runs: what its findings come to, in a sentence or two. It leaves out how the run ended."""
        assessment = self.assessment
        if self.alarms:
            return (
                f"{', '.join(dict.fromkeys(each.kind for each in self.alarms)).capitalize()}. {self.alarms[0].message}"
            )
        if not assessment.has_verdict:
            return "There is not enough evidence to check it."
        skipped = f", and {len(assessment.not_checked)} could not be made" if assessment.not_checked else ""
        unknown = "" if len(self.run.curve("collisions")) else " Whether it crashes is unknown."
        return assessment.doubt or f"{counted(len(assessment.checked), 'check')} found nothing{skipped}.{unknown}"

    @property
    def verdict_of_findings(self) -> str:
        noted = dict.fromkeys(finding.kind for finding in self.alarms or self.findings)
        unchecked = listed(self.assessment.not_checked, "or")
        if self.alarms:
            symptoms = dict.fromkeys(finding.kind for finding in self.alarms if finding.cause)
            lead, *others = (kind for kind in noted if kind not in symptoms)
            if not symptoms:
                return f"Step in: this run shows {listed(noted, 'and')}."
            also = f" It also shows {listed(others, 'and')}." if others else ""
            return f"Step in: this run shows {lead}, and from that {listed(symptoms, 'and')}.{also}"
        if not self.assessment.has_verdict:
            return "No verdict: there is not enough evidence to check this run."
        absent = listed((kind for kind in self.assessment.checked if kind not in noted), "or")
        sentences = [
            self.assessment.doubt,
            noted and f"No warning, but see the note on {listed(noted, 'and')}.",
            absent and f"No sign of {absent}.",
            unchecked and f"It could not be checked for {unchecked}.",
        ]
        return " ".join(str(sentence) for sentence in sentences if sentence)

    @property
    def facts(self) -> list[str]:
        """What the run looked like at its end, and what criticality was measured on."""
        facts, values = describe(self.run), self.evidence.values
        if values is not None:
            measure = "Criticality" if values.are_q_values else "Decisiveness"
            count, states = len(values.probes.labels), _PROBE_ORIGINS[values.probes.origin]
            facts.append(f"{measure} is measured on {f'{count:,}' if count > 1 else 'one of the'} {states}.")
            first, last = (short_number(self.timeline[measure.lower()][index]) for index in (0, -1))
            facts[-1] += f" It went from {first} to {last}." if len(values.steps) > 1 else f" It is {last}."
        return facts

    @cached_property
    def timeline(self) -> pl.DataFrame:
        """A row for each checkpoint: its measures on the probes, and the episodes that speak for it."""
        values, run = self.evidence.values, self.run
        columns: dict[str, Any] = {}
        steps = saved = np.array([checkpoint.step for checkpoint in run.checkpoints], int)
        if values is not None:
            steps = values.steps
            measures = _Q_MEASURES if values.are_q_values else {"decisiveness": decisiveness}
            with np.errstate(invalid="ignore"):
                columns = {name: measure(values.scores).mean(axis=1) for name, measure in measures.items()}
        elif not self.recommendation:
            return self._periods()
        for signal, log in sorted(nearby_logs(self.evidence, saved).items(), reverse=True):
            means = log.means(log.rows[signal].to_numpy())[np.searchsorted(saved, steps)]
            columns[_TIMELINE_NAMES[signal]] = pl.Series(means, nan_to_null=True)
        return pl.DataFrame({"step": steps, **columns})

    @property
    def timeline_caption(self) -> str:
        if "reward" not in self.timeline:
            return ""
        has_checkpoints = self.evidence.values is not None or self.recommendation
        return "Reward and rates are means " + ("near each checkpoint." if has_checkpoints else "since the row before.")

    def _periods(self) -> pl.DataFrame:
        ends = np.linspace(0, self.run.last_step if len(self.run.curve("reward")) else 0, _PERIODS + 1)
        steps, columns = np.unique(ends[ends > 0].round().astype(int)), {}
        for signal, name in _TIMELINE_NAMES.items():
            if len(curve := self.run.curve(signal)) and (signal == "reward" or self.run.is_episodic(signal)):
                values = curve["value"] if signal == "reward" else curve["value"] > 0
                cuts = np.searchsorted(curve["step"].to_numpy(), steps, side="right")
                means = [values[start:stop].mean() for start, stop in zip([0, *cuts], cuts, strict=False)]
                columns[name] = pl.Series(means, dtype=pl.Float64)
        return pl.DataFrame({"step": steps, **columns})

    @property
    def advice(self) -> str | None:
        keep = self.recommendation
        return f"Keep {keep.path.name} (step {keep.step:,}). {keep.reason}" if keep else None

    def to_json(self) -> dict[str, Any]:
        timeline, values = self.timeline, self.evidence.values
        criticality = None
        if values is not None and values.are_q_values:
            criticality = {"steps": timeline["step"].to_list(), "mean": timeline["criticality"].to_list()}
        return {
            "name": self.run.name,
            "path": str(self.run.path),
            "source": self.run.source,
            "episodes": len(self.run.episodes),
            "steps": self.run.last_step,
            "status": self.run.status,
            "error": self.run.error,
            "recommendation": self.recommendation and asdict(self.recommendation),
            "verdict": self.verdict,
            "facts": self.facts,
            "findings": [finding.to_json() for finding in self.findings],
            "criticality": criticality,
            "probes": None if values is None else values.probes.origin,
            "timeline": timeline.to_dict(as_series=False),
            "checked": self.assessment.checked,
            "not_checked": [f"{kind}: {reason}" for kind, reason in self.assessment.not_checked.items()],
            "notes": self.notes,
        }


_Q_MEASURES: dict[str, Any] = {"criticality": q_variance, "action_gap": action_gap, "advantage_gap": advantage_gap}
