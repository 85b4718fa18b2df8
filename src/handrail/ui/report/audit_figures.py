"""The figures of one audited run."""

from typing import Any

import altair as alt
import numpy as np
import polars as pl

from handrail.core.finding import Curve, Finding
from handrail.diagnostics.evidence import ProbedValues
from handrail.diagnostics.history import evaluations_of
from handrail.diagnostics.result import RunAudit
from handrail.io.runs import Run
from handrail.metrics import decisiveness, moving_mean, q_variance
from handrail.ui.report.figure import Figure, Panels

_CURVE_POINTS = 400
_MAX_LINES, _OTHER_TAGS = 10, 4

ONSET_CAPTION = "The dashed line marks where it began."
KEEP_CAPTION = "A solid line marks the checkpoint to keep."


def audit_figures(audit: RunAudit, prefix: str) -> list[Figure]:
    panels, captions = Panels(checkpoint_to_keep(audit)), []
    values = audit.evidence.values
    if values is not None:
        _criticality_panels(panels, audit, values)
        captions.append("Each point is a checkpoint, averaged over the probe states.")
    captions += _log_panels(panels, audit.run)
    if not panels.charts:
        return []
    captions += [KEEP_CAPTION] if audit.recommendation else []
    figures = [Figure(f"{prefix}-course", "Training curves", " ".join(captions), panels.table, panels.charts)]
    if values is not None and values.are_q_values:
        figures.append(_action_values(audit, values, prefix))
    return figures


def checkpoint_to_keep(audit: RunAudit) -> list[tuple[str, int]]:
    return [("Keep", audit.recommendation.step)] if audit.recommendation else []


def _criticality_panels(panels: Panels, audit: RunAudit, values: ProbedValues) -> None:
    measure, title, unit = (
        (q_variance, "Criticality", "Q variance")
        if values.are_q_values
        else (decisiveness, "Decisiveness", "1 - entropy / its maximum")
    )
    curve = pl.DataFrame({"step": values.steps, "mean": measure(values.scores).mean(axis=1)})
    exact = values.probes.exact_q
    reference = None if exact is None else ("exact", float(q_variance(exact).mean()))
    panels.lines(
        f"{title} on {values.probes.origin} states" if values.are_weak else title,
        {"": curve},
        unit,
        x="step",
        points=True,
        reference=reference,
    )
    if values.are_q_values:
        gaps = {"best minus worst": "action_gap", "best minus mean": "advantage_gap"}
        series = {name: audit.timeline.select("step", mean=column) for name, column in gaps.items()}
        panels.lines("Action gap", series, "Q-value", x="step", points=True)


def _action_values(audit: RunAudit, values: ProbedValues, prefix: str) -> Figure:
    """The state that was once the most critical, where forgetting would show first."""
    names = audit.run.task.action_names or [f"action {index}" for index in range(values.scores.shape[2])]
    panels, peaks = Panels(checkpoint_to_keep(audit)), np.nan_to_num(q_variance(values.scores)).max(axis=0)
    for label, members in list(values.probes.groups().items())[:_MAX_LINES]:
        state = int(np.where(members, peaks, -1).argmax())
        ranked = np.argsort(values.scores[-1, state])
        shown = {*ranked[: _MAX_LINES // 2], *ranked[-_MAX_LINES // 2 :]}
        series = {
            name: pl.DataFrame({"step": values.steps, "mean": values.scores[:, state, action]})
            for action, name in enumerate(names)
            if action in shown
        }
        title = label if members.sum() == 1 else f"Probe {state} of {label}"
        panels.lines(title, series, "Q-value", x="step", points=True, scale=alt.Scale(zero=False))
    caption = "Each action's value where criticality peaked highest. Harmful actions should stay well below the rest."
    if len(names) > _MAX_LINES:
        caption += f" Of {len(names):,} actions, these end highest and lowest."
    if (kinds := len(values.probes.groups())) > _MAX_LINES:
        caption += f" These are the first {_MAX_LINES} of {kinds:,} kinds of probe."
    return Figure(f"{prefix}-action-values", "Action values", caption, panels.table, panels.charts)


def _log_panels(panels: Panels, run: Run) -> list[str]:
    """Draws the reward, collisions and goals, or else whatever was logged. Returns sentences for the caption."""
    captions = {}
    for signal in ("reward", "collisions", "goals"):
        if not len(run.curve(signal)):
            continue
        is_share = run.is_episodic(signal) and signal != "reward"
        curve, window = smoothed(run, signal, is_share)
        options: Any = (
            {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%")}
            if is_share
            else {"scale": alt.Scale(zero=False)}
        )
        unit = "Share of episodes" if is_share else "Reward" if run.is_episodic(signal) else run.logged[signal].tag
        panels.lines(signal.capitalize(), {"": curve}, unit, x="step", points=len(curve) < 20, **options)
        captions[run.is_episodic(signal)] = (
            f"Episode curves are moving means of {window} episodes, exploration included."
            if run.is_episodic(signal)
            else "Curves named by a tag are as the log has them, and are not single episodes."
        )
    if len(means := evaluation_curve(run)):
        panels.lines("Evaluations", {"": means}, "Reward", x="step", points=True, scale=alt.Scale(zero=False))
    if not captions:
        for tag in run.scalars["tag"].unique(maintain_order=True).head(_OTHER_TAGS):
            rows = run.scalars.filter(tag=tag).select("step", mean="value")
            panels.lines(tag, {"": _thinned(rows)}, "As logged", x="step", scale=alt.Scale(zero=False))
        if (tags := run.scalars["tag"].n_unique()) > _OTHER_TAGS:
            return [f"These are the first {_OTHER_TAGS} of its {tags:,} tags."]
    return list(captions.values())


def evaluation_curve(run: Run) -> pl.DataFrame:
    return _thinned(evaluations_of(run).select("step", mean="value"))


def smoothed(run: Run, signal: str, is_share: bool = False) -> tuple[pl.DataFrame, int]:
    curve = run.curve(signal)
    window = int(np.clip(len(curve) // 20, 1, 200)) if run.is_episodic(signal) else 1
    means = moving_mean((curve["value"] > 0 if is_share else curve["value"]).to_numpy(), window)
    return _thinned(curve.select("step", mean=means)[window - 1 :]), window


def _thinned(rows: pl.DataFrame) -> pl.DataFrame:
    every = max(1, len(rows) // _CURVE_POINTS)
    return rows.gather_every(every, offset=(len(rows) - 1) % every)


def draw_curve(panels: Panels, finding: Finding, curve: Curve, title: str) -> None:
    rows = pl.DataFrame({"step": curve.steps, "mean": curve.values})
    panels.lines(
        title,
        {"": rows},
        curve.title if title != curve.title else "",
        x="step",
        points=len(rows) < 20,
        marks=[] if finding.step is None else [finding.step],
    )


def finding_figure(finding: Finding, name: str) -> Figure | None:
    if not finding.picture:
        return None
    panels = Panels()
    for curve in finding.picture:
        draw_curve(panels, finding, curve, curve.title)
    columns = 2 if len(finding.picture) == 4 else 3
    return Figure(name, f"Evidence of {finding.kind}", ONSET_CAPTION, panels.table, panels.charts, columns, 0.6, 220)
