"""The picture behind a finding."""

import polars as pl

from handrail.findings import Finding
from handrail.findings.finding import Curve
from handrail.report.figure import Figure
from handrail.report.panels import Panels

ONSET_CAPTION = "The dashed line marks where it began."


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
