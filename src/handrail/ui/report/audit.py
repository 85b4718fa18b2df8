"""Arrange an audit's results as a report."""

from collections.abc import Sequence

from handrail.diagnostics.comparison import comparison_table, group_runs, overall
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.sweep import rank_groups
from handrail.ui.report.audit_figures import audit_figures, comparison_figure, finding_figure
from handrail.ui.report.document import Card, Report, Section, Table
from handrail.ui.report.figure import slug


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
    rankings = rank_groups(groups)
    tables = [*(Table(each.title, *each.table(), each.caption, leads=True) for each in rankings), table]
    decisions = [each.decision for each in rankings]
    return [Section("All runs", standing, verdict, decisions, [], [], comparison_figure(groups), tables=tables)]


def _run_section(audit: RunAudit, prefix: str) -> Section:
    figures, timeline = audit_figures(audit, prefix), audit.timeline
    pictures = [finding_figure(each, f"{prefix}-finding-{number}") for number, each in enumerate(audit.findings, 1)]
    shown_in = [picture or next(iter(figures), None) for picture in pictures]
    header = [name.replace("_", " ").capitalize() for name in timeline.columns]
    return Section(
        name=audit.run.name,
        standing=audit.standing,
        verdict=audit.verdict,
        facts=[*audit.facts, *filter(None, [audit.advice])],
        cards=[
            Card(finding, figure=each.name if each else None)
            for finding, each in zip(audit.findings, shown_in, strict=True)
        ],
        not_checked=[f"{kinds.capitalize()}: {reason}" for kinds, reason in audit.assessment.gaps],
        figures=[*filter(None, pictures), *figures],
        tables=[Table("In numbers", header, timeline.rows(), audit.timeline_caption)] if len(timeline) else [],
        notes=audit.notes,
    )
