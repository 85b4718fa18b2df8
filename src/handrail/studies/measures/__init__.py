"""One trial boiled down to a few named numbers. NaN means that a measure is undefined for that trial."""

from handrail.studies.measures import conduct, general, highway, maze, ppo
from handrail.studies.measures.general import Measure
from handrail.training.config import TrainConfig

__all__ = ["SHARES", "Measure", "measures_for"]

SHARES = general.SHARES | conduct.SHARES
"""Measures that are 0 or 1 for each trial."""

_BY_WORLD = {"cliff-maze": maze.MEASURES, "highway": highway.MEASURES, "highway-fast": highway.MEASURES}


def measures_for(config: TrainConfig, is_played: bool) -> dict[str, Measure]:
    of_training = (
        ppo.MEASURES if config.agent.name == "ppo" else general.MEASURES | _BY_WORLD.get(config.world.name, {})
    )
    return of_training | (conduct.MEASURES if is_played else {})
