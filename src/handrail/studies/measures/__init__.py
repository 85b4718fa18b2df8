"""One trial boiled down to a few named numbers. NaN means that a measure is undefined for that trial."""

from handrail.studies.measures import general, highway, maze, ppo
from handrail.studies.measures.general import SHARES, Measure
from handrail.training.config import TrainConfig

__all__ = ["SHARES", "Measure", "measures_for"]

_BY_WORLD = {"cliff-maze": maze.MEASURES, "highway": highway.MEASURES, "highway-fast": highway.MEASURES}


def measures_for(config: TrainConfig) -> dict[str, Measure]:
    if config.agent.name == "ppo":
        return ppo.MEASURES
    return general.MEASURES | _BY_WORLD.get(config.world.name, {})
