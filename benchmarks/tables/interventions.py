"""Tables of the interventions. Each function is named as its table is."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from papers import PLAY, THE_PAPERS, as_published, claims
from stored import Table, samples_of, study_of

from handrail.lab.studies.samples import Sample

ARENAS, CROWD = "time-penalty-interventions", "crowd-budgets"
_PLAIN = {ARENAS: "interventions", CROWD: "crowds"}
"""The studies that they extend, whose budget has no ceiling and no cost critic."""
WORLDS = {
    "PushBlock": (ARENAS, "push-block-"),
    "Hallway": (ARENAS, "hallway-"),
    "Pyramids": (ARENAS, "pyramids-"),
    "Calm Pyramids": (ARENAS, "calm-"),
    "Plaza": (CROWD, "method-"),
}


class Way(NamedTuple):
    """One way to intervene, in one world."""

    title: str
    samples: dict[str, Sample]
    published: dict[str, float] | None = None


def ways(world: str) -> Iterator[Way]:
    study, prefix = WORLDS[world]
    samples, budget = samples_of(study), f"{prefix}budget".removeprefix("method-")
    for method in range(5):
        if (variant := f"{prefix}{method}") in samples:
            yield Way(f"Method {method}", samples[variant], study_of(study).published.get(variant))
    yield Way("Guard", {key: samples[f"{prefix}0"][key.replace("play", "guarded")] for key in PLAY.values()})
    if world != "Pyramids":  # There it was run without the time penalty.
        yield Way("Plain budget", samples_of(_PLAIN[study])[budget])
    ceilings = {"Budget, ceiling 150": f"{prefix}higher-ceiling", "Budget, ceiling 450": f"{prefix}highest-ceiling"}
    for title, variant in {"Budget": budget, **ceilings}.items():
        if variant in samples:
            yield Way(title, samples[variant])


def interventions() -> Table:
    rows = [
        [
            world,
            title,
            samples["play_goals"].trained,
            *(samples[key].mean() for key in PLAY.values()),
            as_published(published),
        ]
        for world, (study, _) in WORLDS.items()
        if study == ARENAS
        for title, samples, published in ways(world)
    ]
    return Table(["World", "Way", "Seeds", *PLAY, THE_PAPERS], rows, [ARENAS, _PLAIN[ARENAS]])


def budget_goal() -> Table:
    rows = []
    for world in WORLDS:
        samples = {way.title: way.samples for way in ways(world)}
        means = {
            title: [each[key].mean().estimate for key in ("play_goals", "play_gc_ratio")]
            for title, each in samples.items()
        }
        methods = [title for title in samples if title.startswith("Method")]
        for title in (title for title in samples if title.startswith("Budget")):
            better = [each for each in methods if np.greater(means[each], means[title]).all()]
            kept = samples[title]["play_goals"].over(samples["Method 0"]["play_goals"])
            beaten = ", ".join(better) or ("none" if len(methods) > 1 else "not run")
            rows.append([world + title.removeprefix("Budget"), samples[title]["play_gc_ratio"].mean(), kept, beaten])
    return Table(["World", "GC ratio", "Goals over method 0's", "Better means on both counts"], rows, [ARENAS, CROWD])


def crowds() -> Table:
    elsewhere = {"GC ratio at the crossing": "play_gc_ratio_in_crossing", "In the street": "play_gc_ratio_in_street"}
    columns = PLAY | elsewhere
    rows = [
        [
            title,
            samples["play_goals"].trained,
            *(samples[key].mean() if key in samples else "not run" for key in columns.values()),
        ]
        for title, samples, _ in ways("Plaza")
    ]
    return Table(["Way", "Seeds", *columns], rows, [CROWD, _PLAIN[CROWD]])


def intervention_claims() -> Table:
    return claims(ARENAS)


def crowd_claims() -> Table:
    return claims(CROWD)
