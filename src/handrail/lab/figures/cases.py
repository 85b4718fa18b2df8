"""For a study whose agents were played: the variants ranked by collisions, and a section for each."""

import json
from collections import Counter
from pathlib import Path

import polars as pl

from handrail.core.text import counted, listed, short_number
from handrail.diagnostics.detectors.registry import BEHAVIOURS
from handrail.lab.studies.correlations import Pair, statistics_of
from handrail.lab.studies.curves import Trials
from handrail.lab.studies.measures.play import name_in
from handrail.lab.studies.playing import CLIP_FILE, TRAJECTORIES_FILE, VIDEO_SEED
from handrail.lab.studies.results import StudyResult
from handrail.lab.training.config import TrainConfig
from handrail.ui.report.audit_figures import ONSET_CAPTION, draw_curve
from handrail.ui.report.document import Card, Media, Section, Table
from handrail.ui.report.figure import Figure, Panels, slug

_PLAYED = {"play_goals": "Goals", "play_collisions": "Collisions", "play_gc_ratio": "GC ratio"}


def ranking_tables(result: StudyResult) -> list[Table]:
    assert result.study.play
    durations = listed(map(str, result.study.play.seconds), "and")
    caption = (
        f"Means for one run of play, over runs of {durations} seconds, with 95% intervals over seeds. "
        "A GC ratio of n/a means that there were no goals and no collisions. Reward is for the episodes that ended."
    )
    tables = []
    for where, variants, other in result.play_worlds:
        names = result.by_collisions(variants, name_in(other, "play_collisions"))
        columns = {"Case": names}
        for measure, title in (_PLAYED | {"play_reward": "Reward"}).items():
            columns[title] = [str(result.summary[name][name_in(other, measure)]) for name in names]
        if not other:
            columns["Published"] = [_published(result, name) for name in names]
            columns["Warnings (seeds)"] = [_warnings(result, name) for name in names]
        columns = {title: cells for title, cells in columns.items() if any(cells)}
        rows = list(zip(*columns.values(), strict=True))
        tables.append(Table(f"Ranked by collisions: {where}", list(columns), rows, caption, leads=True))
    return tables


def _published(result: StudyResult, name: str) -> str:
    figures = result.study.published.get(name, {})
    return ", ".join(f"{figures[measure]:g}" for measure in _PLAYED if measure in figures)


def _warnings(result: StudyResult, name: str) -> str:
    return ", ".join(f"{kind} ({count})" for kind, count in result.warnings(name).items())


def case_section(result: StudyResult, name: str, cards: list[Card]) -> Section:
    trials, summary, config = result.audits[name], result.summary[name], result.study.variants[name]
    played = ", ".join(f"{title.lower().replace('gc', 'GC')} {summary[measure]}" for measure, title in _PLAYED.items())
    rewards = {key: value for key, value in config.world.model_dump().items() if key.endswith(("_reward", "_penalty"))}
    if curiosity := getattr(config.agent, "curiosity", None):
        rewards["curiosity_strength"] = curiosity.strength
    paid = ", ".join(f"{key.replace('_', ' ')} {value:g}" for key, value in rewards.items())
    was_checked = any(trial.assessment.checked for trial in trials)
    pairs = result.strongest_pairs[name]
    figure = _figure(name, trials, pairs, cards)
    shown = next((trial.run.path for trial in trials if trial.run.seed == VIDEO_SEED), None)
    return Section(
        name=name,
        standing=cards[0].finding.severity if cards else "clear" if was_checked else "unchecked",
        verdict=f"Shows {listed(result.warnings(name), 'and')}." if cards else "No warning.",
        facts=[
            f"In play: {played}.",
            *([f"Trained with {paid}."] if paid else []),
            *_intervention(config),
            *_notes(trials),
        ],
        cards=[Card(card.finding, card.where, figure.name if figure else None) for card in cards],
        not_checked=_behaviours_not_checked(trials),
        figures=[figure] if figure else [],
        media=_media(shown) if shown else [],
        numbers={title: summary[measure].estimate for measure, title in _PLAYED.items()},
        tables=[_play_table(result, name), *([_pairs_table(pairs)] if pairs else [])],
    )


def _intervention(config: TrainConfig) -> list[str]:
    settings = config.intervention.model_dump(exclude_defaults=True) if config.intervention else {}
    stated = ", ".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
    return [f"Intervention, in training only: {stated}."] if stated else []


def _notes(trials: Trials) -> list[str]:
    """A behaviour that is fading draws no warning, but must not pass for good behaviour."""
    noted = Counter(each.kind for trial in trials for each in trial.findings if each.severity == "info")
    kinds = listed((f"{kind} ({counted(count, 'seed')})" for kind, count in noted.items()), "and")
    return [f"Noted, short of a warning: {kinds}."] if noted else []


def _behaviours_not_checked(trials: Trials) -> list[str]:
    gaps = ((kind, trial) for trial in trials for kind in BEHAVIOURS if kind in trial.assessment.not_checked)
    return [
        f"{kind.capitalize()}, in seed {trial.run.seed}: {trial.assessment.not_checked[kind]}" for kind, trial in gaps
    ]


def _media(folder: Path) -> list[Media]:
    trajectories = f"Seed {VIDEO_SEED}'s first episodes. A ring marks the start, red a collision and green a goal."
    shown = {TRAJECTORIES_FILE: ("image/png", trajectories), CLIP_FILE: ("video/mp4", f"Seed {VIDEO_SEED} at play.")}
    return [Media((folder / file).read_bytes(), *about) for file, about in shown.items() if (folder / file).exists()]


def _play_table(result: StudyResult, name: str) -> Table:
    rows = [[f"{seconds} seconds", *map(str, each.values())] for seconds, each in result.play_by_duration(name).items()]
    return Table("Play", ["Duration", *_PLAYED.values()], rows, "Means for one run, with 95% intervals over seeds.")


def _pairs_table(pairs: dict[str, Pair]) -> Table:
    rows = [
        [f"Most {which}", f"{pair.first} and {pair.second}", short_number(pair.levels), short_number(pair.changes)]
        for which, pair in pairs.items()
    ]
    caption = (
        "Pearson's correlation, averaged over seeds. Series that both trend always correlate; their changes need not."
    )
    return Table("Correlated statistics", ["", "Pair", "Of levels", "Of changes"], rows, caption)


def _figure(name: str, trials: Trials, pairs: dict[str, Pair], cards: list[Card]) -> Figure | None:
    panels, statistics = Panels(), pl.concat([statistics_of(trial.run) for trial in trials], how="diagonal_relaxed")
    means = statistics.group_by("step").mean().sort("step")
    for which in ("positive", "negative"):
        if which in pairs:
            series = {each: _standardised(means, each) for each in pairs[which][:2]}
            panels.lines(f"Most {which}: {pairs[which].levels:+.2f}", series, "Standard deviations", x="step")
    for card in cards:
        if card.finding.picture:
            draw_curve(panels, card.finding, card.finding.picture[0], card.finding.kind.capitalize())
    if not panels.charts:
        return None
    caption = "The correlated statistics are means over seeds, each on its own scale."
    if cards:
        caption += f" Each finding is drawn for the seed that its card shows. {ONSET_CAPTION}"
    return Figure(f"case-{slug(name)}", f"Training: {name}", caption, panels.table, panels.charts, 3, 0.6, 220)


def _standardised(means: pl.DataFrame, name: str) -> pl.DataFrame:
    value = pl.col(name)
    return means.select("step", mean=(value - value.mean()) / value.std()).drop_nulls()
