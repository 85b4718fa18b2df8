"""Arrange a study's results as a report."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from handrail.core.finding import Finding, rank
from handrail.core.text import counted, listed
from handrail.diagnostics.result import RunAudit
from handrail.lab.figures.cases import case_section, ranking_tables
from handrail.lab.figures.study import study_figures
from handrail.lab.studies.claims import confidence_at
from handrail.lab.studies.results import StudyResult
from handrail.ui.report.document import Card, Report, Section, Table
from handrail.ui.report.figure import slug


def study_report(result: StudyResult) -> Report:
    study, answer = result.study, result.answer
    verdict, *facts = *([answer.words] if answer else []), *result.verdict
    by_variant = {variant: _variant_cards(variant, audits) for variant, audits in result.audits.items()}
    cards = _gravest_first(card for cards in by_variant.values() for card in cards)
    alarms = [card.finding.severity for card in cards if card.finding.severity != "info"]
    trials = [audit for audits in result.audits.values() for audit in audits]
    needed = "unlearning" if result.off_policy_trials else "regression"
    was_checked = any(needed in audit.assessment.checked for audit in trials)
    standing = alarms[0] if alarms else "clear" if was_checked and not result.unwarned else "unchecked"
    if study.looks:
        looks = listed(map(str, sorted(set(study.looks))), "or")
        facts = [*facts, f"Claims are judged on the first {looks} seeds, at {confidence_at(study.looks):.1%}."]
        if result.failures:
            facts.append("A look counts only once all its trials have finished, so run the failed ones again.")
    section = Section(
        name=study.name,
        standing=answer.standing if answer else standing,
        verdict=verdict,
        facts=[*facts, f"Means over {counted(study.seeds, 'seed')} a variant, with 95% intervals in brackets."],
        cards=[] if study.play else cards,
        not_checked=_study_not_checked(result),
        figures=study_figures(result),
        claims=result.judgements,
        tables=[*(ranking_tables(result) if study.play else []), _measures_table(result)],
        notes=[f"{name} failed: {reason}" for name, reason in result.failures.items()],
    )
    settings = {
        name: json.dumps(config.model_dump(mode="json", exclude={"seed"})) for name, config in study.variants.items()
    }
    ranked = map(result.by_collisions, result.variants_by_world.values()) if study.play else ()
    cases = [case_section(result, name, by_variant[name]) for names in ranked for name in names]
    return Report(study.title, study.question, [section, *cases], settings, lists_last=True)


def _variant_cards(variant: str, audits: Sequence[RunAudit]) -> list[Card]:
    """One card for each kind of finding: its gravest instance, and how common it is."""
    by_kind: dict[str, list[tuple[Finding, RunAudit]]] = defaultdict(list)
    for audit in audits:
        for finding in audit.alarms:
            by_kind[finding.kind].append((finding, audit))
    cards = []
    for seen in by_kind.values():
        finding, audit = max(seen, key=lambda pair: rank(pair[0].severity))
        count = len({pair[1].run.seed for pair in seen})
        where = f"{variant}: {count} of {len(audits)} trials. Seed {audit.run.seed} is shown."
        label = finding.evidence.get("states")
        cards.append(Card(finding, where, label and f"evolution-{slug(label)}"))
    return _gravest_first(cards)


def _gravest_first(cards: Iterable[Card]) -> list[Card]:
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
        where = "every trial" if len(trials) == sum(map(len, result.audits.values())) else where
        lines.append(f"{kind.capitalize()}: {where}. In {example.run.name}, {example.assessment.not_checked[kind]}")
    return lines


def _measures_table(result: StudyResult) -> Table:
    measures = {name: measure for variant in result.audits for name, measure in result.study.measures(variant).items()}
    rows = [
        [f"{measure.meaning} ({name})", *(str(summary.get(name, "")) for summary in result.summary.values())]
        for name, measure in measures.items()
    ]
    caption = "Means over the seeds that define a measure, with 95% intervals: Student's, or exact ones for shares."
    return Table("In numbers", ["Measure", *result.summary], rows, caption)
