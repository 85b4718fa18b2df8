"""Arrange an evaluation as a report."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from handrail.core.text import counted
from handrail.evaluation.reliability import summary
from handrail.evaluation.reliability.disturbances import KINDS
from handrail.evaluation.reliability.evidence import Evidence
from handrail.evaluation.reliability.grouping import MOST_GROUPED
from handrail.evaluation.reliability.sample import Measure, Sample
from handrail.ui.report.document import Report, Section, Table
from handrail.ui.report.figure import INK, PALETTE, Figure, Panels

_MOST_ROWS, _BINS = 50, 30
_OUTCOMES = {"success": PALETTE[2], "failure": PALETTE[1], "other": "#9aa1ad"}
_UNITS = {"steps": "Steps of delay", "spreads": "Share of each feature's spread", "share": "Level"}


def evaluation_report(evidence: Evidence) -> Report:
    figures = [_stress(evidence)] if evidence.own.stressed else []
    figures += [_rewards(evidence)] if evidence.own.sample.episodes else []
    section = evaluation_section(evidence)
    tables = [*section.tables, *([_stress_table(evidence)] if evidence.own.stressed else [])]
    signals = ", ".join(f"{name}={words}" for name, words in evidence.signals.items())
    chosen = evidence.settings.model_dump(exclude_none=True, exclude={"workers", "ray"})
    settings = {
        "Evaluation": ", ".join(f"{key}={value}" for key, value in chosen.items()),
        "Signals": signals or "none",
    }
    subtitle = f"On {evidence.env}, in" if evidence.env else "In"
    subtitle += f" {counted(evidence.steps, 'environment step')}."
    return Report(
        f"Can it be trusted? {evidence.own.name}",
        subtitle,
        [replace(section, figures=figures, tables=tables)],
        settings,
    )


def evaluation_section(evidence: Evidence) -> Section:
    """Its words and tables."""
    breaks = any(each.standing == "breaks" for levels in evidence.own.stressed.values() for each in levels)
    return Section(
        name=evidence.own.name,
        standing="fragile" if breaks and evidence.verdict == "pass" else evidence.verdict or "measured",
        verdict=summary.headline(evidence),
        facts=list(summary.facts(evidence)),
        cards=[],
        not_checked=list(summary.not_checked(evidence)),
        figures=[],
        tables=list(_tables(evidence)),
        notes=list(summary.notes(evidence)),
    )


def _tables(evidence: Evidence) -> Iterator[Table]:
    sample, gate = evidence.own.sample, evidence.gate
    if gate and len(gate.conditions) > 1:
        rows = [[f"{each.claim[0].upper()}{each.claim[1:]}", gate.outcome_of(each)] for each in gate.conditions]
        yield Table("The gate", ["Condition", "Verdict"], rows, leads=True)
    if sample.episodes:
        columns = [summary.outcomes_of(each.sample) for each in evidence.assessed]
        rows = [[name, *(column[name] for column in columns)] for name in columns[0]]
        confidence = f"{100 * evidence.settings.confidence:g}%"
        caption = (
            f"Each bound holds with {confidence} confidence, allowing for an early stop."
            if gate or evidence.is_interrupted
            else f"Brackets are {confidence} intervals, exact for the rates."
        )
        if evidence.rare_rate:
            caption += " The failure rate is from the search for rare failures."
        yield Table(
            counted(len(sample), "episode"), ["", *(each.name for each in evidence.assessed)], rows, caption, leads=True
        )
    if kinds := evidence.failure_kinds:
        rows = [
            [
                f"{len(kind.seeds):,}",
                kind.words,
                str(evidence.saved_by_seed.get(kind.seeds[0], f"seed {kind.seeds[0]}")),
            ]
            for kind in kinds
        ]
        is_cut = sum(len(kind.seeds) for kind in kinds) == MOST_GROUPED
        caption = (
            f"{f'The first {MOST_GROUPED:,}, g' if is_cut else 'G'}rouped by how they ended, which need not be why."
        )
        yield Table("Kinds of failure", ["Failures", "How they end", "A typical one"], rows, caption, leads=True)
    if left := [rerun for rerun in evidence.reruns if rerun.outcome != "fixed"]:
        rows = [[str(rerun.path), rerun.outcome] for rerun in left[:_MOST_ROWS]]
        yield Table(
            "Cases that are not fixed",
            ["Case", "Outcome"],
            rows,
            f"The first {_MOST_ROWS}." * (len(left) > _MOST_ROWS),
            leads=True,
        )
    if selection := evidence.selection:
        measures = _measures(evidence)
        rows = [
            [name, f"{len(sample):,}", *map(sample.mean_in_words, measures)]
            for name, sample in zip(evidence.candidates, selection.samples, strict=True)
        ]
        caption = "The weaker ones were dropped early. These figures chose the best, and so they flatter it."
        yield Table("The candidates", ["Policy", "Episodes", *(each.capitalize() for each in measures)], rows, caption)


def _measures(evidence: Evidence) -> list[Measure]:
    measures: tuple[Measure, ...] = ("success", "failure", "reward")
    return [each for each in measures if each in (*evidence.signals, "reward")]


def _stress_table(evidence: Evidence) -> Table:
    measures, rows = _measures(evidence), []
    for kind in evidence.own.stressed:
        for each in evidence.assessed:
            for _, level, sample, standing, _ in each.stressed.get(kind, []):
                who = [each.name] if evidence.other else []
                rows.append([kind, f"{level:g}", *who, *map(sample.mean_in_words, measures), standing])
    header = [
        "Kind",
        "Level",
        *["Policy"] * bool(evidence.other),
        *(each.capitalize() for each in measures),
        "Standing",
    ]
    caption = (
        f"{counted(len(evidence.own.unstressed or ()), 'episode')} at each level, on the same seeds. It holds if it is "
        "shown to lose under 10 points of a rate, or a tenth of its reward. It breaks if a loss is shown, "
        "and measures more."
    )
    return Table("Under stress", header, rows, caption)


def _stress(evidence: Evidence) -> Figure:
    measure, panels = next(each for each in _measures(evidence) if each != "failure" or _tells(evidence)), Panels()

    def point(level: float, sample: Sample) -> dict[str, float]:
        estimate = sample.estimate(measure)
        assert estimate
        return {"level": float(level), "mean": estimate.value, "low": estimate.low, "high": estimate.high}

    for kind in evidence.own.stressed:
        series = {}
        for each in evidence.assessed:
            assert each.unstressed
            plain = [point(kind not in KINDS, each.unstressed)] if kind in KINDS or kind.startswith("scale.") else []
            points = plain + [point(one.level, one.sample) for one in each.stressed[kind]]
            name = each.name if each is evidence.own else f"against {each.name}"
            series[name if evidence.other else ""] = pl.DataFrame(points).sort("level")
        scale: dict[str, Any] = (
            {} if measure == "reward" else {"scale": alt.Scale(domain=[0, 1]), "axis": alt.Axis(format="%")}
        )
        x_title = _UNITS[KINDS[kind].unit] if kind in KINDS else "Level"
        panels.lines(kind, series, measure.capitalize(), x="level", points=True, x_axis=(x_title, "~g"), **scale)
    caption = f"Bands are {100 * evidence.settings.confidence:g}% intervals. Every level plays the same seeds."
    return Figure("stress", "Where it breaks", caption, panels.table, panels.charts, columns=3)


def _tells(evidence: Evidence) -> bool:
    """A policy that always fails shows stress only in its reward."""
    return bool(evidence.own.sample.values("failure").mean() < 0.9)


def _rewards(evidence: Evidence) -> Figure:
    everything = np.concatenate([each.sample.values("reward") for each in evidence.assessed])
    edges, panels = np.histogram_bin_edges(everything, _BINS), Panels()
    colours = alt.Scale(domain=list(_OUTCOMES), range=list(_OUTCOMES.values()))
    outlines = alt.Scale(
        domain=list(_OUTCOMES), range=[INK if each == "failure" else "transparent" for each in _OUTCOMES]
    )
    for each in evidence.assessed:
        rewards, success, failure = (each.sample.values(name) for name in ("reward", "success", "failure"))
        frames, below = [], np.zeros(_BINS, int)
        for outcome, weights in zip(_OUTCOMES, (success, failure, 1 - success - failure), strict=True):
            counts = np.histogram(rewards[weights > 0], edges)[0]
            columns = {
                "reward": edges[:-1],
                "up to": edges[1:],
                "episodes": counts,
                "below": below,
                "top": below + counts,
            }
            frames.append(pl.DataFrame(columns | {"outcome": outcome}).filter(counts > 0))
            below = below + counts
        bars = panels.rows(pl.concat(frames), each.name).mark_rect()
        bars = bars.encode(
            alt.X("reward:Q", title="Episode reward", scale=alt.Scale(domain=[edges[0], edges[-1]], nice=False)),
            alt.X2("up to:Q"),
            alt.Y("below:Q", title="Episodes"),
            alt.Y2("top:Q"),
            alt.Color("outcome:N", scale=colours, legend=alt.Legend(title=None)),
            alt.Stroke("outcome:N", scale=outlines, legend=alt.Legend(title=None)),
            tooltip=["outcome:N", "episodes:Q"],
        )
        panels.charts.append(alt.layer(bars, title=each.name))
    return Figure(
        "rewards",
        "Every episode's reward",
        "Without stress. Failures are outlined.",
        panels.table,
        panels.charts,
        aspect=0.5,
    )
