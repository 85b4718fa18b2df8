"""Arrange a repair as a report: its verdict, over the comparison with the old policy."""

from dataclasses import replace

from handrail.control.repair.result import Repair
from handrail.evaluation.reliability import summary
from handrail.ui.report.document import Report, Section
from handrail.ui.report.evaluation import evaluation_report, evaluation_section

_STANDINGS = {"better": "helps", "worse": "fail"}


def repair_report(repair: Repair) -> Report:
    assert repair._evidence
    report = evaluation_report(repair._evidence)
    section = replace(repair_section(repair), figures=report.sections[0].figures)
    return Report(f"Repair: {repair.path.name}", "Is it better than the old policy?", [section], report.settings)


def repair_section(repair: Repair) -> Section:
    """Its words and tables."""
    standing, facts, notes = _STANDINGS.get(repair.verdict, "unproven"), list(repair._facts()), repair._training.notes
    if not (evidence := repair._evidence):
        return Section(repair.path.name, standing, repair._headline, facts, [], [], [], notes=notes)
    compared = evaluation_section(evidence)
    return replace(
        compared,
        standing=standing,
        verdict=repair._headline,
        facts=[*facts, *compared.facts, f"As a release gate against the old policy: {summary.headline(evidence)}"],
        tables=[table for table in compared.tables if table.title != "The gate"],
        notes=[*notes, *compared.notes],
    )
