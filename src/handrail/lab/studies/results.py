"""What a finished study found: every trial audited, measured and set against the claims."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from handrail.core.errors import HandrailError
from handrail.core.text import listed
from handrail.diagnostics.audit import audit_run
from handrail.diagnostics.detectors.unlearning import unlearning
from handrail.diagnostics.evidence import Missing
from handrail.diagnostics.probe_sources import ProbeSource
from handrail.diagnostics.result import RunAudit
from handrail.integrations.highway_env.real import ScenarioProbes
from handrail.io.runs import read_header, read_record
from handrail.io.runs.header import package_versions
from handrail.lab.studies.answer import Answer, from_claims, from_ranking
from handrail.lab.studies.claims import ANSWERS, Judgement, judge
from handrail.lab.studies.correlations import Pair, strongest_pairs
from handrail.lab.studies.playing import read_play
from handrail.lab.studies.samples import Sample
from handrail.lab.studies.study import Study
from handrail.metrics import Interval, intervals, proportion

_LENGTH_STOPS, _LOW_SHARE, _NAMED = 5, 0.5, 4


@dataclass(frozen=True)
class StudyResult:
    study: Study
    audits: dict[str, list[RunAudit]]
    """The finished trials of each variant that has any, in order of seed."""
    failures: dict[str, str]

    @property
    def ppo_trials(self) -> dict[str, list[RunAudit]]:
        return {name: trials for name, trials in self.audits.items() if self.study.variants[name].agent.name == "ppo"}

    @property
    def off_policy_trials(self) -> dict[str, list[RunAudit]]:
        """DQN's and SAC's, which have Q-values."""
        return {name: trials for name, trials in self.audits.items() if name not in self.ppo_trials}

    @cached_property
    def per_trial(self) -> dict[str, dict[str, np.ndarray]]:
        return {
            variant: {
                name: np.array([measure.of(audit) for audit in audits])
                for name, measure in self.study.measures(variant).items()
            }
            for variant, audits in self.audits.items()
        }

    @cached_property
    def samples(self) -> dict[str, dict[str, Sample]]:
        return {
            variant: {
                name: Sample.of(
                    self.study.variants[variant].world.name,
                    [audit.run.seed for audit in audits],
                    self.per_trial[variant][name],
                    measure.scale,
                )
                for name, measure in self.study.measures(variant).items()
            }
            for variant, audits in self.audits.items()
        }

    @cached_property
    def summary(self) -> dict[str, dict[str, Interval]]:
        return {
            variant: {name: sample.mean() for name, sample in samples.items()}
            for variant, samples in self.samples.items()
        }

    @cached_property
    def judgements(self) -> list[Judgement]:
        return [judge(claim, self.samples, self.study.looks) for claim in self.study.claims]

    @cached_property
    def strongest_pairs(self) -> dict[str, dict[str, Pair]]:
        return {variant: strongest_pairs(audits) for variant, audits in self.audits.items()}

    @cached_property
    def variants_by_world(self) -> dict[str, list[str]]:
        worlds: dict[str, list[str]] = {}
        for variant in self.audits:
            worlds.setdefault(self.study.variants[variant].world.name, []).append(variant)
        return worlds

    @property
    def play_worlds(self) -> list[tuple[str, list[str], str | None]]:
        """Each place of play: its title, the variants played there, and its world if they were not trained in it."""
        others = (None, *self.study.play.elsewhere) if self.study.play else ()
        return [
            (f"{other}, trained in {world}" if other else world, variants, other)
            for world, variants in self.variants_by_world.items()
            for other in others
        ]

    def by_collisions(self, variants: list[str], measure: str = "play_collisions") -> list[str]:
        """Those that collided most in play first."""
        return sorted(variants, key=lambda name: -self.summary[name][measure].estimate)

    def warnings(self, variant: str) -> dict[str, int]:
        """How many of its trials were warned of each kind, commonest first."""
        kinds = (kind for audit in self.audits[variant] for kind in dict.fromkeys(each.kind for each in audit.alarms))
        return dict(Counter(kinds).most_common())

    def play_by_duration(self, variant: str) -> dict[str, dict[str, Interval]]:
        plays = [read_play(audit.run.path) for audit in self.audits[variant]]
        return {
            seconds: {
                **{
                    name: intervals.mean([np.mean(each[seconds]["per_run"][name]) for each in plays]).clipped(0)
                    for name in ("goals", "collisions")
                },
                "gc_ratio": intervals.mean(
                    [ratio for each in plays if (ratio := each[seconds]["gc_ratio"]) is not None]
                ).clipped(0, 1),
            }
            for seconds in plays[0]
        }

    @property
    def answer(self) -> Answer | None:
        """To the study's own question, where its file says how to find one."""
        if deciding := [each for each in self.judgements if each.claim.decides]:
            return from_claims(deciding, are_deciding=True)
        measure = self.study.answered_by or ""
        if by_variant := {name: each[measure] for name, each in self.summary.items() if measure in each}:
            by_world = {
                world: {name: by_variant[name] for name in names if name in by_variant}
                for world, names in self.variants_by_world.items()
            }
            return from_ranking(self.study.measures(next(iter(by_variant)))[measure].meaning, by_world)
        return from_claims(self.judgements, are_deciding=False)

    @property
    def unwarned(self) -> str:
        """An agent that never rated a danger highly has nothing to unlearn, and must not pass for one that knows it."""
        shares = [
            f"{variant}, seed {audit.run.seed} ({share:.0%})"
            for variant, audits in self.audits.items()
            for audit, share in zip(audits, self.per_trial[variant].get("share_of_truth", ()), strict=False)
            if share < _LOW_SHARE and not audit.alarms
        ]
        more = [f"{len(shares) - _NAMED} more"] if len(shares) > _NAMED else []
        named = "; ".join([*shares[:_NAMED], *more])
        return named and f"Without a warning, these end with under {_LOW_SHARE:.0%} of the true criticality: {named}."

    @property
    def answers(self) -> list[str]:
        return [
            f"{claim.answers} {ANSWERS[outcome]}. “{claim.text}” is {outcome}, at {interval}."
            for claim, interval, outcome in self.judgements
            if claim.answers
        ]

    @cached_property
    def unlearned_by_length(self) -> dict[str, dict[int, Interval]]:
        """The share of trials that would have had an unlearning warning, had training stopped at each episode."""
        shares = {}
        for variant, audits in self.off_policy_trials.items():
            shortest = min(len(audit.run.episodes) for audit in audits)
            stops = {shortest * part // _LENGTH_STOPS for part in range(1, _LENGTH_STOPS + 1)} - {0}
            shares[variant] = {
                stop: proportion(sum(_had_unlearned(audit, stop) for audit in audits), len(audits))
                for stop in sorted(stops)
            }
        return shares

    @property
    def verdict(self) -> list[str]:
        """A headline, then the answer to each question or, if none was asked, a sentence for each variant."""
        trials = [audit for audits in self.audits.values() for audit in audits]
        alarmed = [audit for audit in trials if audit.alarms]
        kinds = listed(dict.fromkeys(finding.kind for audit in alarmed for finding in audit.alarms), "or")
        unchecked = sum("unlearning" not in audit.assessment.checked for audit in trials)
        if alarmed:
            headline = f"{len(alarmed)} of {len(trials)} trials show {kinds}."
        elif not any(audit.assessment.checked for audit in trials):
            headline = f"None of the {len(trials)} trials could be checked."
        elif unchecked == len(trials) and self.off_policy_trials:
            headline = f"None of the {len(trials)} trials could be checked for unlearning."
        else:
            headline = f"None of the {len(trials)} trials raised a warning."
        if self.judgements:
            outcomes = [judgement.outcome for judgement in self.judgements]
            counts = [f"{outcomes.count(word)} {word}" for word in ("reproduced", "not reproduced", "inconclusive")]
            headline += f" Claims: {', '.join(counts)}."
        if self.failures:
            headline += f" {len(self.failures)} more failed to train."
        return [headline, *filter(None, [self.unwarned]), *(self.answers or map(self._describe, self.audits))]

    def _describe(self, variant: str) -> str:
        summary = self.summary[variant]
        parts = [f"final reward {summary['final_reward']}"]
        if variant in self.ppo_trials:
            return f"{variant}: {parts[0]}, GC ratio {summary['final_gc_ratio']}."
        unlearned = self.samples[variant]["unlearned"].values
        if len(unlearned):
            parts += [f"retention {summary['retention']}", f"unlearning in {unlearned.sum():.0f} of {len(unlearned)}"]
        if unchecked := len(self.audits[variant]) - len(unlearned):
            parts.append(f"{unchecked} not checked for unlearning")
        if diverged := self.samples[variant]["diverged"].values.sum():
            parts.append(f"{diverged:.0f} diverged")
        return f"{variant}: {', '.join(parts)}."

    def to_json(self) -> dict[str, Any]:
        return {
            "study": self.study.name,
            "versions": package_versions("jax"),
            "answer": self.answer and self.answer.words,
            "verdict": self.verdict,
            "claims": [
                {"claim": claim.text, "test": claim.test, **interval._asdict(), "outcome": outcome}
                for claim, interval, outcome in self.judgements
            ],
            "variants": {variant: self._variant_json(variant) for variant in self.audits},
            "failed": self.failures,
        }

    def _variant_json(self, variant: str) -> dict[str, Any]:
        played = self.study.play and {
            "play": {
                seconds: {name: interval._asdict() for name, interval in each.items()}
                for seconds, each in self.play_by_duration(variant).items()
            },
            "strongest_pairs": {which: pair._asdict() for which, pair in self.strongest_pairs[variant].items()},
        }
        return {
            "config": self.study.variants[variant].model_dump(mode="json", exclude={"seed"}),
            "seeds": [audit.run.seed for audit in self.audits[variant]],
            "cpu_seconds": [read_header(audit.run.path).cpu_seconds for audit in self.audits[variant]],
            "wall_seconds": [read_header(audit.run.path).wall_seconds for audit in self.audits[variant]],
            "measures": {
                name: {**interval._asdict(), "per_seed": self.per_trial[variant][name].tolist()}
                for name, interval in self.summary[variant].items()
            },
            "unlearned_by_length": {
                stop: share._asdict() for stop, share in self.unlearned_by_length.get(variant, {}).items()
            },
            "warnings": self.warnings(variant),
            **(played or {}),
        }


def analyse_study(study: Study, out: Path, failures: dict[Path, str]) -> StudyResult:
    audits: dict[str, list[RunAudit]] = {}
    source = ProbeSource(ScenarioProbes(study.scenarios) if study.scenarios else None)
    failed = {folder.name: reason for folder, reason in failures.items()}
    for trial in study.trials(out):
        if trial.folder in failures:
            continue
        try:
            audit = audit_run(read_record(trial.folder), source, detectors=study.detectors)
            if trial.config.agent.name != "ppo":
                audit.evidence.q_values()
            if audit.run.episodes.is_empty():
                raise HandrailError("no episode ended: train for longer")
            audits.setdefault(trial.variant, []).append(audit)
        except (HandrailError, Missing) as error:
            failed[trial.folder.name] = str(error)
    if not audits:
        name, reason = next(iter(failed.items()))
        raise HandrailError(f"every trial failed; {name}: {reason}")
    return StudyResult(study, audits, failed)


def _had_unlearned(audit: RunAudit, episodes: int) -> bool:
    try:
        findings = unlearning(audit.evidence.until(audit.run.episodes["step"][episodes - 1]))
    except Missing:
        return False
    return any(finding.severity != "info" for finding in findings)
