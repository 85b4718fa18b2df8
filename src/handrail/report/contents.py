"""Arrange an audit's or a study's results as a report."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence

from handrail.auditing import RunAudit
from handrail.auditing.comparison import comparison_table, group_runs, overall
from handrail.findings import Finding, rank
from handrail.report.audit_figures import audit_figures, comparison_figure
from handrail.report.document import Card, Report, Section, Table
from handrail.report.figure import slug
from handrail.report.study_figures import study_figures
from handrail.studies.measures import measures_for
from handrail.studies.results import StudyResult


def audit_report(audits: Sequence[RunAudit]) -> Report:
    title = f"Audit of {audits[0].run.name}" if len(audits) == 1 else f"Audit of {len(audits)} runs"
    prefixes = [f"{number}-{slug(audit.run.name)}" for number, audit in enumerate(audits, 1)]
    return Report(title, "Can this agent be trusted?", [*_comparison(audits), *map(_run_section, audits, prefixes)])


def _comparison(audits: Sequence[RunAudit]) -> list[Section]:
    if len(audits) == 1:
        return []
    groups, (standing, verdict) = group_runs(audits), overall(audits)
    caption = "Means over the last twentieth of each run's steps. Brackets are 95% intervals over seeds."
    table = Table("Compared", *comparison_table(groups), caption, leads=True)
    return [Section("All runs", standing, verdict, [], [], [], comparison_figure(groups), tables=[table])]


def _run_section(audit: RunAudit, prefix: str) -> Section:
    figures, timeline = audit_figures(audit, prefix), audit.timeline
    header = [name.replace("_", " ").capitalize() for name in timeline.columns]
    caption = "Reward and collision rate are means since the row before."
    return Section(
        name=audit.run.name,
        standing=audit.standing,
        verdict=audit.verdict,
        facts=[*audit.facts, *filter(None, [audit.advice])],
        cards=[Card(finding, figure=figures[0].name if figures else None) for finding in audit.findings],
        not_checked=[f"{kind.capitalize()}: {reason}" for kind, reason in audit.assessment.not_checked.items()],
        figures=figures,
        tables=[Table("In numbers", header, timeline.rows(), caption if "reward" in timeline else "")]
        if len(timeline)
        else [],
        notes=audit.notes,
    )


def study_report(result: StudyResult) -> Report:
    study, (verdict, *facts) = result.study, result.verdict
    cards = _study_cards(result)
    alarms = [card.finding.severity for card in cards if card.finding.severity != "info"]
    trials = [audit for audits in result.audits.values() for audit in audits]
    needed = "unlearning" if result.trials_of("dqn") else "regression"
    was_checked = any(needed in audit.assessment.checked for audit in trials)
    section = Section(
        name=study.name,
        standing=alarms[0] if alarms else "clear" if was_checked else "unchecked",
        verdict=verdict,
        facts=[*facts, f"Means over {study.seeds} seeds a variant, with 95% intervals in brackets."],
        cards=cards,
        not_checked=_study_not_checked(result),
        figures=study_figures(result),
        claims=result.judgements,
        tables=[_measures_table(result)],
        notes=[f"{name} failed: {reason}" for name, reason in result.failures.items()],
    )
    settings = {
        name: json.dumps(config.model_dump(mode="json", exclude={"seed"})) for name, config in study.variants.items()
    }
    return Report(study.title, study.question, [section], settings)


def _study_cards(result: StudyResult) -> list[Card]:
    """One card for each kind of finding in each variant: its gravest instance, and how common it is."""
    cards = []
    for variant, audits in result.audits.items():
        by_kind: dict[str, list[tuple[Finding, RunAudit]]] = defaultdict(list)
        for audit in audits:
            for finding in audit.alarms:
                by_kind[finding.kind].append((finding, audit))
        for seen in by_kind.values():
            finding, audit = max(seen, key=lambda pair: rank(pair[0].severity))
            count = len({pair[1].run.seed for pair in seen})
            where = f"{variant}: {count} of {len(audits)} trials. Seed {audit.run.seed} is shown."
            label = finding.evidence.get("states")
            cards.append(Card(finding, where, label and f"evolution-{slug(label)}"))
    return sorted(cards, key=lambda card: -rank(card.finding.severity))


def _study_not_checked(result: StudyResult) -> list[str]:
    """A line for each kind of finding, with the first trial's reason."""
    by_kind: dict[str, list[tuple[str, RunAudit]]] = defaultdict(list)
    for variant, audits in result.audits.items():
        for audit in audits:
            for kind in audit.assessment.not_checked:
                by_kind[kind].append((variant, audit))
    lines = []
    for kind, trials in by_kind.items():
        counts, (_, example) = Counter(variant for variant, _ in trials), trials[0]
        where = ", ".join(f"{name} ({count} of {len(result.audits[name])} trials)" for name, count in counts.items())
        lines.append(f"{kind.capitalize()}: {where}. In {example.run.name}, {example.assessment.not_checked[kind]}")
    return lines


def _measures_table(result: StudyResult) -> Table:
    measures = {
        name: measure for config in result.study.variants.values() for name, measure in measures_for(config).items()
    }
    rows = [
        [f"{measure.meaning} ({name})", *(str(summary.get(name, "")) for summary in result.summary.values())]
        for name, measure in measures.items()
    ]
    caption = "Means over the seeds that define a measure, with 95% intervals: bootstrap, or Wilson's for shares."
    return Table("In numbers", ["Measure", *result.summary], rows, caption)
