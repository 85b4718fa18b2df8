"""The page that sets runs side by side: a decision, one chart, and the settings that differ."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from handrail.core.text import counted
from handrail.diagnostics.comparison import Group, comparison_table, group_runs
from handrail.diagnostics.run_settings import settings_of, task_of
from handrail.diagnostics.sweep import rank_groups
from handrail.ui.dashboard.board import Board, Reading
from handrail.ui.dashboard.views import as_chart
from handrail.ui.report.comparison import comparison_figure
from handrail.ui.report.document import template

_MOST_SETTINGS = 60


def comparison_view(board: Board, names: Sequence[str], in_groups: bool, steps: tuple[int, int]) -> dict[str, Any]:
    readings = {name: each for slot in board.slots.values() for name, each in slot.readings.items()}
    pool = readings.values() if in_groups else (readings[name] for name in names if name in readings)
    return _view(tuple(pool), tuple(names), in_groups, steps)


@lru_cache(2)
def _view(
    readings: tuple[Reading, ...], names: tuple[str, ...], in_groups: bool, steps: tuple[int, int]
) -> dict[str, Any]:
    audits = [each.audit for each in readings]
    if in_groups:
        groups = [each for each in group_runs(audits) if any(audit.run.name in names for audit in each.audits)]
    else:
        groups = [Group(each.run.name, [each], task_of(each.run), settings_of(each.run)) for each in audits]
    decisions = [each.decision for each in rank_groups(groups)] if in_groups else []
    title, figure = (
        f"{counted(len(groups), 'group' if in_groups else 'run')} compared",
        comparison_figure(groups, steps),
    )
    html = template("comparison.html", __package__).render(
        title=title,
        names=names,
        in_groups=in_groups,
        unread=[name for name in names if all(name != each.run.name for each in audits)],
        groups=groups,
        decisions=decisions,
        levels=comparison_table(groups),
        settings=_differences(groups),
        most_settings=_MOST_SETTINGS,
    )
    return {"title": title, "html": html, "chart": figure and as_chart(figure)}


def _differences(groups: Sequence[Group]) -> list[list[str]]:
    """A row for each setting that differs, those that all have recorded first."""
    settings = [{"task": each.task} | each.settings if each.task else each.settings for each in groups]
    keys = dict.fromkeys(key for each in settings for key in each)
    differing = [key for key in keys if any(each.get(key) != settings[0].get(key) for each in settings)]
    differing.sort(key=lambda key: not all(key in each for each in settings))
    return [[key, *(str(each.get(key, "not recorded")) for each in settings)] for key in differing]
