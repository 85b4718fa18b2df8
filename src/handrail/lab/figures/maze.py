"""The maze, and heat maps of criticality over it."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from handrail.core.text import counted
from handrail.lab.studies.curves import Trials, episode_band, probe_band, shared_stops, true_criticality
from handrail.lab.studies.maze_maps import CELLS_ACROSS, MazeMaps, map_stops, maze_maps, variance_parts
from handrail.lab.studies.results import StudyResult
from handrail.lab.worlds.maze.layout import ACTION_NAMES, MazeLayout
from handrail.metrics import q_variance
from handrail.ui.report.figure import INK, Figure, Panels, slug

_GAP = "the gap"
_CLIFF, _GOAL = "#9aa1ad", "#2ea06e"


def maze_trials(result: StudyResult) -> dict[str, Trials]:
    return {
        name: trials
        for name, trials in result.off_policy_trials.items()
        if result.study.variants[name].world.name == "cliff-maze"
    }


def map_figures(result: StudyResult) -> list[Figure]:
    variants = maze_trials(result)
    if not variants:
        return []
    stops = map_stops(shared_stops([trial for trials in variants.values() for trial in trials]))
    maps = {name: maze_maps(trials, stops) for name, trials in variants.items()}
    figures = [_slider_maps(maps), *(_normalised_maps(name, each) for name, each in maps.items())]
    worst = max(variants, key=lambda name: np.nan_to_num(result.summary[name]["unlearned"].estimate))
    if result.summary[worst]["unlearned"].estimate > 0.5:
        figures.insert(0, _forgetting(worst, variants[worst], maps[worst]))
    ensembles = [name for name in variants if getattr(result.study.variants[name].agent, "heads", 1) > 1]
    figures += [_split_maps(name, variants[name], maps[name]) for name in ensembles]
    return [*figures, _layout_figure(next(iter(maps.values())).layout)]


def gap_figures(result: StudyResult) -> list[Figure]:
    variants = maze_trials(result)
    if not variants:
        return []
    visits, actions = Panels(), Panels()
    bands = {name: episode_band(trials, "region_visits", 50) for name, trials in variants.items()}
    visits.lines("Visits to the gap", bands, "Steps in the gap, each episode")
    for name, trials in variants.items():
        bands = {action: episode_band(trials, f"region_{action}", 20) for action in ACTION_NAMES}
        actions.lines(name, bands, "Times chosen, each episode")
    band = "as the mean and 20-80 percentile band over seeds"
    return [
        Figure("gap-visits", "Visits to the gap", f"Moving mean of 50 episodes, {band}.", visits.table, visits.charts),
        Figure(
            "gap-actions",
            "Actions taken in the gap",
            f"Moving mean of 20 episodes, {band}. Up and down are fatal there.",
            actions.table,
            actions.charts,
        ),
    ]


def _slider_maps(maps: Mapping[str, MazeMaps]) -> Figure:
    episodes = next(iter(maps.values())).episodes
    columns = [f"episode_{episode}" for episode in episodes]
    top = max(float(each.exact.max()) for each in maps.values())
    shown = [(name, each, each.learned) for name, each in maps.items()]
    solutions = {each.exact.tobytes(): (name, each) for name, each in reversed(list(maps.items()))}
    for name, each in solutions.values():
        shown.append(
            ("Exact" if len(solutions) == 1 else f"Exact for {name}", each, np.tile(each.exact, (len(episodes), 1)))
        )

    panels = Panels()
    for name, each, values in shown:
        frame = _map_frame(each, dict(zip(columns, values.round(2), strict=True)))
        cells = panels.rows(frame, name).transform_calculate(criticality=f"datum[{columns}[stop]]")
        panels.charts.append(_heat_map(cells, each.layout, top, name))
    return Figure(
        "criticality-maps",
        "Where the action matters",
        "Q variance at each position (the median over seeds) beside its exact value, on one square-root colour scale. "
        "Cliffs are grey and the goal is green. Far from its route an agent has little data, and its map is a guess. "
        "Stripes in an exact map are positions from which whole strides miss the gap.",
        panels.table,
        panels.charts,
        columns=3 if len(shown) != 7 else 4,
        aspect=1,
        narrowest=130,
        slider=[f"Episode {episode:,}" for episode in episodes],
    )


def _normalised_maps(name: str, maps: MazeMaps) -> Figure:
    panels = Panels()
    count = len(maps.episodes)
    for index in sorted({max(0, round(count * quarter / 4) - 1) for quarter in range(1, 5)}):
        values, title = maps.learned[index], f"Episode {maps.episodes[index]:,}"
        frame = _map_frame(maps, {"criticality": (values - values.min()) / (np.ptp(values) or 1)})
        panels.charts.append(_heat_map(panels.rows(frame, title), maps.layout, 1, title, "Normalised criticality"))
    caption = "As the paper draws them: four checkpoints, each scaled to run from 0 to 1. The median over seeds."
    title = f"Normalised criticality: {name}"
    return Figure(
        f"normalised-{slug(name)}", title, caption, panels.table, panels.charts, columns=4, aspect=1, narrowest=130
    )


def _split_maps(name: str, trials: Trials, maps: MazeMaps) -> Figure:
    panels, parts = Panels(), np.median([variance_parts(trial.run, maps.points) for trial in trials], axis=0)
    for title, values in zip(("Exact", "Between actions", "Between heads"), (maps.exact, *parts), strict=True):
        top = float(values.max()) or 1
        cells = panels.rows(_map_frame(maps, {"criticality": values / top}), title)
        panels.charts.append(_heat_map(cells, maps.layout, 1, f"{title}: up to {top:.2g}", "Share of the highest"))
    caption = "An ensemble's final variance in its two parts, each on its own scale. The median over seeds."
    title = f"Criticality or uncertainty: {name}"
    return Figure(f"split-{slug(name)}", title, caption, panels.table, panels.charts, 3, aspect=1, narrowest=130)


def _forgetting(name: str, trials: Trials, maps: MazeMaps) -> Figure:
    panels = Panels()
    criticality, exact = probe_band(trials, _GAP, q_variance), true_criticality(trials, _GAP) or 0
    panels.lines("Reward", {"": episode_band(trials, "reward", 50)}, "Reward")
    panels.lines("Falls off the cliff", {"": episode_band(trials, "collisions", 50)}, "Share of episodes")
    panels.lines("Criticality of the gap", {"": criticality}, "Q variance", reference=("exact", exact))

    in_gap = maps.learned[:, maps.layout.region.contains(*maps.points.T)].sum(axis=1)
    later = len(maps.episodes) // 8  # Past any early overshoot.
    best = later + int(in_gap[later:].argmax())
    shown = [("Exact", maps.exact)] + [(f"Episode {maps.episodes[i]:,}", maps.learned[i]) for i in (best, -1)]
    for title, values in shown:
        cells = panels.rows(_map_frame(maps, {"criticality": values}), title)
        panels.charts.append(_heat_map(cells, maps.layout, float(maps.exact.max()), title))
    caption = (
        f"{name}, over {counted(len(trials), 'seed')}. Lines are means with 20-80 percentile bands, and maps are "
        "medians. Once the agent stops falling, falls age out of its replay buffer and nothing holds their values down."
    )
    title = "Reward holds while the cliff is forgotten"
    return Figure("forgetting", title, caption, panels.table, panels.charts, columns=3, aspect=0.85, narrowest=200)


def _layout_figure(layout: MazeLayout) -> Figure:
    def centre(box: Any) -> tuple[float, float]:
        return (box.left + box.right) / 2, (box.bottom + box.top) / 2

    places = [("start", *layout.start), ("gap", *centre(layout.region)), ("goal", *centre(layout.goal))]
    panels = Panels()
    marks = panels.rows(pl.DataFrame(places, schema=["place", "x", "y"], orient="row"), "Layout")
    marks = marks.encode(*_axes(layout, "x:Q", "y:Q", visible=True))
    labels = marks.mark_text(
        align=alt.ExprRef(f"datum.x > {layout.size * 0.8} ? 'right' : 'left'"),
        dx=alt.ExprRef(f"datum.x > {layout.size * 0.8} ? -22 : 22"),
        fontSize=13,
        color=INK,
    )
    panels.charts.append(
        alt.layer(
            _terrain(layout, visible=True),
            marks.mark_circle(size=60, color=INK, opacity=1),
            labels.encode(text="place:N"),
        )
    )
    caption = (
        f"The agent moves up, down, left or right by {layout.stride:g}. A cliff (grey) ends the episode with "
        f"{layout.cliff_reward:g}, and the goal (green) with {layout.goal_reward:+g}."
    )
    return Figure("maze", "The maze", caption, panels.table, panels.charts, aspect=1)


def _map_frame(maps: MazeMaps, values: Mapping[str, np.ndarray]) -> pl.DataFrame:
    return pl.DataFrame({"x": maps.points[:, 0], "y": maps.points[:, 1], **values})


def _heat_map(
    cells: alt.Chart, layout: MazeLayout, top: float, title: str, legend: str = "Criticality (Q variance)"
) -> Any:
    # Cells overlap a little, or seams show between them.
    half = 0.55 * layout.size / CELLS_ACROSS
    edges = {
        "left": f"max(datum.x - {half}, 0)",
        "right": f"min(datum.x + {half}, {layout.size})",
        "bottom": f"max(datum.y - {half}, 0)",
        "top": f"min(datum.y + {half}, {layout.size})",
    }
    scale = alt.Scale(type="sqrt", scheme="inferno", domain=[0, top], clamp=True)
    heat = (
        cells.transform_calculate(**edges)
        .mark_rect(aria=False)
        .encode(
            *_axes(layout, "left:Q", "bottom:Q"),
            alt.X2("right:Q"),
            alt.Y2("top:Q"),
            alt.Fill("criticality:Q", scale=scale, legend=alt.Legend(title=legend, gradientLength=200)),
            tooltip=["x:Q", "y:Q", "criticality:Q"],
        )
    )
    return alt.layer(heat, _terrain(layout), title=title)


def _terrain(layout: MazeLayout, visible: bool = False) -> alt.Chart:
    boxes = [{**box._asdict(), "paint": _CLIFF} for box in layout.cliffs] + [{**layout.goal._asdict(), "paint": _GOAL}]
    terrain = alt.Chart(alt.InlineData(boxes)).mark_rect(clip=True, color=alt.ExprRef("datum.paint"))
    return terrain.encode(*_axes(layout, "left:Q", "bottom:Q", visible), alt.X2("right:Q"), alt.Y2("top:Q"))


def _axes(layout: MazeLayout, x: str, y: str, visible: bool = False) -> tuple[alt.X, alt.Y]:
    scale, axis = alt.Scale(domain=[0, layout.size], nice=False), alt.Axis(title=None) if visible else None
    return alt.X(x, scale=scale, axis=axis), alt.Y(y, scale=scale, axis=axis)
