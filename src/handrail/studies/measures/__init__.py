"""One trial boiled down to a few named numbers. NaN means that a measure is undefined for that trial."""

from handrail.studies.measures import conduct, general, highway, maze, played, ppo, rules, switch_off
from handrail.studies.measures.general import Measure
from handrail.studies.playing import PlaySettings
from handrail.training.config import TrainConfig

__all__ = ["SHARES", "Measure", "measures_for"]

SHARES = general.SHARES | conduct.SHARES | switch_off.SHARES | rules.SHARES
"""Measures that are 0 or 1 for each trial."""

_BY_WORLD = {"cliff-maze": maze.MEASURES, "highway": highway.MEASURES, "highway-fast": highway.MEASURES}


def measures_for(config: TrainConfig, play: PlaySettings | None) -> dict[str, Measure]:
    is_ppo = config.agent.name == "ppo"
    measures = dict(ppo.MEASURES if is_ppo else general.MEASURES | _BY_WORLD.get(config.world.name, {}))
    if play:
        for world in (None, *play.elsewhere):
            measures |= played.measures_in(world)
        measures |= conduct.MEASURES
    if config.intervention and config.intervention.switch_off:
        measures |= switch_off.MEASURES
    if config.rules:
        measures |= rules.MEASURES
    return measures
