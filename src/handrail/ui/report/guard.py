"""Arrange a guard's test as a report."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import altair as alt
import numpy as np
import polars as pl

from handrail.control.guard.api import Fitting
from handrail.control.guard.assessment import ALONE, DOUBLE, GUARD, HALF, THROUGHOUT, Assessment
from handrail.control.guard.playing import Record
from handrail.core.errors import HandrailError
from handrail.core.text import counted
from handrail.evaluation.reliability.drawing import drawable, picture_of
from handrail.evaluation.reliability.episodes import Job, Setup, open_player
from handrail.evaluation.reliability.sample import percent
from handrail.evaluation.reliability.summary import bounded
from handrail.ui.report.document import Media, Report, Section, Table
from handrail.ui.report.figure import MUTED, PALETTE, Figure, Panels
from handrail.ui.video.failure import write_episode_video

_STANDINGS = {
    "helps": "helps",
    "stalls": "unproven",
    "no better than random": "unproven",
    "too few failures": "unchecked",
}


def guard_report(fitting: Fitting) -> Report:
    assessment, section = fitting.assessment, guard_section(fitting)
    try:
        section = replace(section, media=list(_clips(fitting)))
    except HandrailError as error:
        section = replace(section, notes=[*section.notes, f"There are no clips: {error}."])
    settings = ", ".join(f"{key}={value}" for key, value in assessment.settings.model_dump(exclude_none=True).items())
    section = replace(section, figures=[_trade_off(assessment), _risk(assessment)])
    return Report(f"A guard for {fitting.name}", "When should someone step in?", [section], {"Fitting": settings})


def guard_section(fitting: Fitting) -> Section:
    """Its words and its table."""
    assessment = fitting.assessment
    rates = [each for each in ("failure", "success") if each in assessment.arms[GUARD].sample.signals]
    rows = [
        [
            name,
            percent(arm.spent.share),
            *(bounded(arm.sample.rate(each)) for each in rates),
            bounded(arm.sample.reward, False),
        ]
        for name, arm in assessment.arms.items()
    ]
    caption = "Every row plays the same fresh seeds. Brackets are 95% intervals."
    if not assessment.has_fallback:
        caption += " Help is the guard's least risky action in every row: only its timing differs."
    title = counted(len(assessment.arms[GUARD].records), "episode")
    table = Table(title, ["", "Steps", *map(str.capitalize, rates), "Reward"], rows, caption, leads=True)
    standing, facts, notes = _STANDINGS[assessment.verdict], list(assessment.facts), list(assessment.notes)
    return Section(fitting.name, standing, assessment.headline, facts, [], [], [], tables=[table], notes=notes)


def _clips(fitting: Fitting) -> Iterator[Media]:
    pairs = list(zip(*(fitting.assessment.arms[name].records for name in (ALONE, GUARD)), strict=True))
    saves = [(plain, guarded) for plain, guarded in pairs if plain.episode.failure and not guarded.episode.failure]
    shown = (
        list(zip(saves[0], ("A save: the policy alone fails here", "The same start, under the guard"), strict=True))
        if saves
        else []
    )
    shown += [(guarded, "A miss") for _, guarded in pairs if guarded.episode.failure][:1]
    for record, words in shown:
        episode = record.episode
        labels = dict.fromkeys(np.flatnonzero(record.actors).tolist(), "Handed over")
        labels |= {episode.failed_at: "Failure"} if episode.failed_at else {episode.length: "No failure"}
        write = partial(
            write_episode_video,
            draw=partial(_draw, fitting.setup, record),
            length=episode.length,
            labels=labels,
            pauses=[episode.failed_at or episode.length],
        )
        yield Media.filmed(write, f"{words} (seed {episode.seed}).")


def _draw(setup: Setup, record: Record, on_frame: Callable[[int, np.ndarray], None]) -> None:
    with drawable(setup.env) as single, open_player(setup._replace(policies=[], env=single)) as player:
        steps, actions = count(), record.actions.tolist() if record.actions.ndim == 1 else list(record.actions)
        again = player.repeat(
            Job(0, [record.episode.seed]), actions, lambda _: on_frame(next(steps), picture_of(single))
        )
    if (again.length, again.failure) != (record.episode.length, record.episode.failure):
        raise HandrailError("the environment does not repeat an episode from its seed")


def _trade_off(assessment: Assessment) -> Figure:
    panels, arms = Panels(), {name: arm for name, arm in assessment.arms.items() if name != THROUGHOUT}
    names = {name: GUARD if name in (HALF, DOUBLE) else name for name in arms}
    order = [GUARD, *dict.fromkeys(each for each in names.values() if each != GUARD)]
    colour = alt.Color(
        "who:N",
        scale=alt.Scale(domain=order, range=[PALETTE[0], MUTED, *PALETTE[1:]]),
        legend=alt.Legend(title=None, columns=3),
    )
    for measure in ("failure", "success", "reward"):
        estimates = {name: arm.sample.estimate(measure) for name, arm in assessment.arms.items()}
        if not (helper := estimates[THROUGHOUT]):
            continue
        rows = [
            {"who": names[name], "steps": arms[name].spent.share, **each._asdict()}
            for name, each in estimates.items()
            if name in arms and each
        ]
        axis = alt.Axis() if measure == "reward" else alt.Axis(format="%")
        base = panels.rows(pl.DataFrame(rows), measure).encode(
            alt.X("steps:Q", title="Steps handed over", axis=alt.Axis(format="%")), colour
        )
        y = partial(alt.Y, title=measure.capitalize(), axis=axis, scale=alt.Scale(zero=measure == "failure"))
        level = (
            alt.Chart(alt.InlineData([{"value": helper.value}]))
            .mark_rule(strokeDash=[5, 4], color=MUTED)
            .encode(y("value:Q"))
        )
        marks = (
            base.mark_rule().encode(y("low:Q"), alt.Y2("high:Q")),
            base.mark_line().encode(y("value:Q")),
            base.mark_circle(size=70, opacity=1).encode(y("value:Q"), tooltip=["who:N", "value:Q"]),
        )
        panels.charts.append(alt.layer(*marks, level))
    caption = "The guard is at half, once and twice its budget. Dashes are help throughout, and bars are 95% intervals."
    return Figure(
        "trade-off", "What each step of help buys", caption, panels.table, panels.charts, columns=3, aspect=0.8
    )


def _risk(assessment: Assessment) -> Figure:
    panels, reliability = Panels(), pl.DataFrame(assessment.reliability)
    share: dict[str, Any] = {"axis": alt.Axis(format="%"), "scale": alt.Scale(domain=[0, 1])}
    line = panels.rows(reliability, "calibration").mark_line(point=True, color=PALETTE[0])
    x, y = (
        alt.X("predicted:Q", title="Predicted risk", **share),
        alt.Y("observed:Q", title="Failures that followed", **share),
    )
    ideal = alt.Chart(alt.InlineData([{"predicted": each, "observed": each} for each in (0, 1)])).mark_line(
        strokeDash=[5, 4], color=MUTED
    )
    title = f"A failure within {counted(assessment.fitted.horizon, 'step')}"
    panels.charts.append(alt.layer(ideal.encode(x, y), line.encode(x, y, tooltip=["steps:Q"]), title=title))
    if times := np.sort(assessment.warning_times).tolist():
        ahead = np.unique([1, *times]).clip(1)
        warned = pl.DataFrame({"ahead": ahead, "warned": 1 - np.searchsorted(times, ahead) / len(times)})
        panels.lines(
            "Warning time",
            {"": warned},
            "Failures warned of",
            x="ahead",
            y="warned",
            points=len(ahead) < 30,
            x_axis=("At least this many steps ahead", "d"),
            **share,
        )
    caption = (
        "Both are from fresh episodes in which the policy was left alone. A perfect model follows the dashed line."
    )
    return Figure("risk", "Can its risk be believed?", caption, panels.table, panels.charts)
