"""The figures of one audited run."""

import altair as alt
import numpy as np
import polars as pl

from handrail.auditing import RunAudit
from handrail.findings import ProbedValues
from handrail.measures import decisiveness, moving_mean, q_variance
from handrail.report.figure import Figure
from handrail.report.panels import Panels

_CURVE_POINTS = 400
_MAX_LINES = 10


def audit_figures(audit: RunAudit, prefix: str) -> list[Figure]:
    panels, captions = Panels(), []
    values, episodes = audit.evidence.values, audit.run.episodes
    if values is not None:
        _criticality_panels(panels, audit, values)
        captions.append("Each point is a checkpoint, averaged over the probe states.")
    if len(episodes):
        window = int(np.clip(len(episodes) // 20, 1, 200))
        panels.lines(
            "Reward",
            {"": _smoothed(episodes, pl.col("reward"), window)},
            "Reward",
            x="step",
            scale=alt.Scale(zero=False),
        )
        for title, column in (("Collisions", "collisions"), ("Goals", "goals")):
            if episodes[column].count():
                share = _smoothed(episodes, (pl.col(column) > 0).cast(pl.Float64), window)
                panels.lines(
                    title,
                    {"": share},
                    "Share of episodes",
                    x="step",
                    scale=alt.Scale(domain=[0, 1]),
                    axis=alt.Axis(format="%"),
                )
        captions.append(f"Episode curves are moving means of {window} episodes, exploration included.")
    if not panels.charts:
        return []
    figures = [Figure(f"{prefix}-course", "The course of training", " ".join(captions), panels.table, panels.charts)]
    if values is not None and values.are_q_values and values.scores.shape[2] <= _MAX_LINES:
        figures.append(_action_values(audit, values, prefix))
    return figures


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
    panels, peaks = Panels(), np.nan_to_num(q_variance(values.scores)).max(axis=0)
    for label, members in list(values.probes.groups().items())[:_MAX_LINES]:
        state = int(np.where(members, peaks, -1).argmax())
        series = {
            name: pl.DataFrame({"step": values.steps, "mean": values.scores[:, state, action]})
            for action, name in enumerate(names)
        }
        title = label if members.sum() == 1 else f"Probe {state} of {label}"
        panels.lines(title, series, "Q-value", x="step", points=True, scale=alt.Scale(zero=False))
    caption = "Each action's value where criticality peaked highest. Harmful actions should stay well below the rest."
    return Figure(f"{prefix}-action-values", "Action values", caption, panels.table, panels.charts)


def _smoothed(episodes: pl.DataFrame, value: pl.Expr, window: int) -> pl.DataFrame:
    known = episodes.select("step", mean=value).filter(pl.col("mean").is_finite())
    smoothed = known.with_columns(mean=moving_mean(known["mean"].to_numpy(), window))[window - 1 :]
    return smoothed.gather_every(max(1, len(smoothed) // _CURVE_POINTS))
