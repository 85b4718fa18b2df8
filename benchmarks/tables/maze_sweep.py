"""Draw where the maze is unlearned, from the stored sweep: python benchmarks/tables/maze_sweep.py"""

import altair as alt
import polars as pl
from stored import ROOT, samples_of, study_of

from handrail.ui.report.figure import INK, Figure, converter


def cells() -> pl.DataFrame:
    rows = []
    for variant, config in study_of("maze-sweep").variants.items():
        schedule, gap = config.exploration, config.world.region
        unlearned = samples_of("maze-sweep")[variant]["unlearned"].values
        rows.append(
            {
                "row": f"{schedule.name.capitalize()}, decay {schedule.decay:g}, gap {gap.top - gap.bottom:.1f}",
                "column": f"Floor {schedule.floor:g}|Buffer {config.agent.replay_size:,}",
                "share": unlearned.mean(),
                "label": f"{unlearned.sum():.0f} of {len(unlearned)}",
            }
        )
    return pl.DataFrame(rows)


if __name__ == "__main__":
    top = alt.Axis(orient="top", labelAngle=0, labelExpr="split(datum.label, '|')", labelPadding=18, ticks=False)
    grid = alt.Chart().encode(
        alt.X("column:N", sort=None, title=None, axis=top),
        alt.Y("row:N", sort=None, title=None, axis=alt.Axis(labelLimit=0, ticks=False, labelPadding=8)),
    )
    shade = alt.Color("share:Q", legend=None).scale(domain=[0, 1], range=["#eceef2", "#e8833a"], interpolate="rgb")
    panel = grid.mark_rect(stroke="white", strokeWidth=3).encode(shade) + grid.mark_text(color=INK).encode(
        text="label:N"
    )
    figure = Figure("maze-sweep", "Seeds that unlearn the gap within 2,000 episodes", "", cells(), [panel], aspect=0.42)
    (ROOT / "docs" / "figures" / "maze-sweep.png").write_bytes(converter().vegalite_to_png(figure.spec(), scale=1.5))
