"""The figures that every study gets."""

import altair as alt
import polars as pl

from handrail.measures import action_gap, advantage_gap
from handrail.report.figure import Figure, slug
from handrail.report.maze_figures import gap_figures, map_figures
from handrail.report.panels import Panels
from handrail.studies.curves import Trials, ec_curve, episode_band, probe_band, true_criticality
from handrail.studies.results import StudyResult

_BAND = "Means with 20-80 percentile bands over seeds."


def study_figures(result: StudyResult) -> list[Figure]:
    criticality = [_evolution(label, variants) for label, variants in _by_probe_label(result).items()]
    return [*map_figures(result), *criticality, _training(result), *gap_figures(result), *_by_length(result)]


def _by_probe_label(result: StudyResult) -> dict[str, dict[str, Trials]]:
    groups: dict[str, dict[str, Trials]] = {}
    for variant, trials in result.audits.items():
        for label in trials[0].evidence.q_values().probes.groups():
            groups.setdefault(label, {})[variant] = trials
    return groups


def _evolution(label: str, variants: dict[str, Trials]) -> Figure:
    panels = Panels()
    curves = {name: ec_curve(trials, label) for name, trials in variants.items()}
    truths = {true_criticality(trials, label) for trials in variants.values()}
    reference = ("exact", truth) if len(truths) == 1 and (truth := truths.pop()) is not None else None
    panels.lines(
        "Mean across trials",
        {name: rows.drop("variance") for name, rows in curves.items()},
        "Q variance",
        reference=reference,
    )
    panels.lines(
        "Variance across trials",
        {name: rows.drop("mean") for name, rows in curves.items()},
        "Variance of criticality",
        y="variance",
    )
    for title, measure in (("Best minus worst action", action_gap), ("Best minus mean action", advantage_gap)):
        panels.lines(title, {name: probe_band(trials, label, measure) for name, trials in variants.items()}, "Q-value")
    caption = (
        "The first two panels are the paper's EC plot. The action gaps say the same in units of reward, "
        "with 20-80 percentile bands over seeds."
    )
    return Figure(
        f"evolution-{slug(label)}", f"Evolution of criticality: {label}", caption, panels.table, panels.charts
    )


def _training(result: StudyResult) -> Figure:
    panels, window = Panels(), 50
    for title, column, smoothing, y_title in (
        ("Reward", "reward", window, "Reward"),
        ("Epsilon", "epsilon", 1, "Chance of a random action"),
        ("Episode length", "length", window, "Steps"),
        ("Collisions", "collisions", window, "Collisions each episode"),
    ):
        panels.lines(
            title, {name: episode_band(trials, column, smoothing) for name, trials in result.audits.items()}, y_title
        )
    caption = f"{_BAND} All but epsilon are moving means of {window} episodes."
    return Figure("training", "Training", caption, panels.table, panels.charts)


def _by_length(result: StudyResult) -> list[Figure]:
    shares = result.unlearned_by_length
    if not any(share.estimate for stops in shares.values() for share in stops.values()):
        return []
    panels = Panels()
    for name, stops in shares.items():
        frame = pl.DataFrame(
            [(stop, *share) for stop, share in stops.items()], ["episode", "mean", "low", "high"], orient="row"
        )
        panels.lines(
            name,
            {"": frame},
            "Trials with a warning",
            points=True,
            scale=alt.Scale(domain=[0, 1]),
            axis=alt.Axis(format="%"),
        )
    caption = "The share of trials with an unlearning warning, had training stopped there, with 95% intervals."
    return [
        Figure(
            "unlearning-by-length",
            "Unlearning by length of training",
            caption,
            panels.table,
            panels.charts,
            columns=3,
            narrowest=200,
        )
    ]
