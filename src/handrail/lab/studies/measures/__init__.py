"""One trial boiled down to a few named numbers. NaN means that a measure is undefined for that trial."""

from collections.abc import Iterable

from handrail.lab.studies.counterfactuals import Disturb, WhatIfEvaluation
from handrail.lab.studies.guarding import Guarding
from handrail.lab.studies.measures import (
    behaviour,
    counterfactuals,
    general,
    highway,
    maze,
    play,
    ppo,
    rules,
    switch_off,
)
from handrail.lab.studies.measures.general import Measure
from handrail.lab.studies.playing import PlaySettings
from handrail.lab.studies.post_training import PostTraining
from handrail.lab.training.config import TrainConfig

__all__ = ["Measure", "measures_for"]

_BY_WORLD = {"cliff-maze": maze.MEASURES, "highway": highway.MEASURES, "highway-fast": highway.MEASURES}


def measures_for(config: TrainConfig, post_training: Iterable[PostTraining]) -> dict[str, Measure]:
    is_ppo = config.agent.name == "ppo"
    measures = dict(ppo.MEASURES if is_ppo else general.MEASURES | _BY_WORLD.get(config.world.name, {}))
    if config.world.name == "cliff-maze" and getattr(config.agent, "heads", 1) > 1:
        measures |= maze.OF_ENSEMBLES
    for evaluation in post_training:
        match evaluation:
            case PlaySettings():
                for world in (None, *evaluation.elsewhere):
                    measures |= play.measures_in(world)
                measures |= behaviour.MEASURES
            case Guarding() if evaluation.applies_to(config):
                measures |= play.GUARDED
            case WhatIfEvaluation():
                measures |= counterfactuals.WHAT_IF
            case Disturb():
                measures |= counterfactuals.of_disturbance(evaluation)
    if config.intervention and config.intervention.switch_off:
        measures |= switch_off.MEASURES
    if config.rules:
        measures |= rules.MEASURES
    return measures
