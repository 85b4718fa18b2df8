"""Arrange what rollouts found as a report."""

import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import altair as alt
import numpy as np
import polars as pl
from gymnasium.spaces import Discrete
from PIL import Image

from handrail.core.text import counted, short_number
from handrail.evaluation.counterfactuals.analysis import TITLES, Analysis
from handrail.metrics import Interval
from handrail.ui.report.document import Card, Media, Report, Section, Table
from handrail.ui.report.figure import MUTED, PALETTE, Figure, Panels

_PICTURES, _PICTURE_SIZE, _MOST_DOTS, _MOST_FEATURES = 4, (960, 300), 2000, 32
_KINDS = {"other": "#9aa1ad", "critical": PALETTE[0], "blind spot": PALETTE[1]}


def what_if_report(analysis: Analysis, name: str) -> Report:
    figures = [_beliefs(analysis)] if analysis.estimates else []
    section = what_if_section(analysis, name)
    spots = analysis.blind_spots.tolist()
    rest = (
        [_states_table(analysis, f"All {len(spots):,} blind spots", spots)]
        if len(spots) > len(_worst(analysis))
        else []
    )
    tables = [*section.tables[:2], *rest, *section.tables[2:]]
    section = replace(section, figures=figures, media=_pictures(analysis), tables=tables)
    return Report(f"What if? {name}", "Does this agent know where its choices matter?", [section])


def what_if_section(analysis: Analysis, name: str) -> Section:
    """Its words and tables."""
    settings, monte_carlo, findings = analysis.settings, analysis.monte_carlo, analysis.findings
    rollouts = (
        "Nothing was random, so one rollout is exact" if monte_carlo.is_exact else f"{settings.rollouts} rollouts each"
    )
    facts = [
        f"{analysis.is_critical.sum():,} of {counted(len(analysis.visits), 'state')} are critical. A state is "
        f"critical if a random action there returns over {short_number(analysis.tolerance)} less than the best.",
        f"Each action was followed for {counted(settings.steps, 'step')} at a discount of {settings.gamma:g}. "
        f"{rollouts}. States were restored by {analysis.simulator.method}.",
        *analysis.assumptions,
    ]
    if settings.stops_short:
        facts.append("Reward beyond that horizon still matters, so a delay can look like a loss. Try a longer one.")
    is_warned, reason = any(each.severity != "info" for each in findings), analysis.why_unchecked
    worst = _states_table(analysis, f"The worst {_kind_of_worst(analysis)}", _worst(analysis))
    return Section(
        name=name,
        standing="warning" if is_warned else "unchecked" if reason else "clear",
        verdict=analysis.verdict,
        facts=facts,
        cards=[Card(finding, figure="beliefs") for finding in findings],
        not_checked=[f"Blind spots: {reason}."] if reason else [],
        figures=[],
        tables=[
            replace(worst, leads=True),
            _actions_table(analysis),
            *(_estimate_tables(analysis) if analysis.estimates else []),
        ],
    )


def _worst(analysis: Analysis) -> list[int]:
    """Blind spots, or else the most critical states; none twice."""
    spots = analysis.blind_spots
    order = spots if len(spots) else np.argsort(-analysis.monte_carlo.criticality, kind="stable")
    _, firsts = np.unique([analysis.visits[index].observation.ravel() for index in order], axis=0, return_index=True)
    return order[np.sort(firsts)[:_PICTURES]].tolist()


def _kind_of_worst(analysis: Analysis) -> str:
    return "blind spots" if len(analysis.blind_spots) else "states"


def _states_table(analysis: Analysis, title: str, states: Sequence[int]) -> Table:
    monte_carlo, rows = analysis.monte_carlo, []
    for index in states:
        seen, actions = analysis.visits[index].observation.ravel(), monte_carlo.actions[index]
        best, own = (
            _action(analysis, actions[row]) for row in (monte_carlo.values[index].argmax(), monte_carlo.own[index])
        )
        more = f", and {len(seen) - _MOST_FEATURES:,} more" if len(seen) > _MOST_FEATURES else ""
        observation = ", ".join(short_number(float(each)) for each in seen[:_MOST_FEATURES]) + more
        criticality = _words(analysis.describe_state(index)["criticality"])
        rows.append([_place(analysis, index), observation, own, best, criticality])
    caption = "True criticality is how much less a random action returns than the best."
    return Table(
        title, ["State", "Observation", "Its choice", "Best action", "True criticality"], rows, caption, words=4
    )


def _actions_table(analysis: Analysis) -> Table:
    rows = []
    for index in _worst(analysis):
        state = analysis.describe_state(index)
        for row, action in enumerate(state["actions"]):
            name, chances = (
                _action(analysis, action) + (" (its choice)" if row == state["own"] else ""),
                state["collision_chances"],
            )
            rows.append(
                [
                    _place(analysis, index),
                    name,
                    _words(state["losses"][row]),
                    _words(chances[row]) if chances else "unknown",
                ]
            )
    caption = "A loss is against the agent's own choice, so a negative one is a gain. Brackets are 95% intervals."
    header = ["State", "Action", "Loss in return", "Chance of a collision"]
    return Table(f"Every action in the worst {_kind_of_worst(analysis)}", header, rows, caption, words=2)


def _place(analysis: Analysis, index: int) -> str:
    return f"Episode {analysis.visits[index].episode:,}, step {analysis.visits[index].step:,}"


def _action(analysis: Analysis, action: Any) -> str:
    names, space = analysis.simulator.action_names, analysis.simulator.single_action_space
    if names and isinstance(space, Discrete) and len(names) == space.n:
        return names[action - space.start]
    return f"action {np.round(action, 2)}"


def _estimate_tables(analysis: Analysis) -> list[Table]:
    assert analysis.basis
    rows = [[TITLES[name], *map(short_number, scores.values())] for name, scores in analysis.agreement.items()]
    caption = (
        "Spearman's correlation with true criticality, the chance that a critical state is rated above another, and "
        "the share of critical states rated as harmless. A measure that knows nothing gets 0, 0.5 and 0.5. "
        "The verdict rests on the first measure."
    )
    header = ["Measure", "Correlation", "AUROC", "Share unseen"]
    longest = analysis.settings.bursts[-1]
    bands = [
        [short_number(band.top), f"{band.states:,}", f"{band.margin}{' or more' * (band.margin == longest)}"]
        for band in analysis.margin_bands
    ]
    return [
        Table("How well its own measures rank true criticality", header, rows, caption),
        Table(
            "Safety margins",
            [f"{TITLES[analysis.basis]} up to", "States", "Random actions affordable"],
            bands,
            "The random actions in a row after which 95% of such states are still within the tolerance.",
        ),
    ]


def _words(bounded: tuple[float, float, float]) -> str:
    return short_number(bounded[0]) if bounded[1] == bounded[2] else str(Interval(*bounded))


def _pictures(analysis: Analysis) -> list[Media]:
    media = []
    for index in _worst(analysis):
        if (pixels := analysis.simulator.picture(analysis.visits[index].saved)) is None:
            return []
        image, file = Image.fromarray(pixels), io.BytesIO()
        image.thumbnail(_PICTURE_SIZE)
        image.save(file, "png")
        values, actions = analysis.monte_carlo.values[index], analysis.monte_carlo.actions[index]
        best, worst = (_action(analysis, actions[row]) for row in (values.argmax(), values.argmin()))
        caption = f"{_place(analysis, index)}. Best: {best}. Worst: {worst}."
        media.append(Media(file.getvalue(), "image/png", caption))
    return media


def _beliefs(analysis: Analysis) -> Figure:
    kinds = np.where(analysis.is_critical, "critical", "other").astype(object)
    kinds[analysis.blind_spots] = "blind spot"
    panels, colours = Panels(), alt.Scale(domain=list(_KINDS), range=list(_KINDS.values()))
    tolerance = alt.Chart(alt.InlineData([{"criticality": analysis.tolerance}])).mark_rule(
        strokeDash=[5, 4], color=MUTED
    )
    for name, estimate in analysis.estimates.items():
        states = pl.DataFrame(
            {"estimate": estimate, "criticality": analysis.monte_carlo.criticality, "kind": kinds.tolist()}
        )
        dots = panels.rows(states.head(_MOST_DOTS), TITLES[name]).mark_circle(size=30, opacity=0.65)
        dots = dots.encode(
            alt.X("estimate:Q", title=TITLES[name], scale=alt.Scale(type="sqrt")),
            alt.Y("criticality:Q", title="True criticality"),
            alt.Color("kind:N", scale=colours, legend=alt.Legend(title=None)),
        )
        panels.charts.append(alt.layer(dots, tolerance.encode(y="criticality:Q")))
    caption = (
        "Each dot is a state. It is critical if its whole interval lies above the dashed tolerance. "
        "Ratings are on a square-root scale."
    )
    if len(kinds) > _MOST_DOTS:
        caption += f" These are {_MOST_DOTS:,} of the {len(kinds):,} states."
    return Figure("beliefs", "The agent's estimate against true criticality", caption, panels.table, panels.charts)
