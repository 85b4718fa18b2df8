"""What the page shows: all the runs, or one. Each is HTML from an escaping template, which the page merges in."""

import re
from dataclasses import dataclass
from typing import Any

from handrail.control.supervision.planning import remedy
from handrail.control.supervision.sending import why_unreachable
from handrail.core.commands import HYPERPARAMETERS, as_text
from handrail.core.errors import HandrailError
from handrail.core.finding import Finding
from handrail.io.runs.journal import read_journal
from handrail.io.runs.live import Controls, read_controls
from handrail.ui.dashboard.board import BAD_ENDS, Board, Slot
from handrail.ui.dashboard.chart import TITLES, live_figure
from handrail.ui.dashboard.clips import ClipRenderer
from handrail.ui.dashboard.evaluations import Evaluator
from handrail.ui.dashboard.summaries import Summary
from handrail.ui.report.document import template
from handrail.ui.report.figure import Figure

_SHOWN_ENTRIES = 100
_URGENCY = ("critical", "warning", "waiting", "unreadable", "checking", "unchecked", "clear")
_NEEDS_A_PERSON = {"paused": "It is paused, and waits for you.", **BAD_ENDS}
_PLIGHTS = _NEEDS_A_PERSON | {"stopped": "It was stopped, so only what came before is judged."}
# Advice comes from the audit, and may name a flag that only `handrail audit` has.
_AUDIT_FLAG = re.compile(r"(?:(?:handrail )?audit )?(--(?:env|probes|max-failure-rate|activation))\b")


@dataclass(frozen=True)
class Row:
    name: str
    slot: Slot
    summary: Summary | None

    @property
    def is_read(self) -> bool:
        """Otherwise any summary is from last time."""
        return self.name in self.slot.readings

    @property
    def standing(self) -> str:
        if self.summary is None:
            return "unreadable" if self.slot.problem else "checking"
        is_waiting = self.slot.state in _NEEDS_A_PERSON and self.summary.standing not in _URGENCY[:2]
        return "waiting" if is_waiting else self.summary.standing

    @property
    def urgency(self) -> int:
        return _URGENCY.index(self.standing)

    @property
    def needs_attention(self) -> bool:
        return self.standing in _URGENCY[:3]

    @property
    def plight(self) -> str:
        """That it is dead or paused, which no finding may hide."""
        words, error = _PLIGHTS.get(self.slot.state, ""), self.summary and self.summary.error
        return f"{words.rstrip('.')}: {error.rstrip('.')}." if words and error else words

    @property
    def reason(self) -> str:
        return " ".join(
            filter(None, [self.plight, for_dashboard(self.summary.reason) if self.summary else "", self.slot.problem])
        )


def for_dashboard(advice: str) -> str:
    return _AUDIT_FLAG.sub(r"handrail audit \1", advice)


def overview(board: Board) -> dict[str, Any]:
    rows = []
    for slot in board.slots.values():
        read = [Row(name, slot, summary) for name, summary in slot.summaries.items()]
        rows += read or [Row(slot.source.name, slot, None)]
    rows.sort(key=lambda row: (row.urgency, not row.slot.is_live, row.name))
    urgent = sum(row.needs_attention for row in rows)
    html = template("overview.html", __package__).render(rows=rows, urgent=urgent, problem=board.problem)
    return {"title": (f"({urgent}) " if urgent else "") + board.root.resolve().name, "html": html}


def run_view(
    name: str, slot: Slot, clip_renderer: ClipRenderer, evaluator: Evaluator, steps: tuple[int, int]
) -> dict[str, Any]:
    reading, summary = slot.readings.get(name), slot.summaries.get(name)
    if not (reading and summary):
        return {"title": name, "html": template("run.html", __package__).render(row=Row(name, slot, None))}
    row, folder, audit = Row(name, slot, summary), slot.source.folder, reading.audit
    try:  # Afresh, so that a click is answered at once.
        unreachable = why_unreachable(folder)
        journal = read_journal(folder) if slot.source.is_record else []
    except HandrailError as error:
        unreachable, journal = str(error), audit.run.journal
    controls = None if unreachable else read_controls(folder)
    if steps not in reading.charts:
        figure = live_figure(audit, reading.effects, steps)
        reading.charts.clear()
        reading.charts[steps] = figure and as_chart(figure)

    def treated_at(finding: Finding) -> int | None:
        """The last time that learning was changed since it began, so that a remedy is given time to work."""
        changed = [effect.step for effect in reading.effects if effect.answer.step >= (finding.step or 0)]
        return max(changed, default=None)

    html = template("run.html", __package__).render(
        row=row,
        reading=reading,
        advised=for_dashboard,
        why_not_evaluate=evaluator.why_not(audit.run),
        evaluated=evaluator.latest.get(name),
        controls=controls,
        unreachable=unreachable,
        settings=_settings(controls) if controls else {},
        findings=[
            (each, controls and _remedy(each, controls, summary.step), treated_at(each)) for each in audit.findings
        ],
        columns={signal: title for signal, title in TITLES.items() if signal in {"reward", *summary.means}},
        journal=list(enumerate(journal))[::-1][:_SHOWN_ENTRIES],
        clip_set=clip_renderer.wanted(audit.run, slot.is_live),
    )
    return {"title": name, "html": html, "chart": reading.charts.get(steps)}


def as_chart(figure: Figure) -> dict[str, Any]:
    """The rows come apart from the rest, so that the page can swap them without drawing afresh."""
    chart = figure.for_page()
    chart["spec"]["data"] = {"name": "table"}
    return {**chart, "csv": None, "rows": figure.rounded().to_dicts(), "caption": figure.caption}


def _remedy(finding: Finding, controls: Controls, step: int) -> str:
    """Where no setting would help, a person has to look."""
    can_pause = finding.severity != "info" and not controls.is_paused
    return as_text(remedy(finding, controls, step)) or ("pause" if can_pause else "")


def _settings(controls: Controls) -> dict[str, str]:
    """The commands that take a value and suit this run, each with a hint."""
    hints = {
        hyperparameter: "A value, or x0.5 or 50%"
        for hyperparameter in HYPERPARAMETERS
        if hyperparameter in controls.hyperparameters
    }
    hints |= {"budget": "Collisions an episode", "method": "0 to 4", "penalty": "For each collision"}
    if controls.restore_points:
        hints["rollback"] = "A step, or blank for the last"
    return {verb: hint for verb, hint in hints.items() if verb not in controls.refusals}
