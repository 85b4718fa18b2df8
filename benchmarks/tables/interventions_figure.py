"""Draw the stored interventions beside the paper's: python benchmarks/tables/interventions_figure.py"""

import altair as alt
import polars as pl
from interventions import WORLDS, ways
from stored import ROOT

from handrail.ui.report.figure import PALETTE, Figure, Panels, converter

KINDS = {
    "A seed": ("circle", 22, "#8a93a3"),
    "Our mean": ("circle", 100, PALETTE[0]),
    "The paper": ("diamond", 100, PALETTE[1]),
}


def points(world: str, measure: str) -> pl.DataFrame:
    rows = []
    for title, samples, published in ways(world):
        rows += [(title, "Our mean", samples[measure].mean().estimate)]
        rows += [(title, "The paper", float(published[measure]))] if published else []
        rows += [(title, "A seed", value) for value in samples[measure].values.tolist()]
    return pl.DataFrame(rows, ["way", "kind", "value"], orient="row")


if __name__ == "__main__":
    panels = Panels()
    shapes, sizes, colours = (
        {"domain": list(KINDS), "range": list(each)} for each in zip(*KINDS.values(), strict=True)
    )
    for world in WORLDS:
        for count, scale in (("goals", "linear"), ("collisions", "sqrt")):
            title = f"{world}: {count}"
            dots = panels.rows(points(world, f"play_{count}"), title).mark_point(filled=True, opacity=0.85)
            panels.charts.append(
                dots.properties(title=title).encode(
                    alt.X("value:Q", title=None).scale(type=scale),
                    alt.Y("way:N", sort=None, title=None).axis(grid=True, ticks=False, labelPadding=10),
                    alt.Shape("kind:N", title=None).scale(**shapes),
                    alt.Size("kind:N", title=None).scale(**sizes),
                    alt.Fill("kind:N", title=None).scale(**colours),
                )
            )
    figure = Figure("interventions", "Three minutes of play", "", panels.table, panels.charts, aspect=0.3)
    (ROOT / "docs" / "figures" / "interventions.png").write_bytes(
        converter().vegalite_to_png(figure.spec(), scale=1.25)
    )
