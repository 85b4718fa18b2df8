"""The training curves of a live run, with its interventions and its control run."""

from collections.abc import Sequence
from dataclasses import replace

import altair as alt
import numpy as np
import polars as pl

from handrail.diagnostics.effects import Effect
from handrail.diagnostics.facts import has_gc_ratio
from handrail.diagnostics.result import RunAudit
from handrail.io.runs import Run
from handrail.metrics.behaviour import gc_ratio
from handrail.ui.report.audit_figures import KEEP_CAPTION, checkpoint_to_keep, evaluation_curve
from handrail.ui.report.figure import Figure, Panels
from handrail.ui.report.series import assign_styles

_FEWEST_BINS, _MOST_BINS, _EPISODES_IN_A_BIN, _OTHER_TAGS = 10, 120, 20, 4
TITLES = {"reward": "Reward", "goals": "Goals", "collisions": "Collisions", "gc_ratio": "GC ratio"}


def live_figure(audit: RunAudit, effects: Sequence[Effect], steps: tuple[int, int]) -> Figure | None:
    """Over a range of steps. A narrower range shows finer detail."""
    run, panels, in_range = (
        audit.run,
        Panels([each for each in checkpoint_to_keep(audit) if steps[0] <= each[1] <= steps[1]]),
        pl.col("step").is_between(*steps),
    )
    runs = {"": run}
    for effect in effects:  # The first control run, which has had the fewest changes.
        if effect.control_run is not None:
            # Before the fork the two are one, and bins that fall differently would part them.
            since_fork = effect.control_run.filter(pl.col("step") > effect.step)
            runs = {effect.control_run_name: replace(run, episodes=since_fork), "this run": run}
            break
    marks = [effect.step for effect in effects if steps[0] <= effect.step <= steps[1]]
    # Parallel worlds time out in waves, and a narrower bin would hold only the successes or only the timeouts.
    in_a_bin = max(_EPISODES_IN_A_BIN, audit.evidence.history.fair_sample * 2 // 3) if run.is_episodic("reward") else 1
    bins = int(np.clip(len(run.curve("reward").filter(in_range)) // in_a_bin, _FEWEST_BINS, _MOST_BINS))
    width = max(1, (min(steps[1], run.last_step) - steps[0]) // bins)
    curves = {name: _curves(each, in_range, width) for name, each in runs.items()}
    # This run takes the first colour, which it also has in the panels that show it alone.
    names = list(runs)[::-1]

    def draw(title: str, series: dict[str, pl.DataFrame], unit: str, scale: alt.Scale) -> None:
        if longest := max(map(len, series.values()), default=0):
            colours = names if len(series) > 1 else None
            panels.lines(title, series, unit, "step", points=longest < 30, colours=colours, marks=marks, scale=scale)

    for signal, title in TITLES.items():
        series = {name: each[signal] for name, each in curves.items() if signal in each}
        if signal == "gc_ratio":
            draw(title, series, "Goals / (goals + collisions)", alt.Scale(domain=[0, 1]))
        elif series:
            unit = "An episode" if run.is_episodic(signal) else run.logged[signal].tag
            unit += ", a total for each window" if run.is_total(signal) else ""
            draw(title, series, unit, alt.Scale(zero=signal != "reward"))
    draw("Evaluations", {"": evaluation_curve(run).filter(in_range)}, "Reward", alt.Scale(zero=False))
    for measure, unit in (("criticality", "Q variance"), ("decisiveness", "1 - entropy / its maximum")):
        if measure in audit.timeline and len(audit.timeline) > 1:
            rows = audit.timeline.select("step", mean=measure).filter(in_range)
            draw(f"{measure.capitalize()} of its probes", {"": rows}, unit, alt.Scale())
    if not panels.charts:
        for tag in run.scalars["tag"].unique(maintain_order=True).head(_OTHER_TAGS):
            draw(tag, {"": _binned(run.statistic(tag).filter(in_range), width)}, "As logged", alt.Scale(zero=False))
    if not panels.charts:
        return None
    caption = f"Means over {width:,} steps, exploration included."
    if marks:
        caption += " Dashed vertical lines mark interventions."
    if audit.recommendation:
        caption += f" {KEEP_CAPTION}"
    styles = assign_styles([names])
    return Figure("course", "Training curves", caption, panels.table, panels.charts, 3, 0.58, 230, styles=styles)


def _curves(run: Run, in_range: pl.Expr, width: int) -> dict[str, pl.DataFrame]:
    curves = {
        signal: _binned(curve.filter(in_range), width)
        for signal in ("reward", "goals", "collisions")
        if len(curve := run.curve(signal))
    }
    if has_gc_ratio(run) and curves.keys() >= {"goals", "collisions"}:
        both = curves["goals"].join(curves["collisions"], "step", suffix="_collisions", maintain_order="left")
        ratios = gc_ratio(both["mean"].to_numpy(), both["mean_collisions"].to_numpy())
        curves["gc_ratio"] = both.select("step", mean=pl.Series(ratios, dtype=pl.Float64))
    return curves


def _binned(curve: pl.DataFrame, width: int) -> pl.DataFrame:
    """Counted back from the end, so that the newest point is not a mean of one or two episodes."""
    bins = curve.group_by(bin=(pl.col("step").max() - pl.col("step")) // width, maintain_order=True)
    return bins.agg(pl.col("step").max(), mean=pl.col("value").mean()).drop("bin")
