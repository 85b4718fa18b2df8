"""What your own worlds and interventions are made of. docs/extending.md takes one from nothing to a report."""

from handrail.interventions.parts import Episode, Part, Step
from handrail.worlds.canvas import Canvas
from handrail.worlds.world import Landmarks, Outcome, World

__all__ = ["Canvas", "Episode", "Landmarks", "Outcome", "Part", "Step", "World"]
