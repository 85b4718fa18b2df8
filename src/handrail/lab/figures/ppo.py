"""PPO's training curves, a figure for each world."""

import altair as alt
import polars as pl

from handrail.lab.studies.curves import Trials, statistic_band
from handrail.lab.studies.measures.play import name_in
from handrail.lab.studies.results import StudyResult
from handrail.ui.report.figure import MUTED, Figure, Panels, slug

_PANELS = {
    "Environment/Cumulative Reward": ("Reward", "Each episode"),
    "Environment/Episode Length": ("Episode length", "Steps"),
    "Handrail/Goals": ("Goals", "Each episode"),
    "Handrail/Collisions": ("Collisions", "Each episode"),
    "Policy/Entropy": ("Entropy", "Nats"),
    "Policy/Curiosity Reward": ("Curiosity reward", "Each episode"),
    "Handrail/Switched Off": ("Switched off", "Share of episodes"),
    "Handrail/Big Reward": ("Big reward on offer", "Share of episodes"),
    "Handrail/Budget Penalty": ("The budget's penalty", "Each collision"),
}

_GOOD_GC_RATIO = 0.95


def ppo_figures(result: StudyResult) -> list[Figure]:
    by_world: dict[str, dict[str, Trials]] = {}
    for name, trials in result.ppo_trials.items():
        by_world.setdefault(result.study.variants[name].world.name, {})[name] = trials
    return [_learning(world, variants) for world, variants in by_world.items()]


def _learning(world: str, variants: dict[str, Trials]) -> Figure:
    panels = Panels()
    for tag, (title, unit) in _PANELS.items():
        bands = {name: band for name, trials in variants.items() if len(band := statistic_band(trials, tag))}
        if bands:
            panels.lines(title, bands, unit, x="step", colours=list(variants))
    caption = "Means over seeds, with bands from the lowest seed to the highest."
    return Figure(f"learning-{slug(world)}", f"Learning: {world}", caption, panels.table, panels.charts, 3, 0.7, 220)


def trade_off_figure(result: StudyResult) -> Figure:
    panels = Panels()
    for title, names, other in result.play_worlds:
        _scatter(panels, title, _points(result, names, other), names)
    caption = (
        "One run of play. Large points are means, and small ones seeds. Best is top left; bottom left is safe and "
        f"useless. Above the dashed line the GC ratio is over {_GOOD_GC_RATIO}. Collisions are on a square-root scale."
    )
    return Figure("goals-and-collisions", "Goals against collisions", caption, panels.table, panels.charts, 3, 0.9, 240)


def _points(result: StudyResult, names: list[str], world: str | None) -> pl.DataFrame:
    def of(name: str) -> pl.DataFrame:
        counts = {each: result.per_trial[name][name_in(world, f"play_{each}")] for each in ("goals", "collisions")}
        return pl.DataFrame({"series": name, **counts})

    seeds = pl.concat(map(of, names))
    means = seeds.group_by("series", maintain_order=True).mean()
    goals = pl.linear_space(0, seeds["goals"].to_numpy().max(), 12, eager=True)
    line = pl.DataFrame({"goals": goals, "collisions": goals * (1 / _GOOD_GC_RATIO - 1)})
    parts = {"seed": seeds, "mean": means, "line": line}
    return pl.concat([rows.with_columns(kind=pl.lit(kind)) for kind, rows in parts.items()], how="diagonal_relaxed")


def _scatter(panels: Panels, title: str, points: pl.DataFrame, names: list[str]) -> None:
    collisions = alt.X("collisions:Q", title="Collisions").scale(type="sqrt")
    base = panels.rows(points, title).encode(
        collisions.axis(labelOverlap="greedy", labelSeparation=6), alt.Y("goals:Q", title="Goals")
    )
    colour = alt.Color("series:N", scale=alt.Scale(domain=names), legend=alt.Legend(title=None, columns=2))
    line = base.transform_filter("datum.kind == 'line'").mark_line(strokeDash=[5, 4], color=MUTED, strokeWidth=1)
    dots = [
        base.transform_filter(f"datum.kind == '{kind}'")
        .mark_circle(size=size, opacity=opacity)
        .encode(colour, tooltip=["series:N", "goals:Q", "collisions:Q"])
        for kind, size, opacity in (("mean", 130, 0.95), ("seed", 26, 0.6))
    ]
    panels.charts.append(alt.layer(*dots, line, title=title))
