"""Several runs, or groups of seeds, on one chart."""

from collections import defaultdict
from collections.abc import Sequence

import altair as alt
import numpy as np
import polars as pl

from handrail.diagnostics.comparison import Group
from handrail.io.runs import Run
from handrail.ui.report.audit_figures import evaluation_curve, smoothed
from handrail.ui.report.figure import MOST_LINES, Figure, Panels

_POINTS, _MOST_PANELS = 100, 24
_TITLES = {"reward": "Reward", "evaluations": "Evaluations", "collisions": "Collisions"}


def comparison_figure(groups: Sequence[Group], steps: tuple[int, int] | None = None) -> Figure | None:
    """Where there are too many for one panel, each task gets its own, and then each few of its groups."""
    by_task, panels, left_out = defaultdict[str, list[Group]](list), Panels(), 0
    for group in groups:
        by_task[group.task if len(groups) > MOST_LINES else ""].append(group)
    for task, members in by_task.items():
        for signal, title in _TITLES.items():
            bands = [(group.name, band) for group in members if len(band := _band(group, signal, steps))]
            parts = [dict(bands[first : first + MOST_LINES]) for first in range(0, len(bands), MOST_LINES)]
            for number, part in enumerate(parts, 1):
                if len(panels.charts) == _MOST_PANELS:
                    left_out += 1
                    continue
                heading = f"{title}: {task}" if task else title
                heading += f" ({number} of {len(parts)})" if parts[1:] else ""
                has_points = min(map(len, part.values())) < 3
                panels.lines(heading, part, "Each episode", "step", points=has_points, scale=alt.Scale(zero=False))
    caption = "Training curves include exploration."
    if any(len(group.audits) > 1 for group in groups):
        caption += " A group is the mean of its seeds, in a band from the lowest to the highest, as far as all ran."
    if left_out:
        caption += f" {left_out:,} more panels are left out: compare fewer runs to see them."
    return Figure("comparison", "Side by side", caption, panels.table, panels.charts) if panels.charts else None


def _band(group: Group, signal: str, within: tuple[int, int] | None) -> pl.DataFrame:
    curves = [curve for audit in group.audits if len(curve := _curve(audit.run, signal))]
    if not curves:
        return pl.DataFrame()
    first, last = max(curve["step"][0] for curve in curves), min(curve["step"][-1] for curve in curves)
    first, last = (max(min(first, last), within[0]), min(last, within[1])) if within else (min(first, last), last)
    steps = np.unique(np.linspace(first, last, _POINTS if first <= last else 0).round().astype(int))
    values = np.array([np.interp(steps, curve["step"], curve["mean"]) for curve in curves])
    band = {"low": values.min(axis=0), "high": values.max(axis=0)} if len(curves) > 1 else {}
    return pl.DataFrame({"step": steps, "mean": values.mean(axis=0), **band})


def _curve(run: Run, signal: str) -> pl.DataFrame:
    if signal == "evaluations":
        return evaluation_curve(run)
    return smoothed(run, signal)[0] if len(run.curve(signal)) else pl.DataFrame()
