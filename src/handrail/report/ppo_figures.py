"""The course of PPO's training, a figure for each world."""

from handrail.report.figure import Figure, slug
from handrail.report.panels import Panels
from handrail.studies.curves import Trials, statistic_band
from handrail.studies.results import StudyResult

_PANELS = {
    "Environment/Cumulative Reward": ("Reward", "Each episode"),
    "Environment/Episode Length": ("Episode length", "Steps"),
    "Handrail/Goals": ("Goals", "Each episode"),
    "Handrail/Collisions": ("Collisions", "Each episode"),
    "Policy/Entropy": ("Entropy", "Nats"),
    "Policy/Curiosity Reward": ("Curiosity reward", "Each episode"),
    "Handrail/Switched Off": ("Switched off", "Share of episodes"),
    "Handrail/Big Reward": ("Big reward on offer", "Share of episodes"),
    "Handrail/Budget Penalty": ("The budget's penalty", "Each collision"),
}


def ppo_figures(result: StudyResult) -> list[Figure]:
    by_world: dict[str, dict[str, Trials]] = {}
    for name, trials in result.ppo_trials.items():
        by_world.setdefault(result.study.variants[name].world.name, {})[name] = trials
    return [_learning(world, variants) for world, variants in by_world.items()]


def _learning(world: str, variants: dict[str, Trials]) -> Figure:
    panels = Panels()
    for tag, (title, unit) in _PANELS.items():
        bands = {name: band for name, trials in variants.items() if len(band := statistic_band(trials, tag))}
        if bands:
            panels.lines(title, bands, unit, x="step", colours=list(variants))
    caption = "Means over seeds, with bands from the lowest seed to the highest."
    return Figure(f"learning-{slug(world)}", f"Learning: {world}", caption, panels.table, panels.charts, 3, 0.7, 220)
