"""Arrange an audit's results as a report."""

from collections.abc import Sequence

import polars as pl

from handrail.diagnostics.comparison import comparison_table, group_runs, overall, unreadable
from handrail.diagnostics.facts import recent_means
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.sweep import rank_groups
from handrail.ui.report.audit_figures import audit_figures, finding_figure
from handrail.ui.report.comparison import comparison_figure
from handrail.ui.report.document import Card, Report, Section, Table
from handrail.ui.report.figure import slug

_URGENCY = ("critical", "warning", "unchecked", "clear")


def audit_report(audits: Sequence[RunAudit]) -> Report:
    title = f"Audit of {audits[0].run.name}" if len(audits) == 1 else f"Audit of {len(audits)} runs"
    runs = [_run_section(audit, f"{number}-{slug(audit.run.name)}") for number, audit in enumerate(audits, 1)]
    runs.sort(key=lambda section: _URGENCY.index(section.standing))
    return Report(
        title, f"Can {'these agents' if runs[1:] else 'this agent'} be trusted?", [*_comparison(audits), *runs]
    )


def _comparison(audits: Sequence[RunAudit]) -> list[Section]:
    if len(audits) == 1:
        return []
    groups, (standing, verdict) = group_runs(audits), overall(audits)
    caption = "Means over the last twentieth of each run's steps. Brackets are 95% intervals over seeds."
    table = Table("Compared", *comparison_table(groups), caption, leads=True)
    rankings = rank_groups(groups)
    # More than one decision would push the troubled runs off the first screen. One across tasks sums up the rest.
    leading = rankings[:1] if len(rankings) == 1 or any(each.tasks[1:] for each in rankings) else []
    tables = [
        *(Table(each.title, *each.table(), f"{each.decision} {each.caption}", leads=True) for each in rankings),
        table,
    ]
    decisions = [each.decision for each in leading] or ["Rankings of settings follow the list."] * bool(rankings)
    figures = list(filter(None, [comparison_figure(groups)]))
    return [Section("All runs", standing, verdict, decisions, [], unreadable(audits), figures, tables=tables)]


def _run_section(audit: RunAudit, prefix: str) -> Section:
    figures, timeline = audit_figures(audit, prefix), audit.timeline
    pictures = [finding_figure(each, f"{prefix}-finding-{number}") for number, each in enumerate(audit.findings, 1)]
    shown_in = [picture or next(iter(figures), None) for picture in pictures]
    if keep := audit.recommendation:
        timeline = timeline.with_columns(advice=pl.when(pl.col("step") == keep.step).then(pl.lit("Keep this one")))
    header, means = [name.replace("_", " ").capitalize() for name in timeline.columns], recent_means(audit.run)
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
        brief=f"{audit.bad_end}. {audit.reason}" if audit.bad_end else audit.reason,
        numbers={"Steps": audit.run.last_step, "Reward": means.get("reward"), "Collisions": means.get("collisions")},
    )
