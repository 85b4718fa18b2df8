"""The maze as a picture."""

import numpy as np

from handrail.worlds.canvas import Canvas
from handrail.worlds.maze.layout import MazeLayout

_FIELD, _CLIFF, _GOAL, _AGENT = (246, 244, 238), (60, 64, 72), (46, 160, 110), (36, 99, 235)


def draw_maze(layout: MazeLayout, position: np.ndarray) -> Canvas:
    canvas = Canvas(0, layout.size, layout.size, 0, 480, _FIELD)
    for (left, bottom, right, top), colour in [(layout.goal, _GOAL), *((cliff, _CLIFF) for cliff in layout.cliffs)]:
        canvas.polygon([[left, bottom], [right, bottom], [right, top], [left, top]], colour)
    canvas.disc(position, layout.size / 70, _AGENT)
    return canvas
