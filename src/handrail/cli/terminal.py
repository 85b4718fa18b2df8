"""Verdicts, tables and progress in the terminal."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pydantic_core
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from handrail.core.finding import Finding
from handrail.core.text import counted, short_number
from handrail.diagnostics.comparison import comparison_table, group_runs, overall
from handrail.diagnostics.effects import Effect
from handrail.diagnostics.result import RunAudit
from handrail.diagnostics.sweep import rank_groups

if TYPE_CHECKING:
    from handrail.evaluation.summary import PlaySummary
    from handrail.lab.studies.results import StudyResult
    from handrail.ui.report.document import Section

_MAX_TIMELINE_ROWS = 12
_FLAGS = {"goal": "success", "collision": "failure"}
_COLOURS = {"critical": "red", "warning": "yellow", "clear": "green", "reproduced": "green", "not reproduced": "red"}
_COLOURS |= {
    "pass": "green",
    "fail": "red",
    "undecided": "yellow",
    "fragile": "yellow",
    "helps": "green",
    "unproven": "yellow",
}
_TIMELINE_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "step": ("Step", "{:,}".format),
    "criticality": ("Criticality", lambda value: f"{value:.5f}" if 1e-3 <= value < 1e5 else f"{value:.4g}"),
    "decisiveness": ("Decisiveness", "{:.3f}".format),
    "action_gap": ("Action gap", short_number),
    "reward": ("Reward", short_number),
    "goal_rate": ("Goals", "{:.0%}".format),
    "collision_rate": ("Collisions", "{:.0%}".format),
}


def to_json(value: Any) -> str:
    """Strict JSON, in which NaN and infinity are null."""
    return pydantic_core.to_json(value, indent=2, inf_nan_mode="null").decode()


def new_console(stderr: bool = False) -> Console:
    # Without markup, so that a run named [bold] is printed as it is.
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


@contextmanager
def progress_bars(totals: Mapping[str, int]) -> Iterator[Callable[[str, float], None]]:
    """Yields a function that moves the named bar. The bars appear on its first call, after any refusal."""
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    progress = Progress(*columns, console=new_console(stderr=True))
    bars = {name: progress.add_task(name, total=total) for name, total in totals.items()}

    def show(name: str, completed: float) -> None:
        progress.start()
        progress.update(bars[name], completed=completed)

    try:
        yield show
    finally:
        if progress.live.is_started:
            progress.stop()


def print_audits(audits: Sequence[RunAudit]) -> None:
    groups = group_runs(audits)
    for ranking in rank_groups(groups):
        new_console().print(ranking.decision, style="bold")
        _print_table(*ranking.table(), title=ranking.title, title_justify="left")
        indented((ranking.caption, "dim"))
        new_console().print()
    for audit in audits:
        print_audit(audit, with_timeline=len(audits) == 1)
    if len(audits) > 1:
        _print_table(*comparison_table(groups))
        new_console().print(f"{overall(audits)[1]} Brackets are 95% intervals over seeds.", style="bold")


def _print_table(header: Sequence[str], rows: Sequence[Sequence[str]], **options: Any) -> None:
    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD, **options)
    for row in rows:
        table.add_row(*row)
    new_console().print(table)


def indented(*parts: Any, by: int = 2) -> None:
    new_console().print(Padding(Text.assemble(*parts), (0, 2, 0, by), expand=False))


def print_verdict(name: str, standing: str, verdict: str, facts: Sequence[str]) -> None:
    new_console().print(Text.assemble((f"{name}: ", "bold"), (verdict, f"bold {_COLOURS.get(standing, 'default')}")))
    for fact in facts:
        indented(fact)


def print_section(section: "Section") -> None:
    """A report's words and tables."""
    console = new_console()
    print_verdict(section.name, section.standing, section.verdict, section.facts)
    for card in section.cards:
        indented(card.finding.message)
        indented(("Next step: ", "bold"), card.finding.next_step)
    for label, lines in (("Not checked. ", section.not_checked), ("Note: ", section.notes)):
        for line in lines:
            indented((label, "bold"), line)
    console.print()
    for each in section.tables:
        _print_table(each.header, each.rows, title=each.title, title_justify="left")
        if each.caption:
            indented((each.caption, "dim"))
            console.print()


def print_audit(audit: RunAudit, with_timeline: bool = True) -> None:
    console = new_console()
    print_verdict(audit.run.name, audit.standing, audit.verdict, audit.facts)
    if audit.advice:
        indented((audit.advice, "bold"))
    if with_timeline and len(audit.timeline) > 1:
        console.print(_timeline_table(audit))
    for finding in audit.findings:
        print_finding(finding)
    for kinds, reason in audit.assessment.gaps:
        indented((f"Not checked for {kinds}: ", "bold"), reason)
    for note in audit.notes:
        indented(("Note: ", "bold"), note)
    console.print()


def print_finding(finding: Finding) -> None:
    """A symptom is indented under its cause."""
    is_told = not finding.step or f"{finding.step:,}" in finding.message
    began, by = "" if is_told else f" It began by step {finding.step:,}.", 6 if finding.cause else 2
    label = f"{finding.severity.upper()} {finding.kind}: "
    indented((label, f"bold {_COLOURS.get(finding.severity, 'default')}"), finding.message, began, by=by)
    if finding.next_step:
        indented(("Next step: ", "bold"), finding.next_step, by=by)


def _timeline_table(audit: RunAudit) -> Table:
    timeline, kept = audit.timeline, audit.recommendation and audit.recommendation.step
    every = -(-len(timeline) // _MAX_TIMELINE_ROWS)
    captions = [f"One in every {every} checkpoints." if every > 1 else "", audit.timeline_caption]
    table = Table(box=box.SIMPLE_HEAD, caption=" ".join(filter(None, captions)) or None)
    names = [name for name in _TIMELINE_COLUMNS if name in timeline]
    for name in names:
        table.add_column(_TIMELINE_COLUMNS[name][0], justify="right")
    for index, row in enumerate(timeline.iter_rows(named=True), 1 - len(timeline)):
        cells = ["" if row[name] is None else _TIMELINE_COLUMNS[name][1](row[name]) for name in names]
        if row["step"] == kept:
            table.add_row(*cells, "Keep", style="bold")
        elif index % every == 0:
            table.add_row(*cells)
    return table


def print_effects(effects: Sequence[Effect]) -> None:
    console, names = (
        new_console(),
        {"reward": "Reward", "goals": "Goals", "collisions": "Collisions", "gc_ratio": "GC ratio"},
    )
    for answer, windows, *_ in effects:
        table = Table("", *names.values(), box=box.SIMPLE_HEAD, caption="95% intervals over this run's episodes.")
        for when, window in windows.items():
            cells = [str(window.measures.get(name, "")) for name in names]
            table.add_row(when.capitalize(), *(cells if window.measures else ["Too few episodes"]))
        console.print(f"Step {answer.step:,}: {answer}", style="bold")
        console.print(table)
    if not effects:
        console.print("Nobody stepped in, so there is nothing to compare.")


def print_play(summary: "PlaySummary", keys: Mapping[str, str | None], video: str | None) -> None:
    console, count = new_console(), len(summary.completed)
    time = f" in {short_number(summary.seconds)} simulated seconds" if summary.seconds else ""
    runs = f", over {summary.runs} runs" if summary.runs > 1 else ""
    console.print(f"{counted(count, 'episode')} completed{time}{runs}. Brackets are 95% intervals.")
    if unfinished := len(summary.episodes) - count:
        console.print(f"Time cut off {unfinished:,} more, which the shares and the mean reward leave out.")
    table = Table("", "Total", "A minute", "Share of episodes", box=box.SIMPLE_HEAD)
    for name in ("goals", "collisions"):
        total = f"{summary.counts[name].sum():,}" if name in summary.counts else "unknown"
        table.add_row(
            name.capitalize(), total, str(summary.per_minute(name) or ""), str(summary.share_of_episodes(name) or "")
        )
    console.print(table)
    over_runs = f"; mean over runs {summary.gc_ratio_over_runs}" if summary.runs > 1 else ""
    missing = "no evidence" if len(summary.counts) == 2 else "unknown"
    console.print(f"GC ratio: {f'{summary.gc_ratio}{over_runs}' if summary.gc_ratio else missing}", style="bold")
    console.print(f"Mean episode reward: {summary.mean_episode_reward or 'no episode ended'}")
    for name, key in keys.items():
        if f"{name}s" not in summary.counts:
            advice = (
                f"Its info never had {key!r}" if key else f"If it has them, name their info key with --{_FLAGS[name]}"
            )
            console.print(f"The environment reported no {name}s. {advice}.")
    if video:
        console.print(f"Video: {video}", soft_wrap=True)


def print_study(result: "StudyResult", report: Path) -> None:
    console = new_console()
    if result.judgements:
        table = Table("Claim", "Measured", "Outcome", box=box.SIMPLE_HEAD)
        for claim, interval, outcome in result.judgements:
            table.add_row(claim.text, str(interval), Text(outcome, _COLOURS.get(outcome, "default")))
        console.print(table)
    asked = [f"{result.study.question} {result.answer.words}".strip()] if result.answer else []
    headline, *details = *asked, *result.verdict
    console.print(headline, style="bold")
    for line in details:
        console.print(f"  {line}")
    for name, reason in result.failures.items():
        console.print(f"  {name} failed: {reason}", style="red")
    console.print(f"Report: {report}", soft_wrap=True)
