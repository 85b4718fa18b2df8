"""A figure: panels over one table. The same definition serves the page and the exported files."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import altair as alt
import polars as pl
import polars.selectors as cs

from handrail.core.errors import require_full_install
from handrail.ui.report.series import PALETTE as PALETTE
from handrail.ui.report.series import assign_styles, style_panels, wrapped

VEGA_LITE_VERSION = ".".join(alt.SCHEMA_VERSION.split(".")[:2])

INK, MUTED = "#1c2330", "#5b6575"
MOST_LINES = 8
"""In one panel, for it to stay readable."""

_STYLE = {
    "font": "Helvetica, Arial, 'Liberation Sans', sans-serif",
    "view": {"stroke": None},
    "range": {"category": PALETTE},
    "axis": {
        "labelColor": MUTED,
        "titleColor": MUTED,
        "titleFontWeight": "normal",
        "labelFontSize": 11,
        "titleFontSize": 12,
        "gridColor": "#eceef2",
        "domainColor": "#c5cad3",
        "tickColor": "#c5cad3",
        "tickCount": 5,
    },
    "legend": {
        "orient": "bottom",
        "labelFontSize": 12,
        "titleColor": MUTED,
        "titleFontWeight": "normal",
        "labelLimit": 0,
        "rowPadding": 4,
    },
    "title": {"anchor": "start", "frame": "group", "fontSize": 13, "color": INK, "subtitleColor": MUTED},
    "concat": {"spacing": 18},
}


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    caption: str
    table: pl.DataFrame
    panels: list[Any]
    columns: int = 2
    aspect: float = 0.62
    """A panel's height over its width."""
    narrowest: int = 250
    """The page wraps panels rather than draw them narrower than this."""
    slider: list[str] | None = None
    """A label for each value of the chart's `stop` parameter."""
    subject: str = ""
    """What it is of, for an exported file to say."""
    styles: Mapping[str, int] | None = None
    """Each series' number among the colours, where a whole report has agreed on them."""

    @cached_property
    def series(self) -> list[str]:
        return list(filter(None, self.table["series"].unique(maintain_order=True))) if "series" in self.table else []

    def spec(self) -> dict[str, Any]:
        """Vega-Lite, at the size for export. The page resizes the panels to fit."""
        columns = min(self.columns, len(self.panels))
        width = min(520, 840 // columns)
        panels = [panel.properties(width=width, height=round(width * self.aspect)) for panel in self.panels]
        chart = alt.ConcatChart(concat=panels, columns=columns, data=alt.NamedData("table"))
        spec = chart.to_dict(validate=False)
        parse = dict.fromkeys(self.table.select(cs.numeric()).columns, "number")
        spec["data"] = {"values": self.rounded().write_csv(), "format": {"type": "csv", "parse": parse}}
        style_panels(spec, self.styles or assign_styles([self.series]), width)
        spec["title"] = {"text": self.title, "subtitle": wrapped(self.subject, 110), "fontSize": 15, "offset": 12}
        if self.slider:
            spec["params"] = [{"name": "stop", "value": len(self.slider) - 1}]
            spec["title"]["text"] = {"expr": f"{json.dumps(self.slider)}[stop]"}
            spec["title"]["subtitle"] = wrapped(f"{self.title}. {self.subject}".strip(), 110)
        return {**spec, "config": _STYLE, "background": "white"}

    def chart(self) -> Any:
        return alt.ConcatChart.from_dict(self.spec(), validate=False)

    def for_page(self) -> dict[str, Any]:
        spec, csv = self.spec(), self.csv()
        layout = {"aspect": self.aspect, "narrowest": self.narrowest, "slider": self.slider}
        return {"spec": spec, "csv": None if csv == spec["data"]["values"] else csv, **layout}

    def csv(self) -> str:
        # A spreadsheet would run a name such as =cmd() as a formula.
        return self.rounded().with_columns(cs.string().str.replace(r"^([=+\-@\t\r])", "'$1")).write_csv()

    def export(self, folder: Path) -> None:
        svg, stem = self._svg(), folder / self.name
        stem.with_suffix(".svg").write_text(svg, encoding="utf-8")
        stem.with_suffix(".png").write_bytes(converter().svg_to_png(svg, scale=2))
        stem.with_suffix(".pdf").write_bytes(converter().svg_to_pdf(svg))
        stem.with_suffix(".csv").write_text(self.csv(), encoding="utf-8")

    def data_url(self) -> str:
        return f"data:image/png;base64,{base64.b64encode(converter().svg_to_png(self._svg(), scale=1)).decode()}"

    def _svg(self) -> str:
        return converter().vegalite_to_svg(self.spec(), vl_version=VEGA_LITE_VERSION)

    def rounded(self) -> pl.DataFrame:
        floats = cs.float().as_expr()
        return self.table.with_columns(pl.when(floats.is_finite()).then(floats.round_sig_figs(5)).name.keep())


def converter() -> Any:
    require_full_install("vl_convert", purpose="exporting figures")
    return import_module("vl_convert")


def slug(text: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:60]


class Panels:
    """Collects a figure's panels and their rows together. `flags` are labelled steps, ruled in every panel of lines."""

    def __init__(self, flags: Sequence[tuple[str, int]] = ()) -> None:
        self._flags = flags
        self.charts: list[Any] = []
        self._frames: list[pl.DataFrame] = []

    @property
    def table(self) -> pl.DataFrame:
        return pl.concat(self._frames, how="diagonal_relaxed") if self._frames else pl.DataFrame()

    def rows(self, frame: pl.DataFrame, title: str) -> alt.Chart:
        """A chart over `frame`, for the panel that is about to be appended."""
        number = len(self.charts)
        self._frames.append(frame.select(pl.lit(number).alias("panel"), pl.lit(title).alias("shows"), pl.all()))
        # By number, because a title may hold users' text, which must stay out of expressions.
        return alt.Chart().transform_filter(f"datum.panel == {number}")

    def lines(
        self,
        title: str,
        series: Mapping[str, pl.DataFrame],
        y_title: str,
        x: str = "episode",
        y: str = "mean",
        reference: tuple[str, float] | None = None,
        points: bool = False,
        colours: Sequence[str] | None = None,
        marks: Sequence[float] = (),
        x_axis: tuple[str, str] | None = None,
        **y_options: Any,
    ) -> None:
        """A line for each series, with a band where its frame has `low` and `high`. `marks` are ruled xs.

        `x_axis` is a title and a format.
        """
        x_title, x_format = x_axis or (x.capitalize(), "~s")
        frame = pl.concat(
            [rows.select(pl.lit(name).alias("series"), pl.all()) for name, rows in series.items()],
            how="diagonal_relaxed",
        )
        base = self.rows(frame, title).encode(
            alt.X(f"{x}:Q", title=x_title, axis=alt.Axis(format=x_format), scale=alt.Scale(nice=False))
        )
        names = list(colours or series)
        if names != [""]:
            legend = alt.Legend(title=None, symbolOpacity=1, symbolType="stroke", symbolStrokeWidth=2, symbolSize=500)
            base = base.encode(alt.Color("series:N", scale=alt.Scale(domain=names), legend=legend))
        where = alt.Tooltip(f"{x}:Q", format=",.12~r")
        tooltip: list[Any] = ["series:N", where, f"{y}:Q"][names == [""] :]
        line = base.mark_line(strokeWidth=2, point=points, color="#0072b2", clip=False)
        layers = [line.encode(alt.Y(f"{y}:Q", title=y_title, **y_options), tooltip=tooltip)]
        if "low" in frame:
            band = base.mark_area(opacity=0.16, color="#0072b2")
            layers.insert(0, band.encode(alt.Y("low:Q", title=y_title, **y_options), alt.Y2("high:Q")))
        if reference:
            layers += _reference_line(*reference)
        if marks:
            rules = alt.Chart(alt.InlineData([{x: mark} for mark in marks]))
            layers.append(rules.mark_rule(strokeDash=[5, 4], color=INK).encode(x=f"{x}:Q"))
        for label, step in self._flags:
            layers += _flag(label, step, x, is_late=2 * step > frame[x].to_numpy().max(initial=0))
        self.charts.append(alt.layer(*layers, title=title))


def _flag(label: str, step: int, x: str, is_late: bool) -> list[alt.Chart]:
    place = alt.Chart(alt.InlineData([{x: step}])).encode(x=f"{x}:Q")
    side: dict[str, Any] = {"align": "right", "dx": -4} if is_late else {"align": "left", "dx": 4}
    return [
        place.mark_rule(color=MUTED),
        place.mark_text(text=label, baseline="bottom", y="height", dy=-3, color=INK, fontWeight="bold", **side),
    ]


def _reference_line(label: str, value: float) -> list[alt.Chart]:
    level = alt.Chart(alt.InlineData([{"level": value}])).encode(y="level:Q")
    return [
        level.mark_rule(strokeDash=[5, 4], color=INK),
        level.mark_text(text=label, align="left", x=4, dy=-7, color=MUTED),
    ]
